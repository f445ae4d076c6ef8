"""Critics that learn a value by classification (Farebrother et al., 2024)."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from rltrain.base.errors import ConfigError
from rltrain.base.spec import Spec
from rltrain.config.schema import AgentConfig
from rltrain.networks import heads, make_network

LARGEST_VALUE = 10.0
BLUR = 0.75  # of a label, in steps between atoms
ADVANTAGE_SCALE = 0.1  # choices differ by much less than states do
ADVANTAGE_WEIGHT = 0.15  # of their loss, which must not take over the layers that the value shares
OWN_SHARE = 0.2  # of an output, which only its own choice gets when they are smoothed


class Support(nn.Module):
    """The atoms: values that lie evenly after asinh, so they are closest near zero."""

    grid: Tensor
    atoms: Tensor

    def __init__(self, count: int, curvature: float) -> None:
        super().__init__()
        self.blur = BLUR * 2 * curvature / max(count - 1, 1)
        self.edge, self.width = curvature, LARGEST_VALUE / math.sinh(curvature)
        self.register_buffer("grid", torch.linspace(-curvature, curvature, count), persistent=False)
        # Blurring multiplies the mean of sinh by this factor, which would compound like a larger discount.
        inflation = math.exp(self.blur**2 / 2)
        self.register_buffer("atoms", self.width * self.grid.sinh() / inflation, persistent=False)

    def label(self, value: Tensor) -> Tensor:
        """Chances [B, atoms] whose mean is `value` [B]."""
        position = (value / self.width).asinh().clamp(-self.edge, self.edge)
        return (-0.5 * ((self.grid - position[:, None]) / self.blur).square()).clamp(min=-30).softmax(dim=1)


class Situation(NamedTuple):
    """What a critic knows besides the action."""

    obs: Tensor  # normalised, or a memory's features
    time: Tensor  # [B, columns], of which there may be none

    def through(self, network: nn.Module, continuous: Tensor) -> Tensor:
        """The network takes the time as if it were more of the action."""
        columns = [part for part in (continuous, self.time) if part.shape[1]]
        if not columns:
            return network(self.obs)
        return network(self.obs, columns[0] if len(columns) == 1 else torch.cat(columns, dim=1))


class CriticOutput(NamedTuple):
    log_chances: Tensor  # [B, atoms]
    value: Tensor  # [B]: their mean
    advantages: Tensor  # [B, choices]: what each choice adds to it

    def q(self, chosen: Tensor) -> Tensor:
        """`chosen` [B, choices] weighs each choice's advantage, as a one-hot in each part does."""
        return self.value + (chosen * self.advantages).sum(dim=1) if chosen.shape[1] else self.value

    def loss(self, support: Support, chosen: Tensor, target: Tensor, weight: Tensor) -> Tensor:
        """The atoms and the advantage each learn what the other leaves of the target."""
        advantage = (chosen * self.advantages).sum(dim=1) if chosen.shape[1] else torch.zeros_like(target)
        loss = -(support.label(target - advantage.detach()) * self.log_chances).sum(dim=1)
        if chosen.shape[1]:
            # Relative to the batch's errors, so that it weighs the same as they shrink.
            squared = (target - self.value.detach() - advantage).square()
            loss = loss + ADVANTAGE_WEIGHT * squared / (squared.detach().mean() + 1e-8)
        return (weight * loss).mean()


class CategoricalCritic(nn.Module):
    """From an observation and an action's continuous part. Its head is dueling if there are choices."""

    kernel: Tensor | None

    def __init__(
        self, spec: Spec, config: AgentConfig, inputs: int, support: Support, smoothing: float | None
    ) -> None:
        """`inputs` counts the continuous dimensions and the time's columns."""
        super().__init__()
        self.spec, self.support, self.count = spec, support, len(support.atoms)
        outputs = self.count + spec.mask_size
        self.network = make_network(
            spec, config, outputs, action_size=inputs, choices_at=self.count, hidden=config.critic_hidden
        )
        if smoothing and spec.picks is not None:
            raise ConfigError("env.picks needs agent.choice_smoothing=0, since items have no neighbours.")
        kernel = None
        if smoothing and spec.choices:
            kernel = torch.block_diag(*(_smoothing_kernel(size, smoothing) for size in spec.choices))
        self.register_buffer("kernel", kernel, persistent=False)

    def forward(self, state: Situation, continuous: Tensor) -> CriticOutput:
        outputs = state.through(self.network, continuous)
        log_chances, advantages = outputs[:, : self.count].log_softmax(dim=1), outputs[:, self.count :]
        if self.kernel is not None:
            advantages = advantages @ self.kernel
        if advantages.shape[1]:
            advantages = ADVANTAGE_SCALE * heads.centered(self.spec, advantages)
        return CriticOutput(log_chances, (log_chances.exp() * self.support.atoms).sum(dim=1), advantages)


def _smoothing_kernel(size: int, width: float) -> Tensor:
    """Neighbouring choices, such as quantities, learn from each other. They can still take any values."""
    places = torch.linspace(0, 1, size)
    nearness = (-0.5 * ((places[:, None] - places) / width).square()).exp()
    return nearness / nearness.norm(dim=0) + OWN_SHARE * torch.eye(size)
