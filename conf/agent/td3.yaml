# @package _global_
# Continuous actions. DDPG with twin critics and target smoothing.
defaults:
  - ddpg
  - _self_
  - override /noise: gaussian
  - override /buffer: uniform

agent:
  name: td3
  actor_lr: 1e-3
  critics: 2
  target_noise: 0.2
