# @package _global_
# Any actions. Behaviour cloning: it imitates demos=SOURCE, and learns nothing from rewards.
defaults: [base, _self_]

agent:
  name: bc
  _target_: rltrain.agents.BC
  hidden: [128, 128]
  layer_norm: true
  n_step: 1
  lr: 1e-3  # Adam's rate

train:
  demo_share: ${usual:0.1}  # the rest is the clone's play, labelled by the teacher; 1 for a dataset
  epochs: 10
  cycles: 20
  rollout_steps: 1  # these steps have no labels, and teach it nothing
  train_steps: 100
  warmup_steps: 0
  random_steps: 0

eval:
  test_episodes: ${usual:20}
