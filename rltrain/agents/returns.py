"""Discounted sums over steps whose rows are [steps x streams], oldest first."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from rltrain.base.jit import compiler
from rltrain.base.notices import notify
from rltrain.base.spec import Array, Step
from rltrain.base.state import Stateful
from rltrain.networks.normalizer import Moments

compiled = compiler("agents/returns.py")


@compiled
def gae(td_error: Array, done: Array, decay: float, streams: int) -> Array:
    """Generalised advantages: each row's TD error plus the decayed ones of its episode's later rows."""
    advantage = td_error.copy()
    for row in range(len(td_error) - streams - 1, -1, -1):
        if not done[row]:
            advantage[row] += decay * advantage[row + streams]
    return advantage


class ReturnScale(Stateful):
    """Divides rewards by the running deviation of their discounted sum, so that values are near 1."""

    saved = ("sums", "moments")

    def __init__(self, streams: int, gamma: float, clip: float | None = None) -> None:
        self.gamma, self.clip = gamma, clip
        self.sums = np.zeros(streams)
        self.moments = Moments(())

    def __call__(self, reward: Array, done: Array) -> Array:
        self.moments.add(_running_sums(self.sums, reward, done, self.gamma))
        scaled = reward / (float(self.moments.deviation) or 1)
        if self.clip and np.abs(scaled).max() > self.clip:
            notify(f"A reward was cut off by agent.reward_clip={self.clip:g}; null lets it count in full.")
            return scaled.clip(-self.clip, self.clip)
        return scaled


class RewardScale(nn.Module):
    """The `unit` in which the largest discounted sum of rewards so far is `value_range`."""

    unit: Tensor
    largest: Tensor  # infinite if the unit is fixed

    def __init__(self, value_range: float) -> None:
        super().__init__()
        self.value_range = value_range
        self.register_buffer("unit", torch.ones(()))
        self.register_buffer("largest", torch.zeros(()))

    def add(self, sums: Array, step: Step, gamma: float) -> None:
        """`sums` carries each stream's sum on. Like a value, it goes on past a time limit."""
        self.largest.clamp_(min=np.abs(_running_sums(sums, step.reward, step.terminated, gamma)).max())

    def fit(self) -> None:
        if 0 < (largest := self.largest.item()) < math.inf:
            self.unit.fill_(largest / self.value_range)


@compiled
def _running_sums(sums: Array, reward: Array, done: Array, gamma: float) -> Array:
    history = np.empty(len(reward))
    for row in range(len(reward)):
        history[row] = gamma * sums[row % len(sums)] + reward[row]
        sums[row % len(sums)] = 0.0 if done[row] else history[row]
    return history
