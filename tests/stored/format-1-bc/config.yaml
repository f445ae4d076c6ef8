seed: 0
init_from: null
demos: numpy:mean
agent:
  name: bc
  _target_: rltrain.agents.BC
  hidden:
  - 8
  - 8
  critic_hidden: null
  activation: relu
  layer_norm: true
  cnn: small
  network: null
  normalize: running
  obs_clip: null
  obs_min_std: 0.0
  batch_size: 8
  gamma: 0.99
  n_step: 1
  scale_rewards: false
  max_grad_norm: null
  lr_decay_steps: null
  lr_end_factor: 0.1
  lr: 0.001
env:
  name: pendulum
  id: Pendulum-v1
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
  reward_min: null
  reward_max: null
  failure_reward: null
  terminal_on_life_loss: false
  replay: true
  joint_actions: false
  vector: false
  keep_copies: false
  reseed: true
  on_error: stop
  timeout_seconds: null
  folder: null
buffer:
  name: uniform
  _target_: rltrain.buffers.Replay
  capacity: 100
  pack_images: true
  recency: 0.0
noise:
  name: none
  _target_: rltrain.noise.Noise
device:
  name: cpu
  threads: 1
  engine: auto
  cuda_graphs: false
  precision: float32
train:
  epochs: 10
  cycles: 2
  rollout_steps: 20
  train_steps: 5
  total_steps: 60
  patience: 50000
  target_return: null
  max_seconds: null
  warmup_steps: 0
  random_steps: 0
  overlap: false
  demo_episodes: 1
  demo_share: 1.0
eval:
  episodes: 1
  steps: 0
  confirm_episodes: 1
  confirm_above: null
  confirm_margin: 0.0
  later_wins_ties: false
  target_episodes: 100
  test_episodes: 20
  max_steps: 10000
  seed: 10000
  epsilon: 0.0
  average_steps: null
  video_every: null
  env:
    id: null
    kwargs: {}
    wrappers: null
checkpoint:
  every_seconds: 30.0
  keep_every_epochs: null
tracker:
  name: none
  project: rltrain
  uri: null
callbacks: []
code_paths: []
