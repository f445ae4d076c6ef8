# A Slurm job for each run. Name your partition and account, as in hydra.launcher.partition=gpu.
defaults:
  - submitit_slurm
  - _self_

timeout_min: 240       # then the run saves, and goes back into the queue
max_num_timeout: 100   # at most this many times
signal_delay_s: 120    # how long before the limit it begins to save
cpus_per_task: 2       # one simulates while the other learns
mem_gb: 8              # must hold the buffer
array_parallelism: 64  # jobs at once
