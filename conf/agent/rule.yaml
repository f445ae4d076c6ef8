# @package _global_
# For env=elevator. A dispatcher whose cars bid on calls: a baseline.
defaults: [random, _self_]

agent:
  name: rule
  _target_: rltrain.agents.Rule

eval:
  epsilon: 0
