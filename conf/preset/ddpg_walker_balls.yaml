# @package _global_
defaults: [ddpg_walker, _self_]

eval:
  episodes: 8
  confirm_episodes: 32
  confirm_above: 200
