# @package _global_
# Any env, with no tuning. Soft actor-critic with categorical critics, in units that it measures.
defaults:
  - base
  - _self_
  - override /noise: bursts

agent:
  name: auto
  _target_: rltrain.agents.Auto
  hidden: [128, 128]
  layer_norm: true
  batch_size: ${usual:128}  # transitions in an update; half as many for images, and for sets of over 16 items
  gamma: ${usual:0.995}  # the discount; setting it turns longest_horizon off
  n_step: null          # null is 1 for many-part actions and with env.picks, and else 2
  lr_decay_steps: ${usual:300000}
  lr_end_factor: 0.2
  scale_rewards: true
  critics: 2            # if an action has a continuous part; else there is one
  atoms: 51             # the values among which a critic classifies
  curvature: 2          # how much closer they lie near zero
  actor_lr: 1e-3        # Adam's rate for the actor
  critic_lr: null       # for the critics; null is 5e-4 for many-part actions, and else 1e-3
  temperature_lr: 3e-3  # and for the temperatures
  weight_decay: null    # of the matrices, as in AdamW; null is 1 for many-part actions, up to 1 for a choice with several updates a step, and else 0.03
  temperature: 0.01     # the weight of entropy, at first
  goal_temperature: 0.02 # its floor with buffer=her, as a share of a step's largest steady reward
  most_temperature: 0.2 # its ceiling where episodes can end early, as the same share, and a thirtieth of it with huge penalties; null is none
  target_entropy: -0.75 # for each continuous dimension
  choice_entropy: null  # for a choice, as a share of the most that it can have; null is 0.35 for many-part actions, and else 0.2
  centre_on_best: null  # measure advantages from the best choice, not the mean; null is true for many-part actions and with env.picks
  choice_smoothing: null # the share of a part's range over which choices learn together; null is 0.25 for many-part actions
  longest_horizon: ${usual:1000}  # the longest planning horizon, in steps; used while episodes end only by time limit; null keeps gamma
  fast_horizon: 100     # the longest horizon in an env where a step changes the observation much
  horizon_doubling: ${usual:2500} # where failing ends an episode, the horizon starts at 4 steps and doubles in this many updates; null starts it in full
  robust_features: true # give other units to features that are mostly zero, run away, or only count up
  critic_clock: true    # where episodes terminate at a fixed length, the critics see the time; not with agent.network
  tail_hidden: [64, 64] # the widths of the network for penalties that dwarf the other rewards; null leaves them to the critics
  encoder_size: 128     # an image's features, from one CNN that all networks share; null gives each its own
  pessimism: 0.5        # once an episode has terminated: 0 takes the critics' mean, and 1 the lowest
  tau: ${usual:0.01}    # how far the target critics move at each update
  actor_every: 2        # critic updates for each of the actor's
  memory: none          # or gru, for an env that hides part of its state
  memory_size: 64       # the GRU's units
  memory_steps: 32      # the length of the sequences that it learns from

tuned:
  replay:
    recency: null

train:
  epochs: null
  cycles: ${usual:100}
  rollout_steps: ${usual:50}
  train_steps: ${usual:50}
  overlap: ${usual:false}
  random_steps: ${usual:5000}  # a policy that acts from the start can lock in the first habit that pays

eval:
  episodes: ${usual:3}
  steps: ${usual:2000}
  confirm_episodes: 12
  test_episodes: ${usual:20}
  average_steps: ${usual:2000}
