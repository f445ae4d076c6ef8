# @package _global_
# For agent=dqn env=taxi: the classic settings.
agent:
  hidden: [128, 128, 64]
  normalize: none
  batch_size: 32
  n_step: 1
  lr: 1e-4
  double: false
  dueling: false
  scale_rewards: false

env:
  action_mask: false

train:
  epochs: 100
  cycles: 200
  random_steps: 0

tuned:
  replay: {capacity: 10000}
  epsilon: {epsilon_end: 0.01, epsilon_episodes: 10000}
