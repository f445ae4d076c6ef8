# @package _global_
# Any env. Uniformly random actions: a baseline.
defaults: [base, _self_]

agent:
  name: random
  _target_: rltrain.agents.Random
  normalize: none

train:
  epochs: 1
  train_steps: 0
  warmup_steps: 0
  random_steps: 0

eval:
  epsilon: 1  # so that an episode's actions follow from its seed

tuned:
  replay: {capacity: 1}
