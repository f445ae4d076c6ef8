"""Agents that don't learn, to compare against."""

import numpy as np
from torch import nn

from rltrain.agents.base import Agent
from rltrain.base.errors import ConfigError
from rltrain.base.spec import Array, Metrics, Spec
from rltrain.config.abilities import ABILITIES
from rltrain.config.schema import Config
from rltrain.networks.policy import Policy, random_actions


class Baseline(Agent):
    learns = False

    @classmethod
    def check(cls, spec: Spec, config: Config) -> None:
        if config.noise.name != "none" or config.eval.average_steps:
            raise ConfigError(
                f"agent={config.agent.name} has no weights to explore with or to average. "
                "Use noise=none eval.average_steps=null."
            )

    def learn(self, buffer: object, train_steps: int) -> Metrics:
        return {}


class RandomPolicy(Policy):
    rng: np.random.Generator

    def act(self, obs: Array, mask: Array | None = None) -> Array:
        return self.sample(obs, mask, self.rng)

    def sample(self, obs: Array, mask: Array | None, rng: np.random.Generator) -> Array:
        return random_actions(self.spec, len(obs), mask, rng)


class Random(Baseline):
    """Uniform over the allowed actions. Its config has evaluation draw them from each episode's seed."""

    actions, features = ABILITIES["random"]

    def policy(self) -> Policy:
        policy = RandomPolicy(self.spec, self.normalizer, nn.Identity())
        policy.rng = np.random.default_rng(0)
        return policy


class RulePolicy(Policy):
    def act(self, obs: Array, mask: Array | None = None) -> Array:
        from rltrain.agents.dispatch import dispatch

        return dispatch(obs, self.spec.action_size // 2 - 1, self.spec.members)


class Rule(Baseline):
    """The elevator's bidding dispatcher."""

    actions, features = ABILITIES["rule"]

    @classmethod
    def check(cls, spec: Spec, config: Config) -> None:
        from rltrain.envs.elevator.layout import row_size

        if spec.obs_shape != (row_size(spec.action_size // 2 - 1, spec.members),):
            raise ConfigError(
                "agent=rule dispatches only env=elevator, without wrappers or frame stacking. "
                "For a baseline on any env, use agent=random."
            )
        super().check(spec, config)

    def policy(self) -> Policy:
        return RulePolicy(self.spec, self.normalizer, nn.Identity())
