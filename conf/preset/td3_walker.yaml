# @package _global_
defaults: [ddpg_walker, _self_]

tuned:
  gaussian: {sigma: 0.3}
