# @package _global_
agent:
  normalize: none  # standardised observations gave gaits that fell more often
  gamma: 0.975  # with twin critics, a longer horizon gave a slow gait
  n_step: 5
  actor_lr: 1e-3
  critic_lr: 2e-3
  target_noise: 0.1
  action_penalty: 0.05  # also saves torque, which the score counts
  lr_decay_steps: 300000
  scale_rewards: false

env:
  reward_min: -10  # a fall's -100 would swamp the critic

train:
  epochs: 30
  cycles: 200
  warmup_steps: 5000
  random_steps: 5000
  overlap: true

eval:
  episodes: 2
  confirm_episodes: 68  # a gait that falls once in twenty looks perfect over a few
  confirm_above: 295
  test_episodes: ${usual:20}
  average_steps: 10000

tuned:
  gaussian: {sigma: 0.4}
