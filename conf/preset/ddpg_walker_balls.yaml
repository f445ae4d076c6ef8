# @package _global_
defaults: [ddpg_walker, _self_]

agent:
  action_penalty: 0.03  # catching itself takes full torque
  lr_decay_steps: 300000

env:
  reward_max: 0.3

train:
  epochs: 30

eval:
  average_steps: 8000
  episodes: 8
  confirm_episodes: 32
  confirm_above: 200
