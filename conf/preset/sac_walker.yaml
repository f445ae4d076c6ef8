# @package _global_
agent:
  normalize: none
  gamma: 0.98
  critic_lr: 2e-3
  actor_every: 2
  lr_decay_steps: 200000
  scale_rewards: false

env:
  reward_min: -10  # a fall's -100 would swamp the critics

train:
  cycles: 200
  warmup_steps: 5000
  random_steps: 5000
  overlap: true

eval:
  episodes: 2
  confirm_episodes: 58
  confirm_above: 295
  test_episodes: ${usual:20}
  average_steps: 3000
