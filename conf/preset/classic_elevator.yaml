# @package _global_
# For agent=dqn env=elevator: the benchmark's own learner, on the plain observation and the building's reward.
agent:
  hidden: [512, 256, 128]
  normalize: none
  gamma: 0.998
  n_step: 1
  double: false
  dueling: false
  target_every: 1000
  scale_rewards: false

train:
  epochs: 1000
  cycles: 72  # an epoch is 3,600 building steps
  warmup_steps: 500  # 2,000 transitions, with four cars
  random_steps: 0

eval:
  episodes: 1
  confirm_episodes: 3

tuned:
  replay: {capacity: 1000000}
