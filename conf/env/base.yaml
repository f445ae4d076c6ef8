name: gym                     # for run folders and reports
id: ???                       # a Gymnasium id, module:Id-v0, module:Name or ./file.py:Name
game: null                    # the game, for env=atari
kwargs: {}                    # passed to the env
vary: {}                      # kwargs that each episode draws anew: NAME: [low, high], or NAME: {choices: [...]}
wrappers: []                  # each a class or function by name, or a mapping with _target_ and its arguments
num_envs: ${usual:1}          # envs stepped together; by default a vector env keeps its own number
vector: ${usual:false}        # make a Gymnasium id with make_vec; set by itself if the env is a VectorEnv
workers: ${usual:false}       # run each env in a process of its own
cluster: null                 # a Dask scheduler's address, tcp://HOST:8786; its workers then hold those processes
lookahead: null               # steps that an env may run ahead of the learner; 0 steps all together; null is 32 for several slow envs
step_seconds: null            # what a step costs, from which auto's schedule follows; null measures it roughly
max_episode_steps: null       # replaces the env's own time limit
frame_stack: 1                # observations that the agent sees at once
action_repeat: 1              # env steps for each action, which count as one
action_bounds: null           # [low, high], to bound or narrow continuous actions
action_rate: null             # the most that a continuous action may change in a step: one number, or one for each
action_mask: null             # obey the env's action masks; null does if it gives any
ignore: []                    # parts of the observation to leave out; null is every Text, Sequence and Graph
sets: []                      # parts that are a Box with a row for each item, and zeros as padding; obs is the whole
picks: null                   # the set from which choice i of the action takes item i
max_items: null               # the longest Sequence; null is the number of choices if it is picked from, else 64
obs_offsets: null             # [feature, offset] pairs, subtracted before rounding to float32; null finds them
joint_actions: ${usual:false}  # one choice among all combinations of discrete parts, not a head for each part
team: false                   # observations and actions have a row for each member, and all share one policy
reward_min: null              # floors the reward that is learned from; scores keep the true one
reward_max: null              # caps the reward that is learned from
reward_scale: 1               # multiplies it, after the floor and the cap
failure_reward: null          # a training episode ends at a reward this low
terminal_on_life_loss: false  # for learning, a drop in info["lives"] ends the bootstrap
replay: true                  # a resume may replay the episode's actions; turn off for real hardware
reseed: null                  # false gives only the first reset a seed; null does for an env that rewinds when seeded
uses_torch: null              # give the env a stream of torch's generator to itself; null does if it draws from it
on_error: stop                # when the env fails: save and stop, or skip the episode and make a new env
timeout_seconds: null         # a call into the env that takes longer is a failure; puts envs in workers
folder: null                  # the env's working folder; null becomes the one that the run is started from
