# @package _global_
agent:
  hidden: [128, 128]
  layer_norm: true
  weight_decay: 0.1
  gamma: 0.98
  n_step: 3
  actor_lr: 1e-3
  critic_lr: 1e-3
  action_penalty: 0.03
  lr_decay_steps: 200000

train:
  epochs: 20
  cycles: 200
  warmup_steps: 5000
  random_steps: 5000

eval:
  episodes: 3
  average_steps: 5000
