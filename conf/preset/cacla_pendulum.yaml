# @package _global_
agent:
  gamma: 0.97
  actor_lr: 2e-3
  critic_lr: 2e-3
  scale_rewards: false
  lr_decay_steps: 50000
  scale_by: horizon

env:
  reward_scale: 0.1

train:
  epochs: 10
  train_steps: 50

eval:
  episodes: 20
  confirm_episodes: 130
  confirm_above: -400
  average_steps: 1000

# The critic values the policy that fills the buffer: rare, bold moves and a short memory keep that near the actor.
tuned:
  replay: {capacity: 4000}
  gaussian: {sigma: 2.5, epsilon_end: 0.2, epsilon_steps: 15000}
