"""What the collector asks of a noise."""

from typing import Any

import numpy as np

from rltrain.base.spec import ACTION_KINDS, Array, Metrics, Progress, Spec
from rltrain.base.state import Stateful
from rltrain.buffers import Buffer
from rltrain.config.schema import Config, NoiseConfig
from rltrain.networks.policy import Policy

Extras = dict[str, Array]


class Noise(Stateful):
    """Exploration. This base adds none: it draws from the policy's own distribution, if there is one."""

    config_class: type[NoiseConfig] = NoiseConfig
    saved: tuple[str, ...] = ("rng",)
    actions: tuple[str, ...] = ACTION_KINDS
    marks_random = False  # whether it records `is_random`, at which n-step returns end

    def __init__(self, spec: Spec, config: Any, policy: Policy, rng: np.random.Generator) -> None:
        self.spec, self.config, self.rng = spec, config, rng

    @classmethod
    def check(cls, spec: Spec, config: Config) -> None:
        """Raises a `ConfigError` for an env or a setting that this noise cannot work with."""

    def act(self, policy: Policy, obs: Array, mask: Array | None) -> tuple[Array, Extras]:
        """An action for each stream, and columns to record beside it."""
        return policy.sample(obs, mask, self.rng), {}

    def on_reset(self, rows: Array) -> None:
        """These streams begin a new episode."""

    def on_cycle(self, policy: Policy, buffer: Buffer, progress: Progress) -> None:
        """Called before each cycle."""

    def metrics(self) -> Metrics:
        """Logged under noise/ at each epoch's end."""
        return {}
