# @package _global_
# Continuous actions. Soft actor-critic, which explores with its own distribution.
defaults: [base, _self_]

agent:
  name: sac
  _target_: rltrain.agents.SAC
  scale_rewards: true
  actor_lr: 1e-3        # Adam's rate for the actor
  critic_lr: 1e-3       # for the critics
  temperature_lr: 1e-3  # and for the temperature; 0 keeps it fixed
  temperature: 0.1      # the weight of entropy, at first
  target_entropy: -1    # for each action dimension
  weight_decay: 0       # of the actor's and the critics' matrices, as in AdamW
  tau: 0.01             # how far the target critics move at each update
  actor_every: 1        # critic updates for each of the actor's
  critics: 2            # targets take the lowest of their values
  critic_input: joined  # or split: observation and action each pass a first layer of their own
