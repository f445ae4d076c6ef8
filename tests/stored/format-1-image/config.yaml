seed: 0
init_from: null
agent:
  name: dqn
  _target_: rltrain.agents.DQN
  hidden:
  - 4
  activation: relu
  layer_norm: false
  cnn: small
  network: null
  normalize: running
  batch_size: 8
  gamma: 0.99
  n_step: 3
  max_grad_norm: null
  lr_decay_steps: null
  lr_end_factor: 0.1
  lr: 0.0005
  loss: squared
  double: true
  dueling: true
  target_network: true
  target_every: 250
  tau: 1.0
env:
  name: gym
  id: Dot-v0
  game: null
  kwargs: {}
  wrappers: []
  num_envs: 1
  workers: false
  max_episode_steps: 25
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
buffer:
  name: uniform
  _target_: rltrain.buffers.Replay
  capacity: 100
noise:
  name: epsilon
  _target_: rltrain.noise.EpsilonGreedy
  epsilon_start: 1.0
  epsilon_end: 0.05
  epsilon_steps: 20000
  epsilon_episodes: null
  epsilon_extra: 0.0
device:
  name: cpu
  threads: 1
  engine: auto
  cuda_graphs: false
train:
  epochs: 20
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
