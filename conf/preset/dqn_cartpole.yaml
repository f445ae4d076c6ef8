# @package _global_
agent:
  lr_decay_steps: 50000
  scale_rewards: false

train:
  epochs: 10

eval:
  confirm_episodes: 25
  confirm_above: 490
  average_steps: 1000
