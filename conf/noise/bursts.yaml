# Random actions of any kind, each held for a while. Other steps draw from the policy's distribution.
name: bursts
_target_: rltrain.noise.Bursts
epsilon_start: ${oc.select:tuned.bursts.epsilon_start,1}      # the share of steps in bursts, until rewards differ
epsilon_end: ${oc.select:tuned.bursts.epsilon_end,0}          # and in the end
epsilon_steps: ${oc.select:tuned.bursts.epsilon_steps,10000}  # env steps from one to the other
epsilon_choice: ${oc.select:tuned.bursts.epsilon_choice,0.02}  # a lasting share of single random choices
longest: ${oc.select:tuned.bursts.longest,64}                 # steps in a burst
