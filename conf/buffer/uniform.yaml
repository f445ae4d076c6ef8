# Replay with n-step returns, for every agent but ppo.
name: uniform
_target_: rltrain.buffers.Replay
capacity: ${oc.select:tuned.replay.capacity,300000}  # transitions
recency: ${oc.select:tuned.replay.recency,0}  # a transition's chance is its rank, from the oldest, to this power
pack_images: true  # keep images beside a vector as bytes, and each frame once
