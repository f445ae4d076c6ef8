seed: 0
init_from: null
agent:
  name: sac
  _target_: rltrain.agents.SAC
  hidden:
  - 8
  - 8
  activation: relu
  layer_norm: false
  cnn: small
  network: null
  normalize: running
  batch_size: 8
  gamma: 0.98
  n_step: 3
  max_grad_norm: null
  lr_decay_steps: 10000
  lr_end_factor: 0.1
  actor_lr: 0.002
  critic_lr: 0.002
  tau: 0.01
  actor_every: 1
  critics: 2
  critic_input: joined
  temperature: 0.1
  temperature_lr: 0.001
  target_entropy: -1.0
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
buffer:
  name: uniform
  _target_: rltrain.buffers.Replay
  capacity: 100
noise:
  name: none
  _target_: rltrain.noise.Noise
device:
  name: cpu
  threads: 1
  engine: auto
  cuda_graphs: false
train:
  epochs: 5
  cycles: 2
  rollout_steps: 20
  train_steps: 5
  total_steps: 60
  target_return: null
  max_seconds: null
  warmup_steps: 20
  random_steps: 20
  overlap: false
eval:
  episodes: 1
  confirm_episodes: 1
  confirm_above: -400.0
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
