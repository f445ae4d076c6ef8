name: ???
project: rltrain  # MLflow's experiment, or W&B's project
uri: null         # MLflow's; by default MLFLOW_TRACKING_URI, or else sqlite:///mlflow.db
