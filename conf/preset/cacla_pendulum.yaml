# @package _global_
agent:
  gamma: 0.97
  n_step: 3
  actor_lr: 2e-3
  critic_lr: 2e-3
  scale_rewards: false
  lr_decay_steps: 50000

env:
  reward_scale: 0.1

train:
  epochs: 10

eval:
  episodes: 10
  confirm_episodes: 60
  confirm_above: -400
  average_steps: 1000
