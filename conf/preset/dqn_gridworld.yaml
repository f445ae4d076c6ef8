# @package _global_
agent:
  normalize: none  # the observation is one-hot
  gamma: 0.95
  n_step: 1
  lr: 1e-3
  target_every: 100
  scale_rewards: false

train:
  epochs: 6
  train_steps: 25

eval:
  episodes: 20
  confirm_episodes: 280
