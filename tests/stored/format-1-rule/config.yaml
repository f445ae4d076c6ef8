seed: 0
init_from: null
agent:
  name: rule
  _target_: rltrain.agents.Rule
  hidden:
  - 8
  - 8
  activation: relu
  layer_norm: false
  cnn: small
  network: null
  normalize: none
  batch_size: 8
  gamma: 0.99
  n_step: 3
  max_grad_norm: null
  lr_decay_steps: null
  lr_end_factor: 0.1
env:
  name: elevator
  id: rltrain/Elevator-v0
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
  team: true
  reward_scale: 1.0
  reward_min: null
  reward_max: null
  failure_reward: null
  terminal_on_life_loss: false
  replay: true
buffer:
  name: uniform
  _target_: rltrain.buffers.Replay
  capacity: 1
noise:
  name: none
  _target_: rltrain.noise.Noise
device:
  name: cpu
  threads: 1
  engine: auto
  cuda_graphs: false
train:
  epochs: 1
  cycles: 2
  rollout_steps: 20
  train_steps: 5
  total_steps: 60
  target_return: null
  max_seconds: null
  warmup_steps: 0
  random_steps: 0
  overlap: false
eval:
  episodes: 1
  confirm_episodes: 1
  confirm_above: null
  confirm_margin: 0.0
  max_steps: 10000
  seed: 10000
  epsilon: 0.0
  average_steps: null
  video_every: null
checkpoint:
  every_seconds: 30.0
  keep_every_epochs: null
code_paths: []
