"""Policies: from observations to actions, normaliser included."""

import copy
import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from rltrain.base.spec import Array, Spec
from rltrain.networks import heads
from rltrain.networks.flat import flatten
from rltrain.networks.memory import Memory
from rltrain.networks.normalizer import Normalizer

Forward = Callable[[Array], Array]
LOG_STD_MIN, LOG_STD_MAX = -20.0, 2.0
LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


class Policy(nn.Module):
    """Serves collection, evaluation, `load_policy` and export.

    The network's first `spec.action_size` outputs decide. Continuous dimensions take the tanh of theirs, and
    each discrete part its largest allowed one.

    With a `memory`, every method takes the features that `MemoryState.see` gives, in place of observations.
    """

    def __init__(self, spec: Spec, normalizer: Normalizer, network: nn.Module) -> None:
        super().__init__()
        self.spec, self.normalizer, self.network = spec, normalizer, network
        self.memory: Memory | None = None
        self.accelerator: Callable[[Policy, str], Forward] | None = None

    def forward(self, obs: Tensor, mask: Tensor | None = None) -> Tensor:
        """`act` in torch, for export."""
        spec, size = self.spec, self.spec.continuous_size
        outputs = self._decide(obs)[:, : spec.action_size]
        if spec.discrete:
            return heads.best(spec, outputs, mask)
        if not spec.parts:
            return self.squash(outputs)
        indices = heads.best(spec, outputs[:, size:], mask).reshape(-1, len(spec.parts))
        return torch.cat([self.squash(outputs[:, :size]), indices.float()], dim=1)

    def act(self, obs: Array, mask: Array | None = None) -> Array:
        """The deterministic action for each row."""
        spec, outputs = self.spec, self.outputs(obs)
        if spec.discrete:
            if mask is None and not spec.parts:  # a step of a fast env notices one more call
                return outputs[:, : spec.action_size].argmax(1)
            return heads.best_in_numpy(spec, outputs[:, : spec.action_size], mask)
        if not spec.parts:
            return self.squash(outputs[:, : spec.action_size])
        size = spec.continuous_size
        return mixed(spec, self.squash(outputs[:, :size]), outputs[:, size : spec.action_size], mask)

    def squash(self, outputs: Any) -> Any:
        """Into [-1, 1], for an array or a tensor."""
        return np.tanh(outputs) if isinstance(outputs, np.ndarray) else outputs.tanh()

    def sample(self, obs: Array, mask: Array | None, rng: np.random.Generator) -> Array:
        """Actions from the policy's own distribution, if it has one."""
        return self.act(obs, mask)

    def _decide(self, obs: Tensor) -> Tensor:
        return self.network(obs if self.memory else self.normalizer(obs))

    def remember(self, rows: Tensor) -> Tensor:
        """The memory's features, from a flat observation and a state in each row."""
        assert self.memory
        obs, state = rows[:, : self.spec.obs_size], rows[:, self.spec.obs_size :]
        return self.memory(self.normalizer(obs.reshape(-1, *self.spec.obs_shape)), state)

    @cached_property
    def outputs(self) -> Forward:
        """The network's, for each row."""
        return self._on_arrays("_decide")

    @cached_property
    def features(self) -> Forward:
        """`remember`, on arrays."""
        return self._on_arrays("remember")

    def _on_arrays(self, method: str) -> Forward:
        return (
            self.accelerator(self, method)
            if self.accelerator
            else partial(self.outputs_in_torch, method=method)
        )

    def outputs_in_torch(self, obs: Array, method: str = "_decide") -> Array:
        with torch.no_grad():
            return (
                getattr(self, method)(torch.as_tensor(obs, device=self.normalizer.mean.device)).cpu().numpy()
            )

    @cached_property
    def tensors(self) -> list[Tensor]:
        """The weights and the normaliser, sharing their memory."""
        weights = [flatten(self)] if any(True for _ in self.parameters()) else []
        return weights + list(self.buffers())

    def clone(self) -> Self:
        for cached in ("outputs", "features", "tensors"):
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


