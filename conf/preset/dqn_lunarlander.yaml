# @package _global_
agent:
  layer_norm: true
  gamma: 0.995
  n_step: 5
  lr: 1e-3
  lr_decay_steps: 200000
  loss: huber
  target_every: 100
  scale_rewards: false

train:
  cycles: 200

eval:
  confirm_episodes: 45
  confirm_above: 220
  average_steps: 2000

tuned:
  replay: {capacity: 50000}
