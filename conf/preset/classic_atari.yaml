# @package _global_
# For agent=dqn env=atari: the classic settings. The buffer takes 7 GB.
agent:
  cnn: nature
  hidden: [512]
  normalize: none
  batch_size: 32
  n_step: 1
  lr: 3e-4
  lr_decay_steps: 4050000  # the warm-up and a million updates
  lr_end_factor: 0.033333  # to 1e-5
  loss: huber
  double: false
  dueling: false
  target_every: 2500
  scale_rewards: false

train:
  epochs: 100
  cycles: 500
  rollout_steps: 100
  train_steps: 25
  warmup_steps: 50000
  random_steps: 0

tuned:
  replay: {capacity: 1000000}
  epsilon: {epsilon_end: 0.1, epsilon_steps: 900000, epsilon_extra: 0.01}
