seed: 0
init_from: null
agent:
  name: ddpg
  _target_: rltrain.agents.DDPG
  hidden:
  - 8
  - 8
  activation: relu
  layer_norm: false
  cnn: small
  network: null
  normalize: none
  batch_size: 8
  gamma: 0.98
  n_step: 3
  max_grad_norm: null
  lr_decay_steps: 250000
  lr_end_factor: 0.1
  actor_lr: 0.001
  critic_lr: 0.002
  tau: 0.01
  actor_every: 2
  critics: 1
  critic_input: joined
  target_noise: 0.0
  target_noise_clip: 0.5
  action_penalty: 0.04
env:
  name: walker
  id: rltrain/Walker-v0
  game: null
  kwargs: {}
  wrappers: []
  num_envs: 1
  workers: false
  max_episode_steps: 25
  frame_stack: 1
  action_repeat: 1
  action_bounds: null
  action_mask: false
  team: false
  reward_scale: 1.0
  reward_min: -10.0
  reward_max: null
  failure_reward: null
  terminal_on_life_loss: false
  replay: true
buffer:
  name: prioritized
  _target_: rltrain.buffers.PrioritizedReplay
  capacity: 100
  alpha: 0.5
  beta: 0.4
  beta_steps: 1000000
  epsilon: 0.001
noise:
  name: parameter
  _target_: rltrain.noise.ParameterNoise
  sigma: 0.1
  sigma_factor: 1.01
  delta: 0.25
  delta_decay: 1.0
  delta_min: 0.01
  perturb: cycle
  batch_size: 64
device:
  name: cpu
  threads: 1
  engine: auto
  cuda_graphs: false
train:
  epochs: 25
  cycles: 2
  rollout_steps: 20
  train_steps: 5
  total_steps: 60
  target_return: null
  max_seconds: null
  warmup_steps: 20
  random_steps: 20
  overlap: true
eval:
  episodes: 1
  confirm_episodes: 1
  confirm_above: 295.0
  confirm_margin: 6.0
  max_steps: 10000
  seed: 10000
  epsilon: 0.0
  average_steps: 3000
  video_every: null
checkpoint:
  every_seconds: 30.0
  keep_every_epochs: null
code_paths: []
