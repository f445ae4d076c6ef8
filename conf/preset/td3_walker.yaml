# @package _global_
defaults: [ddpg_walker, _self_]

agent:
  gamma: 0.975  # with twin critics, a longer horizon gave a slow gait
  n_step: 5
  target_noise: 0.1
  action_penalty: 0.05
  lr_decay_steps: 300000

train:
  epochs: 30

eval:
  confirm_episodes: 68
  confirm_margin: 2
  average_steps: 10000

tuned:
  gaussian: {sigma: 0.4}
