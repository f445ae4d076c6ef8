# @package _global_
# The keys that every agent has.
agent:
  name: ???            # for run folders and reports
  _target_: ???        # the agent's class
  hidden: [64, 64]     # the widths of each network's layers
  critic_hidden: null  # the critics' widths; null means agent.hidden
  item_hidden: [32, 32]  # the widths of the layers that each item of a set passes
  activation: relu     # relu, tanh, elu, gelu, silu or leaky_relu
  layer_norm: false    # normalise each layer before its activation
  cnn: small           # for images: small or nature
  pad_images: true     # so that its strides reach the last rows and columns of any size
  network: null        # a mapping with the _target_ of a network of your own
  normalize: running   # standardise observations: none, warmup (fixed after it) or running
  obs_clip: null       # cuts observations off at this many deviations; null keeps rare readings apart
  batch_size: 128      # transitions in an update
  gamma: 0.99          # the discount for each step
  n_step: 3            # rewards summed before bootstrapping
  scale_rewards: false # learn in a unit measured from the returns, so that the env's own does not matter
  max_grad_norm: null  # clips each gradient's norm
  lr_decay_steps: null # env steps over which learning rates fall linearly
  lr_end_factor: 0.1   # to this share of their start
