# Continuous. The walker, with balls thrown at it.
defaults: [base, _self_]

name: walker_balls
id: rltrain/WalkerBalls-v0
