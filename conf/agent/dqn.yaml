# @package _global_
# Discrete actions. Deep Q-learning, with double Q and a dueling head.
defaults:
  - base
  - _self_
  - override /noise: epsilon

agent:
  name: dqn
  _target_: rltrain.agents.DQN
  scale_rewards: true
  batch_size: 64
  lr: 5e-4              # Adam's rate
  loss: squared         # or huber
  double: true          # the online network picks the next action, and the target values it
  dueling: true         # separate outputs for the state's value and the advantages
  target_network: true  # without one, the online network gives the targets
  target_every: 250     # updates between moves of the target
  tau: 1                # how far it moves; 1 copies
