# Continuous. MuJoCo's Walker2d (mujoco extra).
defaults: [base, _self_]

name: walker2d
id: Walker2d-v5
