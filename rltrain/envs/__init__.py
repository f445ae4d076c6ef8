"""rltrain's own Gymnasium envs. Importing this package registers them, and loads none."""

from gymnasium import register

register("rltrain/Walker-v0", "rltrain.envs.walker:Walker", max_episode_steps=1600)
register("rltrain/WalkerBalls-v0", "rltrain.envs.walker:WalkerBalls", max_episode_steps=1600)
register("rltrain/GridWorld-v0", "rltrain.envs.gridworld:GridWorld", max_episode_steps=100)
register("rltrain/Atari-v0", "rltrain.envs.atari:Atari", max_episode_steps=27_000)
register("rltrain/Elevator-v0", "rltrain.envs.elevator:Elevator", max_episode_steps=3600)
register("rltrain/Stock-v0", "rltrain.envs.stock:Stock", max_episode_steps=182)
register("rltrain/Ragdoll-v0", "rltrain.envs.ragdoll:Ragdoll", max_episode_steps=450)
