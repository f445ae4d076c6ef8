# @package _global_
agent:
  mode: td
  normalize: none
  gamma: 0.98
  n_step: 5
  scale_rewards: false
  actor_lr: 5e-4
  lr_decay_steps: 400000
  scale_by: horizon

env:
  reward_min: -10  # a fall's -100 would swamp the critic

train:
  cycles: 400
  train_steps: 12
  warmup_steps: 5000

eval:
  episodes: 2
  confirm_episodes: 38
  confirm_above: 280
  test_episodes: ${usual:20}
  average_steps: 10000

tuned:
  gaussian: {sigma: 0.4}