class MemoryState:
    """The state of a policy's memory, for some rows. It passes everything by for a policy without one."""

    def __init__(self, policy: Policy, rows: int) -> None:
        self.memory = policy.memory
        self.state = np.zeros((rows, self.memory.state_size if self.memory else 0), np.float32)

    def see(self, policy: Policy, obs: Array) -> Array:
        """What `policy` acts on. The state stays as it is until `advance`."""
        if not self.memory:
            return obs
        return policy.features(np.concatenate([obs.reshape(len(obs), -1), self.state], axis=1))

    def advance(self, seen: Array, action: Array, present: Array | None = None) -> None:
        """Rows that are not `present` start anew."""
        if self.memory:
            self.state = self.memory.state_after_in_numpy(seen, action)
            if present is not None:
                self.state[~present] = 0

    def correct(self, action: Array) -> None:
        """The env took this action, and not the one that `advance` was given."""
        if self.memory:
            self.state[:, self.memory.size : -1] = action.reshape(len(self.state), -1)


class SquashedGaussianPolicy(Policy):
    """The network gives means, any logits, then log deviations; a sample passes through tanh."""

    def sample(self, obs: Array, mask: Array | None, rng: np.random.Generator) -> Array:
        spec, outputs, size = self.spec, self.outputs(obs), self.spec.continuous_size
        std = np.exp(np.minimum(outputs[:, spec.action_size :], LOG_STD_MAX))
        numbers = np.tanh(outputs[:, :size] + std * rng.standard_normal(std.shape, np.float32))
        if not spec.parts:
            return numbers
        return mixed(spec, numbers, perturbed(outputs[:, size : spec.action_size], rng), mask)


class CategoricalPolicy(Policy):
    """The network gives logits."""

    def sample(self, obs: Array, mask: Array | None, rng: np.random.Generator) -> Array:
        return heads.best_in_numpy(self.spec, perturbed(self.outputs(obs), rng), mask)


class GaussianPolicy(Policy):
    """The network gives means and any logits; deviations are parameters. The env gets a sample clipped."""

    def __init__(self, spec: Spec, normalizer: Normalizer, network: nn.Module, log_std: float) -> None:
        super().__init__(spec, normalizer, network)
        self.log_std = nn.Parameter(torch.full((spec.continuous_size,), log_std))

    def squash(self, outputs: Any) -> Any:
        return outputs.clip(-1, 1)

    def sample(self, obs: Array, mask: Array | None, rng: np.random.Generator) -> Array:
        outputs, std = self.outputs(obs), np.exp(self.log_std.numpy(force=True))
        mean = outputs[:, : len(std)]
        numbers = mean + std * rng.standard_normal(mean.shape, np.float32)
        if not self.spec.parts:
            return numbers
        return mixed(self.spec, numbers, perturbed(outputs[:, len(std) :], rng), mask)


def perturbed(logits: Array, rng: np.random.Generator) -> Array:
    """The largest of these is a sample of the softmax."""
    return logits + rng.gumbel(size=logits.shape)


def mixed(spec: Spec, numbers: Array, scores: Array, mask: Array | None) -> Array:
    """Actions of these continuous dimensions, and of each part's best allowed choice."""
    return np.column_stack([numbers, heads.best_in_numpy(spec, scores, mask)]).astype(np.float32)


def random_actions(spec: Spec, rows: int, mask: Array | None, rng: np.random.Generator) -> Array:
    """Uniform over the allowed actions."""
    if spec.discrete and not spec.parts and mask is None:
        if rows == 1:  # the same draw, in a fifth of the time
            return np.array([rng.integers(spec.action_size)])
        return rng.integers(spec.action_size, size=rows)
    if spec.discrete:
        return heads.best_in_numpy(spec, rng.random((rows, spec.mask_size)), mask)
    numbers = 2 * rng.random((rows, spec.continuous_size), np.float32) - 1
    return mixed(spec, numbers, rng.random((rows, spec.mask_size)), mask) if spec.parts else numbers
