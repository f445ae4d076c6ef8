"""Notices for envs on which a seed does less, or more, than it should."""

import random
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np

from rltrain.base.imports import own_modules
from rltrain.base.notices import notify
from rltrain.base.spec import Array
from rltrain.vecenv.infos import numbers_in
from rltrain.vecenv.runner import Runner
from rltrain.vecenv.surroundings import modules_of, source_has
from rltrain.vecenv.wrappers import layers_of, layers_of_copies

USE_THE_SEED = "Draw from self.np_random, after calling super().reset(seed=seed) in reset."
PROBE_SEEDS = range(8)


def check_generators(env: gym.Env) -> None:
    """After a seeded reset, no generator should still be one that the system seeded."""
    for name, generator in generators(env):
        bits = getattr(generator, "bit_generator", None) or getattr(generator, "_bit_generator", None)
        entropy = getattr(getattr(bits, "seed_seq", None), "entropy", None)
        # The system gives 128 bits, and people's seeds are shorter.
        if isinstance(entropy, int) and entropy >> 64:
            notify(
                f"The env ignores its seed: {name} is a generator of its own, so the same seed will not "
                f"repeat this run. {USE_THE_SEED}"
            )
            return


def generators(env: gym.Env) -> Iterator[tuple[str, Any]]:
    """Those that the env's layers, their attributes and their modules hold."""
    layers = [layer for each in (*layers_of_copies(env)[:1], layers_of(env)) for layer in each]
    owners = [(type(layer).__name__, layer) for layer in layers]
    owners += [
        (f"{name}.{key}", part)
        for name, layer in owners
        for key, part in vars(layer).items()
        if not isinstance(part, gym.Env | gym.Space)
    ]
    for module in {type(layer).__module__ for layer in layers}:
        owners += [("the module's global", own) for own in own_modules([module])[:1]]
    for name, owner in owners:
        for key, value in getattr(owner, "__dict__", {}).items():
            if issubclass(type(value), np.random.Generator | np.random.RandomState | random.Random):
                yield f"{name} {key}" if " " in name else f"{name}.{key}", value


def opening(runner: Runner) -> list[Any]:
    """What two resets with one seed should have in common."""
    states = [_state(generator) for _, generator in generators(runner.env)]
    return [None if runner.normalizers.all else runner.view.obs.tobytes(), states]


def _state(generator: Any) -> str:
    with suppress(NotImplementedError):  # the system's own has none
        if isinstance(generator, random.Random):
            return repr(generator.getstate())
        is_legacy = isinstance(generator, np.random.RandomState)
        return repr(generator.get_state() if is_legacy else generator.bit_generator.state)
    return str(generator.random())


def check_rewinding(runner: Runner) -> None:
    """Look for a reading that is the same after every seeded reset, and moves on at an unseeded one.

    It costs some resets, so it is only for a user's code that asks whether it got a seed.
    """
    asks = any(source_has(module, r"\bif\b.*seed") for module in own_modules(modules_of(runner.env)))
    if not (asks and runner.config.reseed):
        return
    # The readings that enter a normalising wrapper, whose own output drifts.
    normalizers = runner.normalizers.of_observations
    env = normalizers[0].layer.env if normalizers else runner.env.env  # type: ignore[attr-defined]

    def readings(seed: int | None) -> Array:
        obs, info = env.reset(seed=seed)
        flat: Any = gym.spaces.flatten(env.observation_space, obs)
        return np.append(flat, list(numbers_in(info).values()))

    with suppress(Exception), runner.surroundings:  # a real fault will show in an episode
        seeded, following = readings(PROBE_SEEDS[0]), readings(None)
        suspects = seeded != following
        for seed in PROBE_SEEDS[1:]:
            if suspects.any():
                suspects &= (readings(seed) == seeded) & (readings(None) == following)
        if suspects.any():
            notify(
                "The env starts over whenever its reset gets a seed, and every reset does: training will "
                "only see the beginning of its data. Set env.reseed=false to seed the first reset only."
            )
