# Replay that favours large TD errors, for every agent but ppo.
defaults: [uniform, _self_]

name: prioritized
_target_: rltrain.buffers.PrioritizedReplay
capacity: ${oc.select:tuned.prioritized.capacity,${oc.select:tuned.replay.capacity,${usual:300000}}}  # transitions
recency: 0  # priorities take its place
alpha: ${oc.select:tuned.prioritized.alpha,0.5}             # priority = (|TD error| + epsilon) ** alpha
epsilon: ${oc.select:tuned.prioritized.epsilon,1e-3}        # keeps every transition in play
beta: ${oc.select:tuned.prioritized.beta,0.4}               # how fully importance weights correct the bias
beta_steps: ${oc.select:tuned.prioritized.beta_steps,${usual:1000000}}  # env steps until beta reaches 1; null keeps it
