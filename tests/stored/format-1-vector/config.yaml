seed: 0
init_from: null
demos: null
agent:
  name: sac
  _target_: rltrain.agents.SAC
  hidden:
  - 8
  - 8
  critic_hidden: null
  activation: relu
  layer_norm: false
  cnn: small
  network: null
  normalize: running
  obs_clip: null
  obs_min_std: 0.0
  batch_size: 8
  gamma: 0.99
  n_step: 3
  scale_rewards: true
  max_grad_norm: null
  lr_decay_steps: null
  lr_end_factor: 0.1
  actor_lr: 0.001
  critic_lr: 0.001
  tau: 0.01
  actor_every: 1
  critics: 2
  critic_input: joined
  weight_decay: 0.0
  temperature: 0.1
  temperature_lr: 0.001
  target_entropy: -1.0
env:
  name: gym
  id: tests.kinds:copies
  game: null
  kwargs: {}
  wrappers: []
  num_envs: 3
  workers: false
  max_episode_steps: null
  frame_stack: 2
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
  vector: true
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
  epochs: 20
  cycles: 2
  rollout_steps: 21
  train_steps: 5
  total_steps: 63
  patience: 50000
  target_return: null
  max_seconds: null
  warmup_steps: 20
  random_steps: 20
  overlap: false
  demo_episodes: 20
  demo_share: 0.5
eval:
  episodes: 1
  steps: 0
  confirm_episodes: 1
  confirm_above: null
  confirm_margin: 0.0
  later_wins_ties: false
  target_episodes: 100
  test_episodes: 0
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
