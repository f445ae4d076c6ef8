# @package _global_
# For agent=ddpg: the classic settings for the walker.
agent:
  hidden: [64, 32]
  critic_input: split
  normalize: none
  n_step: 1
  actor_lr: 1e-4
  tau: 0.008
  actor_every: 1
  action_penalty: 0
  scale_rewards: false

train:
  epochs: 200
  cycles: 10
  rollout_steps: 800
  train_steps: 11
  warmup_steps: 48000
  random_steps: 0

checkpoint:
  keep_every_epochs: 20

tuned:
  replay: {capacity: 40000}
  parameter: {delta: 0.1, delta_decay: 0.99}
