# @package _global_
agent:
  normalize: none
  layer_norm: true
  gamma: 0.985
  n_step: 5
  critic_lr: 2e-3
  actor_every: 2
  lr_decay_steps: 200000
  scale_rewards: false

env:
  reward_min: -20  # a fall's -100 would swamp the critics
  reward_max: 0.35  # paid for any speed, it runs so fast that it trips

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
