"""The simulators that ship with rltrain. `rltrain.envs` registers them."""
