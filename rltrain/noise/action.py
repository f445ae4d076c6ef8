"""Noise added to continuous actions: white, Ornstein-Uhlenbeck and pink."""

import numpy as np

from rltrain.base.spec import Array, Metrics, Progress, Spec, linear
from rltrain.buffers import Buffer
from rltrain.config.fields import Amount, Count, Fraction, Resumable
from rltrain.config.schema import NoiseConfig
from rltrain.networks.policy import Policy
from rltrain.noise.base import Extras, Noise


class ActionNoiseConfig(NoiseConfig):
    sigma: Resumable[Amount]


class ActionNoise(Noise):
    """Adds `sigma` times a process of unit variance."""

    config_class: type[ActionNoiseConfig] = ActionNoiseConfig
    actions = ("continuous",)

    def __init__(
        self, spec: Spec, config: ActionNoiseConfig, policy: Policy, rng: np.random.Generator
    ) -> None:
        super().__init__(spec, config, policy, rng)
        self.shape = (spec.streams, spec.action_size)

    def act(self, policy: Policy, obs: Array, mask: Array | None) -> tuple[Array, Extras]:
        noise, extras = self.draw()
        return np.minimum(np.maximum(policy.act(obs) + self.config.sigma * noise, -1), 1), extras

    def draw(self) -> tuple[Array, Extras]:
        raise NotImplementedError

    def metrics(self) -> Metrics:
        return {"sigma": self.config.sigma}


class GaussianConfig(ActionNoiseConfig):
    epsilon_start: Resumable[Fraction]
    epsilon_end: Resumable[Fraction]
    epsilon_steps: Resumable[Count]


class GaussianNoise(ActionNoise):
    """Independent at each step. With probability 1 - epsilon a step gets none, and is not exploratory."""

    config: GaussianConfig
    config_class = GaussianConfig
    epsilon = 1.0
    saved = (*Noise.saved, "epsilon")

    def draw(self) -> tuple[Array, Extras]:
        noise = self.rng.standard_normal(self.shape, np.float32)
        if self.epsilon == 1:
            return noise, {}
        exploratory = self.rng.random(len(noise)) < self.epsilon
        return noise * exploratory[:, None], {"exploratory": exploratory}

    def on_cycle(self, policy: Policy, buffer: Buffer, progress: Progress) -> None:
        config = self.config
        self.epsilon = linear(
            config.epsilon_start, config.epsilon_end, progress.env_steps, config.epsilon_steps
        )

    def metrics(self) -> Metrics:
        return super().metrics() | {"epsilon": self.epsilon}


class OUConfig(ActionNoiseConfig):
    theta: Resumable[Fraction]


class OUNoise(ActionNoise):
    """Each step forgets the share `theta` of the last. Scaled so that `sigma` is its steady deviation."""

    config_class = OUConfig
    saved = (*Noise.saved, "value")

    def __init__(self, spec: Spec, config: OUConfig, policy: Policy, rng: np.random.Generator) -> None:
        super().__init__(spec, config, policy, rng)
        self.value = np.zeros(self.shape, np.float32)

    def draw(self) -> tuple[Array, Extras]:
        kept = 1 - self.config.theta
        self.value = kept * self.value + (1 - kept**2) ** 0.5 * self.rng.standard_normal(
            self.shape, np.float32
        )
        return self.value, {}

    def on_reset(self, rows: Array) -> None:
        self.value[rows] = 0


class PinkNoise(ActionNoise):
    """Power falls as 1 / frequency (Eberhard et al., 2023). A new sequence begins with each episode."""

    saved = (*Noise.saved, "sequences", "positions")
    LENGTH = 1024

    def __init__(
        self, spec: Spec, config: ActionNoiseConfig, policy: Policy, rng: np.random.Generator
    ) -> None:
        super().__init__(spec, config, policy, rng)
        self.rows = np.arange(spec.streams)
        self.sequences = np.zeros((spec.streams, self.LENGTH, spec.action_size), np.float32)
        self.positions = np.zeros(spec.streams, np.int64)
        gain = np.maximum(np.abs(np.fft.fftfreq(self.LENGTH)), 1 / self.LENGTH) ** -0.5
        self.gain = (gain / np.sqrt(np.mean(gain**2)))[: self.LENGTH // 2 + 1, None]
        self.on_reset(self.rows)

    def draw(self) -> tuple[Array, Extras]:
        noise = self.sequences[self.rows, self.positions]
        self.positions += 1
        if self.LENGTH in self.positions.tolist():
            self.on_reset(self.rows[self.positions == self.LENGTH])
        return noise, {}

    def on_reset(self, rows: Array) -> None:
        white = self.rng.standard_normal((len(rows), *self.sequences.shape[1:]))
        self.sequences[rows] = np.fft.irfft(np.fft.rfft(white, axis=1) * self.gain, axis=1)
        self.positions[rows] = 0
