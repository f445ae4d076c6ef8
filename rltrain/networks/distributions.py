"""An actor's distribution: a squashed Gaussian for continuous actions, and a softmax for each choice."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from rltrain.base.spec import Spec
from rltrain.networks import heads
from rltrain.networks.normalizer import Normalizer
from rltrain.networks.policy import (
    LOG_SQRT_2PI,
    LOG_STD_MAX,
    LOG_STD_MIN,
    CategoricalPolicy,
    Policy,
    SquashedGaussianPolicy,
)


def squashed_gaussian(outputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Actions [B, size] and their log-densities [B], from means and log deviations [B, 2 size]."""
    mean, log_std = outputs.chunk(2, dim=1)
    log_std = log_std.clamp(LOG_STD_MIN, LOG_STD_MAX)
    raw = mean + log_std.exp() * noise
    log_slope = 2 * (math.log(2) - raw - softplus(-2 * raw))  # of tanh, exact even where it saturates
    return raw.tanh(), (-0.5 * noise**2 - log_std - LOG_SQRT_2PI - log_slope).sum(dim=1)


class ActorOutput(NamedTuple):
    """A part that the action lacks has no columns."""

    continuous: Tensor  # [B, continuous]: a sample
    log_density: Tensor  # [B]: of that sample
    log_chances: Tensor  # [B, choices]: of every choice
    chosen: Tensor  # [B, choices]: one-hot at each part's likeliest


class Actions:
    """An action as `continuous` numbers and a pick in each part, of `choices` in all. Either may be 0."""

    def __init__(self, spec: Spec) -> None:
        self.spec, self.continuous, self.choices = spec, spec.continuous_size, spec.mask_size
        self.outputs = 2 * self.continuous + self.choices  # of the actor: means, logits, log deviations

    def policy(self, normalizer: Normalizer, actor: nn.Module) -> Policy:
        return (SquashedGaussianPolicy if self.continuous else CategoricalPolicy)(
            self.spec, normalizer, actor
        )

    def sample(self, outputs: Tensor, noise: Tensor, mask: Tensor | None) -> ActorOutput:
        nothing = outputs.new_zeros(len(outputs), 0)
        if not self.continuous:
            return ActorOutput(nothing, outputs.new_zeros(len(outputs)), *self.choose(outputs, mask))
        if not self.choices:
            return ActorOutput(*squashed_gaussian(outputs, noise), nothing, nothing)
        mean, logits, log_std = outputs.split([self.continuous, self.choices, self.continuous], dim=1)
        gaussian = squashed_gaussian(torch.cat([mean, log_std], dim=1), noise)
        return ActorOutput(*gaussian, *self.choose(logits, mask))

    def choose(self, logits: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        return self.log_softmax(logits, mask), self.best(logits, mask)

    def best(self, scores: Tensor, mask: Tensor | None = None) -> Tensor:
        """One-hot at each part's highest allowed score."""
        return heads.one_hot(self.spec, heads.best(self.spec, scores, mask))

    def split(self, action: Tensor) -> tuple[Tensor, Tensor]:
        """Stored actions as their continuous part [B, continuous] and their one-hot choices [B, choices]."""
        if not self.choices:
            return action, action.new_zeros(len(action), 0)
        continuous, indices = heads.separate(self.spec, action)
        return continuous, heads.one_hot(self.spec, indices)

    def log_softmax(self, logits: Tensor, mask: Tensor | None) -> Tensor:
        """Where a mask allows nothing, no choice has a chance, and so there is no entropy."""
        return heads.allowed(heads.log_softmax(self.spec, logits, mask), mask, heads.NO_CHANCE)

    def cross_entropy(self, log_goal: Tensor, log_chances: Tensor) -> Tensor:
        return -(log_goal.exp() * log_chances).sum(dim=1)

    def most_entropy(self, mask: Tensor | None) -> Tensor | float:
        """Of uniform choices, averaged over the batch."""
        if mask is None:
            return sum(map(math.log, self.spec.choices))
        counts = [head.sum(dim=-1, keepdim=True) for head in heads.split(self.spec, mask.float())]
        return heads.join(counts).clamp(min=1).log().sum(dim=1).mean()
