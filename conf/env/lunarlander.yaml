# Discrete. Land between the flags.
defaults: [base, _self_]

name: lunarlander
id: LunarLander-v3
