# Continuous. BipedalWalker-v3.
defaults: [base, _self_]

name: walker
id: rltrain/Walker-v0
