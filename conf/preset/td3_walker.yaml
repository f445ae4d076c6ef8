# @package _global_
defaults: [ddpg_walker, _self_]

agent:
  gamma: 0.975  # with twin critics, a longer horizon gave a slow gait
  action_penalty: 0.05
  lr_decay_steps: 300000

train:
  epochs: 30

eval:
  confirm_margin: 2

tuned:
  gaussian: {sigma: 0.4}
