"""Copying a run's folder to MLflow or Weights & Biases, from a process that training never waits for."""
