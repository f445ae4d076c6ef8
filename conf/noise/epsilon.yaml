# Now and then a random choice, for discrete actions.
name: epsilon
_target_: rltrain.noise.EpsilonGreedy
epsilon_start: ${oc.select:tuned.epsilon.epsilon_start,1}           # the share of random choices at first
epsilon_end: ${oc.select:tuned.epsilon.epsilon_end,0.05}            # and in the end
epsilon_steps: ${oc.select:tuned.epsilon.epsilon_steps,${usual:20000}}  # env steps from one to the other
epsilon_episodes: ${oc.select:tuned.epsilon.epsilon_episodes,null}  # if set, counts episodes instead
epsilon_extra: ${oc.select:tuned.epsilon.epsilon_extra,0}           # a further share of the other choices
