# @package _global_
defaults: [dqn_atari, _self_]

train:
  epochs: 15

eval:
  confirm_episodes: 6
  confirm_above: 15
