name: ???  # none, mlflow or wandb; set it with tracker=NAME
project: null     # MLflow's experiment or W&B's project; by default MLFLOW_EXPERIMENT_NAME or WANDB_PROJECT, or else rltrain
uri: null         # MLflow's; by default MLFLOW_TRACKING_URI, or else sqlite:///mlflow.db
