"""Penalties that dwarf the other rewards. They get a network of their own, so that they blur nothing else."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from rltrain.agents.returns import running_sums
from rltrain.base.spec import Array, Spec, Step
from rltrain.base.state import Stateful
from rltrain.config.schema import AgentConfig
from rltrain.networks import heads, make_network
from rltrain.networks.categorical import LARGEST_VALUE, Situation
from rltrain.networks.flat import frozen_copy

SAMPLED_REWARDS = 5000
RUNAWAY = 10  # times the size of an episode's first rewards, in a plant that runs away
ORDINARY = 5  # times the return of typical rewards. What lies beyond is the tail's
BLURRING = 50  # times the largest ordinary return that was met: such a loss is the tail's in any case
FIRST_LOGIT = -7.0
LEAST_SHARE = 1e-4  # below it a share counts as none, or its noise would drown the other rewards
LEAST_CHOICE_SHARE = 1e-5  # a safe choice gets there, but no gradual action does
PRIOR = 0.5  # in transitions: how much evidence it takes to move a weight


class TypicalReward(Stateful):
    """The median size of the first rewards, or the highest reward if that is larger."""

    saved = ("first", "starts", "lowest", "highest", "least_return", "sums", "met")

    def __init__(self, streams: int = 1) -> None:
        self.first, self.starts = np.zeros(0), np.zeros(0)  # those of them that came early in an episode
        self.lowest, self.highest = np.inf, -np.inf
        self.least_return = 0.0  # that is known to be ordinary, from hindsight or from another run
        self.sums, self.met = np.zeros(streams), 0.0  # discounted, without the penalties; and the largest

    def add(self, rewards: Array, is_start: Array) -> None:
        if len(self.first) < SAMPLED_REWARDS:
            self.first = np.append(self.first, rewards)[:SAMPLED_REWARDS]
            self.starts = np.append(self.starts, rewards[is_start])
        self.widen(rewards)

    def widen(self, rewards: Array) -> None:
        self.lowest = float(rewards.min(initial=self.lowest))
        self.highest = float(rewards.max(initial=self.highest))

    def add_returns(self, sums: Array, step: Step, gamma: float, size: float) -> None:
        """As `RewardScale.add`, with each penalty cut down to an ordinary one."""
        rewards = np.maximum(step.reward, -ORDINARY * size)
        self.met = float(np.abs(running_sums(sums, rewards, step.terminated, gamma)).max(initial=self.met))

    def size(self, offset: float, runs_away: bool) -> float:
        """Infinite while no penalty stands out."""
        sizes = np.abs(self.first - offset)
        if not sizes.any():
            return np.inf
        median = float(np.median(sizes))
        if runs_away and (at_start := np.abs(self.starts - offset)).any():
            median = min(median, RUNAWAY * float(at_start.mean()))
        typical = max(median, self.highest - offset) or float(np.median(sizes[sizes > 0]))
        return typical if offset - self.lowest > ORDINARY * typical else np.inf

    def largest_return(self, size: float, horizon: float, margin: float = 1) -> float:
        """That is ordinary: `margin` times those met, or what rewards of this `size` could add up to."""
        if size == np.inf:
            return np.inf
        return max(min(ORDINARY * size * horizon, margin * self.met or np.inf), self.least_return)


class Tail(nn.Module):
    """What a return loses below the critics' lowest atom, as a share of the `worst` that it can lose there.

    The critics learn a target as far as their atoms reach, and this learns the rest, so the sum of the two
    has the true mean. A share is learned as a logit, which stays exact however small it is.
    """

    worst: Tensor  # in the critics' unit; 0 while the atoms reach every return
    evidence: Tensor  # the transitions that it learns from

    def __init__(self, spec: Spec, config: AgentConfig, hidden: list[int], inputs: int) -> None:
        super().__init__()
        self.spec = spec
        self.least_share = LEAST_CHOICE_SHARE if spec.discrete else LEAST_SHARE
        plain = config.model_copy(update={"layer_norm": False})
        self.network = make_network(
            spec, plain, 1 + spec.mask_size, action_size=inputs, choices_at=1, hidden=hidden
        )
        self.target, self.untrained = frozen_copy(self.network), frozen_copy(self.network)
        self.register_buffer("worst", torch.zeros(()))
        self.register_buffer("evidence", torch.ones(()))

    def cost(self, network: nn.Module, state: Situation, continuous: Tensor, chosen: Tensor) -> Tensor:
        """[B]: what to take from the critics' value."""
        return self._cost(_logit(state.through(network, continuous), chosen))

    def cost_of_each(self, state: Situation, continuous: Tensor, chosen: Tensor) -> Tensor:
        """[B, choices]: with that choice in its part, and the other parts as `chosen`."""
        outputs = state.through(self.target, continuous)
        change = outputs[:, 1:] - heads.sums(self.spec, chosen * outputs[:, 1:])
        return self._cost(_logit(outputs, chosen)[:, None] + change)

    def loss(
        self, state: Situation, continuous: Tensor, chosen: Tensor, target: Tensor, weight: Tensor
    ) -> Tensor:
        share = ((-LARGEST_VALUE - target) / self.worst).clamp(0, 1)
        logit = _logit(state.through(self.network, continuous), chosen)
        # A free network would learn the few penalties by heart, and gamble wherever it had met none.
        pairs = zip(self.network.parameters(), self.untrained.parameters(), strict=True)
        moved = sum((now - first).square().sum() for now, first in pairs if now.ndim > 1)
        # The more of the targets is luck, the less they prove. This is 1 for coin flips.
        expected = logit.detach().sigmoid()
        luck = (share - expected).square().sum() / ((expected * (1 - expected)).sum() + LEAST_SHARE)
        return (weight * (softplus(logit) - share * logit)).mean() + PRIOR * luck * moved / self.evidence

    def _cost(self, logit: Tensor) -> Tensor:
        return self.worst * (logit.sigmoid() - self.least_share).clamp(min=0)


def _logit(outputs: Tensor, chosen: Tensor) -> Tensor:
    logit = FIRST_LOGIT + outputs[:, 0]
    return logit + (chosen * outputs[:, 1:]).sum(dim=1) if chosen.shape[1] else logit
