# Ornstein-Uhlenbeck noise on continuous actions.
name: ou
_target_: rltrain.noise.OUNoise
sigma: ${oc.select:tuned.ou.sigma,0.2}   # its steady deviation; actions span -1 to 1
theta: ${oc.select:tuned.ou.theta,0.15}  # the share that each step forgets
