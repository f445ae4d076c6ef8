# @package _global_
agent:
  gamma: 0.999
  gae_lambda: 0.98
  entropy_weight: 0.01
  lr_decay_steps: 600000

train:
  epochs: 14
  cycles: 40

eval:
  confirm_episodes: 25
  confirm_above: 220
