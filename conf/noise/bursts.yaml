# The policy's own distribution, with random choices, and bursts of one action while the env pays nothing.
name: bursts
_target_: rltrain.noise.Bursts
epsilon_start: ${oc.select:tuned.bursts.epsilon_start,1}      # the share of random choices at first
epsilon_end: ${oc.select:tuned.bursts.epsilon_end,0.03}       # and in the end
epsilon_steps: ${oc.select:tuned.bursts.epsilon_steps,${usual:40000}}  # env steps from one to the other
after: ${oc.select:tuned.bursts.after,${usual:5000}}  # bursts begin if this many steps find no reward
fade_steps: ${oc.select:tuned.bursts.fade_steps,${usual:10000}}  # the fewest steps over which they fade once one is found
longest: ${oc.select:tuned.bursts.longest,64}                 # steps in a burst
near_policy: ${oc.select:tuned.bursts.near_policy,true}       # an action's parts share epsilon, and are always drawn from the policy
ends_returns: ${oc.select:tuned.bursts.ends_returns,true}     # with discrete actions, an n-step return ends before a random one; with auto, only where episodes can end early
