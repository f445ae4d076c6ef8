# Only the run's folder and TensorBoard.
defaults: [base, _self_]

name: none
