# Later entries win over earlier ones, and the command line wins over all.
# ${usual:N} is a default that gives way to the env, or to another key: see docs/config.md.
defaults:
  - _self_
  - env: walker
  - buffer: uniform
  - noise: none
  - device: auto
  - tracker: none
  - agent: auto
  - optional preset: ${agent}_${env}

seed: 0          # seeds everything
init_from: null  # a run whose best weights and normaliser this one starts from
demos: null      # demonstrations: a Minari dataset's id or folder, a run folder, or ./file.py:function
constraints: {}  # limits on numbers in the env's info: NAME: {max, min, risk}, or NAME: {total}

train:
  epochs: 20           # each ends with an evaluation and a row of metrics; null goes on while the score improves
  cycles: 100          # cycles in an epoch
  rollout_steps: 50    # env steps in a cycle, over all envs; rounded up to a multiple of env.num_envs
  train_steps: 50      # updates in a cycle
  total_steps: null    # replaces epochs as the run's length; rounded up to a whole cycle
  patience: ${usual:50000}  # with no length, the fewest env steps without improvement that end the run
  target_return: null  # end once fresh episodes show that a policy scores this
  max_seconds: null    # end within this much time, resumed stretches included
  warmup_steps: ${usual:1000}  # env steps before the first update
  random_steps: ${usual:1000}  # env steps with uniformly random actions
  rough_steps: ${usual:0}      # first steps whose returns span random choices; they leave replay at 8 times as many
  overlap: false       # simulate with a snapshot of the policy while learning on another core
  demo_episodes: 20    # episodes that a function or a run in demos plays
  demo_share: 0.5      # the share of each batch that comes from demos

eval:
  episodes: ${usual:5}  # played each epoch; 0 turns evaluation off, and best then means last
  steps: 0              # short episodes are played more often, to fill this many env steps
  confirm_episodes: 10  # further episodes that a would-be best must play
  confirm_above: null   # under this return, a best needs no confirming
  target_episodes: ${usual:100}  # the fewest fresh episodes that can show train.target_return
  test_episodes: null   # held-out episodes that the best checkpoint plays at the end; null is 3 times eval.episodes
  max_steps: null       # an episode that lasts longer is stopped; null is the env's own limit, or 10,000 if it has none
  seed: 10000           # episode i resets with seed + i
  epsilon: 0            # the share of random actions
  average_steps: null   # evaluate and deploy a moving average of the weights over about this many env steps
  video_every: null     # epochs between videos in TensorBoard
  env:                  # how evaluation's env differs from training's
    id: null            # replaces env.id
    kwargs: {}          # merged over env.kwargs
    wrappers: null      # replaces env.wrappers

checkpoint:
  every_seconds: 30        # between saves of the whole state
  keep_every_epochs: null  # also keep the policy of every Nth epoch

callbacks: []   # subclasses of rltrain.Callback: ./file.py:Name, or a mapping with _target_ and its arguments
code_paths: []  # folders to import your code from; the working directory and --config-dir are added

# Agents and presets put their values for a buffer or noise here, by its name, so that another one is unaffected.
tuned: {}
