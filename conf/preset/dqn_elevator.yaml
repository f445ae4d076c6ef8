# @package _global_
agent:
  n_step: 1  # decisions; gamma still counts building steps
  batch_size: 128
  loss: huber
  target_every: 500
  lr_decay_steps: 1600000
  scale_rewards: false

env:
  wrappers: [rltrain.envs.elevator.LearnerView]
  action_mask: true

train:
  epochs: 10
  cycles: 800
  rollout_steps: 200
  train_steps: 20
  warmup_steps: 10000
  random_steps: 10000

eval:
  confirm_episodes: 15
  average_steps: 40000

tuned:
  epsilon: {epsilon_steps: 200000}
