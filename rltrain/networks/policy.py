"""Policies: from observations to actions, normaliser included."""

import copy
import math
from collections.abc import Callable
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from rltrain.base.spec import Array, Spec
from rltrain.networks.flat import flatten
from rltrain.networks.normalizer import Normalizer

Forward = Callable[[Array], Array]
LOG_STD_MIN, LOG_STD_MAX = -20.0, 2.0
LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


class Policy(nn.Module):
    """Serves collection, evaluation, `load_policy` and export.

    The network's first `spec.action_size` outputs decide: a discrete policy takes the largest allowed
    one, and a continuous policy their tanh.
    """

    def __init__(self, spec: Spec, normalizer: Normalizer, network: nn.Module) -> None:
        super().__init__()
        self.spec, self.normalizer, self.network = spec, normalizer, network
        self.accelerator: Callable[[Policy], Forward] | None = None

    def forward(self, obs: Tensor, mask: Tensor | None = None) -> Tensor:
        """`act` in torch, for export."""
        outputs = self.network(self.normalizer(obs))[:, : self.spec.action_size]
        if not self.spec.discrete:
            return outputs.tanh()
        return (outputs if mask is None else outputs.masked_fill(~mask, -math.inf)).argmax(dim=1)

    def act(self, obs: Array, mask: Array | None = None) -> Array:
        """The deterministic action for each row."""
        outputs = self.outputs(obs)[:, : self.spec.action_size]
        return best_allowed(outputs, mask) if self.spec.discrete else np.tanh(outputs)

    def sample(self, obs: Array, mask: Array | None, rng: np.random.Generator) -> Array:
        """Actions from the policy's own distribution, if it has one."""
        return self.act(obs, mask)

    @cached_property
    def outputs(self) -> Forward:
        return self.accelerator(self) if self.accelerator else self.outputs_in_torch

    def outputs_in_torch(self, obs: Array) -> Array:
        with torch.no_grad():
            tensor = torch.as_tensor(obs, device=self.normalizer.mean.device)
            return self.network(self.normalizer(tensor)).cpu().numpy()

    @cached_property
    def tensors(self) -> list[Tensor]:
        """The weights and the normaliser, sharing their memory."""
        weights = [flatten(self)] if any(True for _ in self.parameters()) else []
        return weights + list(self.buffers())

    def clone(self) -> Self:
        for cached in ("outputs", "tensors"):
            vars(self).pop(cached, None)
        clone = copy.deepcopy(self).requires_grad_(False)
        clone.copy_from(self)
        return clone

    def copy_from(self, source: "Policy") -> None:
        for mine, theirs in zip(self.tensors, source.tensors, strict=True):
            mine.copy_(theirs)

    def move_towards(self, source: "Policy", share: float) -> None:
        """Average the weights; the normaliser is taken as it is."""
        weights = self.tensors[0].lerp(source.tensors[0], share)
        self.copy_from(source)
        self.tensors[0].copy_(weights)


class SquashedGaussianPolicy(Policy):
    """The network gives means, then log deviations; a sample passes through tanh."""

    def sample(self, obs: Array, mask: Array | None, rng: np.random.Generator) -> Array:
        outputs, size = self.outputs(obs), self.spec.action_size
        std = np.exp(np.minimum(outputs[:, size:], LOG_STD_MAX))
        return np.tanh(outputs[:, :size] + std * rng.standard_normal(std.shape, np.float32))


class CategoricalPolicy(Policy):
    """The network gives logits."""

    def sample(self, obs: Array, mask: Array | None, rng: np.random.Generator) -> Array:
        logits = self.outputs(obs)
        return best_allowed(logits + rng.gumbel(size=logits.shape), mask)


class GaussianPolicy(Policy):
    """The network gives means, and the deviations are parameters. The env gets the action clipped."""

    def __init__(self, spec: Spec, normalizer: Normalizer, network: nn.Module, log_std: float) -> None:
        super().__init__(spec, normalizer, network)
        self.log_std = nn.Parameter(torch.full((spec.action_size,), log_std))

    def forward(self, obs: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.network(self.normalizer(obs)).clamp(-1, 1)

    def act(self, obs: Array, mask: Array | None = None) -> Array:
        return self.outputs(obs).clip(-1, 1)

    def sample(self, obs: Array, mask: Array | None, rng: np.random.Generator) -> Array:
        mean = self.outputs(obs)
        return mean + np.exp(self.log_std.numpy(force=True)) * rng.standard_normal(mean.shape, np.float32)


def best_allowed(scores: Array, mask: Array | None) -> Array:
    return (scores if mask is None else np.where(mask, scores, -np.inf)).argmax(axis=1)


def random_actions(spec: Spec, rows: int, mask: Array | None, rng: np.random.Generator) -> Array:
    """Uniform over the allowed actions."""
    if not spec.discrete:
        return 2 * rng.random((rows, spec.action_size), np.float32) - 1
    if mask is None:
        return rng.integers(spec.action_size, size=rows)
    return best_allowed(rng.random(mask.shape), mask)
