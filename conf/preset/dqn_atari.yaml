# @package _global_
# Tuned on Pong, for a CPU. Most other games need millions of steps.
agent:
  hidden: [256]
  normalize: warmup
  batch_size: 32
  n_step: 5
  lr: 3e-4
  lr_decay_steps: 600000
  loss: huber
  double: false
  target_every: 500
  scale_rewards: false

env:
  num_envs: 8

train:
  epochs: 30
  cycles: 250
  rollout_steps: 80
  train_steps: 20
  warmup_steps: 8000
  random_steps: 8000
  overlap: true

eval:
  average_steps: 8000

tuned:
  replay: {capacity: 100000}
  epsilon: {epsilon_end: 0.01, epsilon_steps: 50000}
