"""A run's folder: starting and resuming it, its checkpoints, and all that watches it."""
