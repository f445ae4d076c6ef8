# Replay with n-step returns, for every agent but ppo.
name: uniform
_target_: rltrain.buffers.Replay
capacity: ${oc.select:tuned.replay.capacity,${usual:300000}}  # transitions
recency: ${oc.select:tuned.replay.recency,0}  # a transition's chance is its rank from the oldest, to this power; null is 1 for continuous actions, else 0
