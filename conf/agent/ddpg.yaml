# @package _global_
# Continuous actions. Deterministic policy gradient, with parameter noise and prioritized replay.
defaults:
  - base
  - _self_
  - override /noise: parameter
  - override /buffer: prioritized

agent:
  name: ddpg
  _target_: rltrain.agents.DDPG
  scale_rewards: true
  actor_lr: 5e-4          # Adam's rate for the actor
  critic_lr: 1e-3         # and for the critics
  weight_decay: 0         # of their matrices, as in AdamW
  tau: 0.01               # how far the targets move at each update of the actor
  actor_every: 2          # critic updates for each of the actor's
  critics: 1              # targets take the lowest of their values
  critic_input: joined    # or split: observation and action each pass a first layer of their own
  target_noise: 0         # deviation of the noise on the target's action
  target_noise_clip: 0.5  # its limit
  action_penalty: 1e-3    # on the actor's squared output before tanh
