# Continuous. A humanoid with 14 motors, which has to walk, or to get up first.
defaults: [base, _self_]

name: ragdoll
id: rltrain/Ragdoll-v0
