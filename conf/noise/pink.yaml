# 1/f noise on continuous actions.
name: pink
_target_: rltrain.noise.PinkNoise
sigma: ${oc.select:tuned.pink.sigma,0.2}  # its deviation; actions span -1 to 1
