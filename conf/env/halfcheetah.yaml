# Continuous. MuJoCo's HalfCheetah (mujoco extra).
defaults: [base, _self_]

name: halfcheetah
id: HalfCheetah-v5
