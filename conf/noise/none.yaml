# No added noise: sac and ppo explore with their own distributions.
name: none
_target_: rltrain.noise.Noise
