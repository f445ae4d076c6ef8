# @package _global_
# Any actions. On-policy, from several envs at once.
defaults:
  - base
  - _self_
  - override /buffer: rollout

agent:
  name: ppo
  _target_: rltrain.agents.PPO
  activation: tanh
  batch_size: ${usual:256}
  n_step: 1
  max_grad_norm: 0.5
  lr: 1e-3             # Adam's rate
  gae_lambda: 0.95     # how far advantages look ahead
  clip: 0.2            # the change in an action's probability past which it gains nothing
  value_weight: 0.5    # of the critic's loss
  entropy_weight: 0    # of the entropy bonus
  kl_weight: null      # of the penalty for leaving the policy that acted; null is 1 with a memory, else 0
  log_std: -0.5        # of continuous actions, at first
  scale_rewards: true  # divide rewards by the deviation of their discounted sum
  reward_clip: null    # then cut them off at this size
  memory: none         # or gru, for an env that hides part of its state
  memory_size: 64      # the GRU's units
  memory_steps: 32     # the length of the sequences that it learns from

env:
  num_envs: ${usual:8}

train:
  cycles: 20
  rollout_steps: ${usual:1024}
  train_steps: 40  # minibatches: ten passes over the rollout
  warmup_steps: 0
  random_steps: 0
