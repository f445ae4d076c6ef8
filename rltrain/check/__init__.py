"""Examining an env for what spoils a run, without training on it."""
