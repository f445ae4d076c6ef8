seed: 0
init_from: null
demos: null
agent:
  name: ppo
  _target_: rltrain.agents.PPO
  hidden:
  - 8
  - 8
  critic_hidden: null
  activation: tanh
  layer_norm: false
  cnn: small
  network: null
  normalize: running
  obs_clip: null
  obs_min_std: 0.0
  batch_size: 8
  gamma: 0.99
  n_step: 1
  scale_rewards: true
  max_grad_norm: 0.5
  lr_decay_steps: null
  lr_end_factor: 0.1
  memory: none
  memory_size: 64
  memory_steps: 32
  lr: 0.001
  gae_lambda: 0.95
  clip: 0.2
  value_weight: 0.5
  entropy_weight: 0.0
  log_std: -0.5
  reward_clip: null
env:
  name: gym
  id: tests.kinds:standardized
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
  name: rollout
  _target_: rltrain.buffers.Rollout
  capacity: null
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
  rollout_steps: 20
  train_steps: 5
  total_steps: 60
  patience: 50000
  target_return: null
  max_seconds: null
  warmup_steps: 0
  random_steps: 0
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
