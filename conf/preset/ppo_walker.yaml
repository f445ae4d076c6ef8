# @package _global_
agent:
  normalize: none
  lr_decay_steps: 1500000

env:
  reward_min: -10

train:
  epochs: 24
  cycles: 30
  rollout_steps: 2048
  train_steps: 80

eval:
  episodes: 3
  confirm_episodes: 47
  confirm_above: 270
  test_episodes: ${usual:20}
