"""An actor's distribution: a squashed Gaussian for continuous actions, and a softmax for a choice."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from rltrain.base.spec import Spec
from rltrain.networks.normalizer import Normalizer
from rltrain.networks.policy import (
    LOG_SQRT_2PI,
    LOG_STD_MAX,
    LOG_STD_MIN,
    CategoricalPolicy,
    Policy,
    SquashedGaussianPolicy,
)

FORBIDDEN = -1e30  # a masked choice's logit; an infinity would give NaN where nothing is allowed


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


class Actions:
    """An action as `continuous` numbers and a pick among `choices`. Either may be 0."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.continuous, self.choices = (0, spec.action_size) if spec.discrete else (spec.action_size, 0)
        self.outputs = 2 * self.continuous + self.choices  # of the actor

    def policy(self, normalizer: Normalizer, actor: nn.Module) -> Policy:
        return (CategoricalPolicy if self.choices else SquashedGaussianPolicy)(self.spec, normalizer, actor)

    def sample(self, outputs: Tensor, noise: Tensor, mask: Tensor | None) -> ActorOutput:
        nothing = outputs.new_zeros(len(outputs), 0)
        if self.choices:
            return ActorOutput(nothing, outputs.new_zeros(len(outputs)), self.log_softmax(outputs, mask))
        return ActorOutput(*squashed_gaussian(outputs, noise), nothing)

    def split(self, action: Tensor) -> tuple[Tensor, Tensor]:
        """Stored actions as their continuous part [B, continuous] and their one-hot choice [B, choices]."""
        nothing = torch.zeros(len(action), 0, device=action.device)
        if self.choices:
            return nothing, (action[:, None] == torch.arange(self.choices, device=action.device)).float()
        return action, nothing

    def log_softmax(self, logits: Tensor, mask: Tensor | None) -> Tensor:
        return (logits if mask is None else logits.masked_fill(~mask, FORBIDDEN)).log_softmax(dim=1)

    def cross_entropy(self, log_goal: Tensor, log_chances: Tensor) -> Tensor:
        return -(log_goal.exp() * log_chances).sum(dim=1)

    def most_entropy(self, mask: Tensor | None) -> Tensor | float:
        """Of uniform choices, averaged over the batch."""
        return math.log(self.choices) if mask is None else mask.float().sum(dim=1).clamp(min=1).log().mean()
