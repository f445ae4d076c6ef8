# @package _global_
agent:
  lr_decay_steps: 100000

train:
  epochs: 12
  cycles: 8

eval:
  confirm_episodes: 25
  confirm_above: 490
