# @package _global_
agent:
  normalize: none  # standardised observations gave gaits that fell more often
  gamma: 0.98
  actor_lr: 1e-3
  critic_lr: 2e-3
  action_penalty: 0.04  # also saves torque, which the score counts
  lr_decay_steps: 250000
  scale_rewards: false

env:
  reward_min: -10  # a fall's -100 would swamp the critic

train:
  epochs: 25
  cycles: 200
  warmup_steps: 5000
  random_steps: 5000
  overlap: true

eval:
  episodes: 2
  confirm_episodes: 48  # a gait that falls once in twenty looks perfect over a few
  confirm_above: 295
  confirm_margin: 6
  average_steps: 3000
