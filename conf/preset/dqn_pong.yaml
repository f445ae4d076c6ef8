# @package _global_
defaults: [dqn_atari, _self_]

train:
  target_return: 19  # of 21; the last points come slowly

eval:
  confirm_episodes: 6
  confirm_above: 15
