# @package _global_
agent:
  gamma: 0.98
  actor_lr: 2e-3
  critic_lr: 2e-3
  lr_decay_steps: 10000
  scale_rewards: false

train:
  epochs: 5
  cycles: 40
  warmup_steps: 500
  random_steps: 500

eval:
  episodes: 10
  confirm_episodes: 60
  confirm_above: -400
