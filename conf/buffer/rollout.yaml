# The last cycle's steps, for ppo.
name: rollout
_target_: rltrain.buffers.Rollout
capacity: null  # train.rollout_steps decides
