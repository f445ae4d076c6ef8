# @package _global_
defaults: [ddpg_pendulum, _self_]
