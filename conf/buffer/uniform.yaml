# Replay with n-step returns, for every agent but ppo.
name: uniform
_target_: rltrain.buffers.Replay
capacity: ${oc.select:tuned.replay.capacity,${usual:300000}}  # transitions
# A transition's chance is its rank, from the oldest, to this power. null is 1 if actions are continuous, and else 0.
recency: ${oc.select:tuned.replay.recency,0}
