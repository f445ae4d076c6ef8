"""FMI 2 and 3 co-simulation models as envs. They are not in `rltrain.envs`, whose classes need no --trust."""
