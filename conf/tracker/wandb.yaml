# Weights & Biases, live (wandb extra). Its own WANDB_* variables apply.
defaults: [base, _self_]

name: wandb
