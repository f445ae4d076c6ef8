"""Runs an agent's updates faster than PyTorch does, with the same results."""
