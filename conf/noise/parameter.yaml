# Adaptive noise on the policy's weights, for continuous or discrete actions.
name: parameter
_target_: rltrain.noise.ParameterNoise
sigma: ${oc.select:tuned.parameter.sigma,0.1}                 # the noise's deviation at the start
sigma_factor: ${oc.select:tuned.parameter.sigma_factor,1.01}  # its change each cycle
delta: ${oc.select:tuned.parameter.delta,0.25}                # the wanted RMS change in actions, or the share of choices changed
delta_decay: ${oc.select:tuned.parameter.delta_decay,1}       # multiplies delta each epoch after the warm-up
delta_min: ${oc.select:tuned.parameter.delta_min,0.01}        # where that decay stops
perturb: ${oc.select:tuned.parameter.perturb,cycle}           # draw new noise each cycle or each episode
batch_size: ${oc.select:tuned.parameter.batch_size,64}        # replayed observations that the change is measured on
