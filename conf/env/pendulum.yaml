# Continuous. Swing a pendulum up.
defaults: [base, _self_]

name: pendulum
id: Pendulum-v1
