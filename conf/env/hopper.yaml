# Continuous. MuJoCo's Hopper (mujoco extra).
defaults: [base, _self_]

name: hopper
id: Hopper-v5
