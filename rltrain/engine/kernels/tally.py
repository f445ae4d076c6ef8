"""A cycle's metrics, as kernels add them up."""

import numpy as np

from rltrain.base.spec import Array, Metrics
from rltrain.engine.kernels import kernel

NAMES = ("loss/critic", "loss/actor", "train/q", "train/entropy", "train/temperature", "train/kl")
CRITIC_LOSS, ACTOR_LOSS, Q, ENTROPY, TEMPERATURE, KL = np.arange(len(NAMES))


def empty() -> Array:
    return np.zeros((len(NAMES), 2))


@kernel
def add(tally: Array, metric: np.int64, value: float | np.floating) -> None:
    tally[metric, 0] += value
    tally[metric, 1] += 1


def means(tally: Array) -> Metrics:
    return {name: total / count for name, (total, count) in zip(NAMES, tally.tolist(), strict=True) if count}
