# @package _global_
agent:
  hidden: [128, 128]
  layer_norm: true
  batch_size: 256
  actor_every: 2
  lr_decay_steps: 1000000
  scale_rewards: false

train:
  epochs: 40
  cycles: 500
  train_steps: 25
  warmup_steps: 10000
  random_steps: 10000
  overlap: true

eval:
  episodes: 3
  confirm_episodes: 21
  confirm_above: 3500
  average_steps: 5000
