# @package _global_
agent:
  normalize: none  # the observation is one-hot
  gamma: 0.95
  n_step: 1
  lr: 2e-3
  lr_decay_steps: 100000
  target_every: 50
  scale_rewards: false

train:
  epochs: 8
  cycles: 200
  train_steps: 12

eval:
  episodes: 50
  confirm_episodes: 950  # there are 300 ways to start
  confirm_above: 5

tuned:
  replay: {capacity: 80000}
  epsilon: {epsilon_end: 0.1, epsilon_steps: 50000}
