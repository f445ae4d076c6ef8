"""Epsilon-greedy exploration."""

import numpy as np

from rltrain.base.spec import Array, Metrics, Progress, linear
from rltrain.buffers import Buffer
from rltrain.config.fields import Count, Fraction, Resumable
from rltrain.config.schema import NoiseConfig
from rltrain.networks.policy import Policy, random_actions
from rltrain.noise.base import Extras, Noise


class EpsilonConfig(NoiseConfig):
    epsilon_start: Resumable[Fraction]
    epsilon_end: Resumable[Fraction]
    epsilon_steps: Resumable[Count]
    epsilon_episodes: Resumable[Count | None]
    epsilon_extra: Resumable[Fraction]


class EpsilonGreedy(Noise):
    config: EpsilonConfig
    config_class = EpsilonConfig
    actions = ("discrete",)
    epsilon = 1.0
    saved = (*Noise.saved, "epsilon")

    def act(self, policy: Policy, obs: Array, mask: Array | None) -> tuple[Array, Extras]:
        action, draws = policy.act(obs, mask), self.rng.random(len(obs))
        if min(draws.tolist()) < self.epsilon:
            action = np.where(
                draws < self.epsilon, random_actions(self.spec, len(obs), mask, self.rng), action
            )
        return action, {}

    def on_cycle(self, policy: Policy, buffer: Buffer, progress: Progress) -> None:
        config = self.config
        if config.epsilon_episodes is None:
            elapsed, duration = progress.env_steps, config.epsilon_steps
        else:
            elapsed, duration = progress.episodes, config.epsilon_episodes
        scheduled = linear(config.epsilon_start, config.epsilon_end, elapsed, duration)
        self.epsilon = scheduled + (1 - scheduled) * config.epsilon_extra

    def metrics(self) -> Metrics:
        return {"epsilon": self.epsilon}
