# MLflow, live (mlflow extra). tracker.uri names the server or the store.
defaults: [base, _self_]

name: mlflow
