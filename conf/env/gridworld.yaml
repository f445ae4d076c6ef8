# Discrete. Find the goal among walls and traps.
defaults: [base, _self_]

name: gridworld
id: rltrain/GridWorld-v0
