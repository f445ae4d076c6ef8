"""Adaptive parameter-space noise (Plappert et al., 2017)."""

from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field, FiniteFloat
from torch import nn

from rltrain.base.errors import ConfigError
from rltrain.base.notices import notify
from rltrain.base.spec import Array, Metrics, Progress, Spec
from rltrain.buffers import Buffer
from rltrain.config.fields import Amount, Fraction, Positive, Resumable, Size, at_most, must_be
from rltrain.config.schema import Config, NoiseConfig
from rltrain.networks.policy import Policy
from rltrain.noise.base import Extras, Noise

LARGEST_SIGMA = 1e3  # a delta that cannot be reached would take sigma to infinity


class ParameterNoiseConfig(NoiseConfig):
    sigma: Positive  # only the start, so a resume would ignore a new one
    sigma_factor: Resumable[Annotated[FiniteFloat, Field(ge=1), must_be("a number, 1 or more")]]
    delta: Resumable[Amount]
    delta_decay: Resumable[Fraction]
    delta_min: Resumable[Amount]
    perturb: Literal["cycle", "episode"]
    batch_size: Annotated[Size, at_most(1e6)]


class ParameterNoise(Noise):
    """Acts with a copy of the policy whose weights carry N(0, sigma²).

    Sigma adapts so that the copy's actions stay `delta` away from the policy's: in RMS difference, or for
    discrete actions in the share that differ.
    """

    config: ParameterNoiseConfig
    config_class = ParameterNoiseConfig
    actions = ("continuous", "discrete", "many-part")
    saved = (*Noise.saved, "sigma", "delta", "distance", "copies", "stale")

    def __init__(
        self, spec: Spec, config: ParameterNoiseConfig, policy: Policy, rng: np.random.Generator
    ) -> None:
        super().__init__(spec, config, policy, rng)
        self.sigma, self.delta, self.distance = config.sigma, config.delta, 0.0
        self.probe = policy.clone()  # perturbed each cycle
        # Streams end their episodes at different times, so then each needs a copy of its own.
        self.copies = [policy.clone() for _ in range(spec.streams if config.perturb == "episode" else 0)]
        self.stale = np.ones(spec.streams, bool)
        self.noisy = np.concatenate(
            [
                np.full(param.numel(), not isinstance(module, nn.LayerNorm), np.float32)
                for module in policy.modules()
                for param in module.parameters(recurse=False)
            ]
        )

    @classmethod
    def check(cls, spec: Spec, config: Config) -> None:
        noise: Any = config.noise
        final = min(noise.delta, noise.delta_min) if noise.delta_decay < 1 else noise.delta
        if final >= (most := 1 if spec.discrete else 2):
            raise ConfigError(
                f"These actions cannot differ by noise.delta={noise.delta:g}, so they would stay random. "
                f"Set it below {most}."
            )

    def act(self, policy: Policy, obs: Array, mask: Array | None) -> tuple[Array, Extras]:
        if not self.copies:
            return self.probe.act(obs, mask), {}
        actions = []
        for row, noisy in enumerate(self.copies):
            if self.stale[row]:
                self.perturb(noisy, policy)
                self.stale[row] = False
            actions.append(noisy.act(obs[row : row + 1], None if mask is None else mask[row : row + 1]))
        return np.concatenate(actions), {}

    def on_reset(self, rows: Array) -> None:
        self.stale[rows] = True

    def on_cycle(self, policy: Policy, buffer: Buffer, progress: Progress) -> None:
        config = self.config
        decayed = config.delta * config.delta_decay**progress.learning_epochs
        self.delta = max(decayed, min(config.delta_min, config.delta))
        self.perturb(self.probe, policy)
        if len(buffer):
            obs, mask = buffer.observations(config.batch_size, self.rng)
            clean, noisy = policy.act(obs, mask), self.probe.act(obs, mask)
            self.adapt(
                np.mean(clean != noisy) if self.spec.discrete else np.sqrt(np.mean((clean - noisy) ** 2))
            )

    def adapt(self, distance: float) -> None:
        self.distance = float(distance)
        factor = self.config.sigma_factor
        self.sigma = self.sigma / factor if distance > self.delta else min(self.sigma * factor, LARGEST_SIGMA)
        if self.sigma == LARGEST_SIGMA:
            notify(
                "No noise on the weights changes the actions by noise.delta, so they are random. Lower it."
            )

    def perturb(self, noisy: Policy, policy: Policy) -> None:
        noisy.copy_from(policy)
        weights = noisy.tensors[0]
        noise = self.rng.standard_normal(len(weights), np.float32) * self.noisy
        weights.add_(torch.from_numpy(noise).to(weights.device), alpha=self.sigma)

    def metrics(self) -> Metrics:
        return {"sigma": self.sigma, "delta": self.delta, "distance": self.distance}
