# @package _global_
agent:
  normalize: none  # the observation is one-hot
  batch_size: 256
  gamma: 1
  n_step: 1
  lr_decay_steps: 100000
  lr_end_factor: 0.02
  scale_rewards: false

train:
  epochs: 2
  cycles: 1000
  train_steps: 10

eval:
  episodes: 5000
  confirm_episodes: 0
  average_steps: 10000

tuned:
  epsilon: {epsilon_end: 0.3}
