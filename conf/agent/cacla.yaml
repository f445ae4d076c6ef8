# @package _global_
# Continuous actions. The actor imitates the exploratory actions that turned out well.
defaults:
  - base
  - _self_
  - override /noise: gaussian

agent:
  name: cacla
  _target_: rltrain.agents.CACLA
  normalize: warmup
  gamma: 0.95
  n_step: 1
  scale_rewards: true
  actor_lr: 1e-3        # Adam's rate for the actor
  critic_lr: 1e-3       # and for the critics
  mode: cacla           # the actor's target: cacla (the action), td or ptd (weighted by the TD error)
  critics: 1            # in the pool; an action must beat them all
  target_every: 0       # updates between refreshes of the frozen critics; 0 uses the critics themselves
  scale_by: returns     # what scale_rewards divides by: their measured size, or the horizon 1 / (1 - gamma)
  td_scale: 1           # the TD error's weight in td and ptd
  standardize_td: true  # divide it by its root mean square over the batch first

train:
  train_steps: 25
  random_steps: 0

tuned:
  replay:
    capacity: ${usual:20000}
  gaussian: {sigma: 0.5}
