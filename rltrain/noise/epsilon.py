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
    """Each part of an action is random with the chance epsilon, apart from the others."""

    config: EpsilonConfig
    config_class = EpsilonConfig
    actions = ("discrete", "many-part")
    epsilon = 1.0
    saved = (*Noise.saved, "epsilon")

    def act(self, policy: Policy, obs: Array, mask: Array | None) -> tuple[Array, Extras]:
        action = policy.act(obs, mask)
        if action.size == 1:  # the same draws, without the arrays
            is_random = self.rng.random() < self.epsilon
            return random_actions(self.spec, 1, mask, self.rng) if is_random else action, {}
        draws = self.rng.random(action.shape)
        if draws.min() < self.epsilon:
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
