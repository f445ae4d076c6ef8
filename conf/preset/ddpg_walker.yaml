# @package _global_
agent:
  gamma: 0.98
  lr_decay_steps: 300000

env:
  reward_min: -5

train:
  epochs: 30
  cycles: 200
  warmup_steps: 5000
  random_steps: 5000
  overlap: true

eval:
  episodes: 2
  confirm_episodes: 28
  confirm_above: 295
  average_steps: 3000
