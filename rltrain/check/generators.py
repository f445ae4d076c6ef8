"""Looking for a random generator that no seed reaches."""

import random
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from rltrain.base.imports import own_modules
from rltrain.vecenv.simulator import Simulator
from rltrain.vecenv.wrappers.layers import all_layers

USE_THE_SEED = "Draw from self.np_random, after calling super().reset(seed=seed) in reset."


def unseeded_generator(simulator: Simulator) -> str | None:
    """After a seeded reset, no generator should still be one that the system seeded."""
    for name, generator in _generators(simulator.adapter.env):
        bits = getattr(generator, "bit_generator", None) or getattr(generator, "_bit_generator", None)
        entropy = getattr(getattr(bits, "seed_seq", None), "entropy", None)
        # The system gives 128 bits, and people's seeds are shorter.
        if isinstance(entropy, int) and entropy >> 64:
            return f"The env ignores its seed: {name} is a generator of its own. {USE_THE_SEED}"
    return None


def _generators(env: Any) -> Iterator[tuple[str, Any]]:
    """Those that the env's layers, their attributes and their modules hold."""
    layers = all_layers(env)
    owners = [(f"{type(layer).__name__}.", layer) for layer in layers]
    owners += [
        (f"{prefix}{key}.", part)
        for prefix, layer in owners
        for key, part in vars(layer).items()
        if not isinstance(part, gym.Env | gym.Space)
    ]
    for module in {type(layer).__module__ for layer in layers}:
        owners += [("the module's global ", own) for own in own_modules([module])[:1]]
    for prefix, owner in owners:
        for key, value in getattr(owner, "__dict__", {}).items():
            if issubclass(type(value), np.random.Generator | np.random.RandomState | random.Random):
                yield prefix + key, value
