"""Discounted sums over steps whose rows are [steps x streams], oldest first."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from rltrain.base.jit import compiler
from rltrain.base.notices import notify
from rltrain.base.spec import Array, Batch, Step
from rltrain.base.state import Stateful
from rltrain.networks.normalizer import Moments

compiled = compiler("agents/returns.py")

OTHER_UNIT = 1000  # the factor between two runs' returns that skill cannot explain
FAR_OFF = 10  # deviations between zero and the mean reward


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
        self.moments.add(running_sums(self.sums, reward, done, self.gamma))
        scaled = reward / (float(self.moments.deviation) or 1)
        if self.clip and np.abs(scaled).max() > self.clip:
            notify(f"A reward was cut off by agent.reward_clip={self.clip:g}; null lets it count in full.")
            return scaled.clip(-self.clip, self.clip)
        return scaled


class RewardScale(nn.Module):
    """The `unit` in which the largest discounted sum of rewards so far is `value_range`."""

    unit: Tensor
    largest: Tensor  # infinite if the unit is fixed
    inherited: Tensor  # the `largest` of init_from, until this env's is known

    def __init__(self, value_range: float) -> None:
        super().__init__()
        self.value_range = value_range
        self.register_buffer("unit", torch.ones(()))
        self.register_buffer("largest", torch.zeros(()))
        self.register_buffer("inherited", torch.zeros(()))

    def add(self, sums: Array, step: Step, gamma: float) -> None:
        """`sums` carries each stream's sum on. Like a value, it goes on past a time limit."""
        self.largest.clamp_(min=np.abs(running_sums(sums, step.reward, step.terminated, gamma)).max())

    def inherit(self) -> None:
        """After loading another run's weights."""
        self.inherited.copy_(self.largest.maximum(self.inherited))
        self.largest.zero_()

    def fit(self) -> None:
        if self.inherited and self.largest:
            if OTHER_UNIT * self.largest < self.inherited < math.inf:
                notify(
                    "Rewards are far smaller than those of init_from, so values are learned in a new unit."
                )
            else:
                self.largest.clamp_(min=self.inherited)
            self.inherited.zero_()
        if 0 < (largest := self.largest.item()) < math.inf:
            self.unit.fill_(largest / self.value_range)


class RewardOffset(nn.Module):
    """A constant that dwarfs the rest of the reward. While no episode ends early, it changes no choice."""

    offset: Tensor
    worth: Tensor  # what it adds to every value

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("offset", torch.zeros(()))
        self.register_buffer("worth", torch.zeros(()))

    def fit(self, rewards: Moments, may_subtract: bool) -> None:
        is_far = 0 < FAR_OFF * rewards.deviation < abs(rewards.mean)
        self.offset.fill_(float(rewards.mean) if is_far and may_subtract else 0)
        if is_far and not may_subtract and FAR_OFF**2 * rewards.deviation < abs(rewards.mean):
            notify(
                "The reward is nearly constant, which hides what actions change. If episodes end only "
                "because time is up, return truncated rather than terminated, or subtract the constant."
            )

    def look_ahead(self, gamma: float, deadline: int | None) -> None:
        """With a deadline, its `worth` is the mean over an episode's steps."""
        if not self.offset:
            self.worth.zero_()
        elif deadline:
            self.worth.copy_(self.offset * (gamma ** np.arange(deadline)).cumsum().mean())
        else:
            self.worth.copy_(self.offset / (1 - gamma))

    def within(self, batch: Batch[Tensor], gamma: float) -> Tensor:
        """Its part in each transition's reward."""
        discount = batch.discount
        if batch.age is not None and batch.next_age is not None:  # a deadline's discount of 0 hides the steps
            discount = torch.where(discount > 0, discount, gamma ** (batch.next_age - batch.age))
        return self.offset * (1 - discount) / (1 - gamma) if gamma < 1 else torch.zeros_like(discount)


@compiled
def running_sums(sums: Array, reward: Array, done: Array, gamma: float) -> Array:
    history = np.empty(len(reward))
    for row in range(len(reward)):
        history[row] = gamma * sums[row % len(sums)] + reward[row]
        sums[row % len(sums)] = 0.0 if done[row] else history[row]
    return history
