# Independent noise on continuous actions.
name: gaussian
_target_: rltrain.noise.GaussianNoise
sigma: ${oc.select:tuned.gaussian.sigma,0.2}                  # its deviation; actions span -1 to 1
epsilon_start: ${oc.select:tuned.gaussian.epsilon_start,1}    # the share of steps that get noise, at first
epsilon_end: ${oc.select:tuned.gaussian.epsilon_end,1}        # and in the end
epsilon_steps: ${oc.select:tuned.gaussian.epsilon_steps,${usual:100000}}  # env steps from one to the other
