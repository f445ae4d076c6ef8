# Discrete. Balance a pole.
defaults: [base, _self_]

name: cartpole
id: CartPole-v1
