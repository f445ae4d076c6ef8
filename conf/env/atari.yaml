# @package _global_
# Discrete, from pixels. Any ALE game, by env.game=NAME (atari extra).
defaults: [base@env, _self_]

env:
  name: atari
  id: rltrain/Atari-v0
  game: ???
  kwargs:
    sticky_actions: 0.0  # the chance that the emulator repeats the last action
  frame_stack: 4
  reward_min: -1
  reward_max: 1

eval:
  episodes: 2
  confirm_episodes: 4
  target_episodes: 10
  max_steps: 27000
