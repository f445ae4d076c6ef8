# Discrete. Pick up and drop off a passenger.
defaults: [base, _self_]

name: taxi
id: Taxi-v4
