"""Choosing the actions of training."""

import numpy as np

from rltrain.base.spec import Array, Spec
from rltrain.base.state import State, Stateful
from rltrain.config.schema import Config
from rltrain.networks.policy import MemoryState, Policy, random_actions
from rltrain.noise import Noise
from rltrain.noise.base import Extras


class Explorer(Stateful):
    """Acts for the streams of `spec`, which step together: at random at first, and then through the noise."""

    saved = ("rng", "ages")

    def __init__(
        self, config: Config, spec: Spec, noise: Noise, recall: MemoryState, rng: np.random.Generator
    ) -> None:
        self.spec, self.noise, self.rng = spec, noise, rng
        self.random_steps, self.recall = config.train.random_steps, recall
        self.ages = np.zeros(spec.streams, np.int64) if config.agent.needs_ages else None
        self.idle: Array = np.zeros((spec.streams, *spec.action_shape), spec.action_dtype)

    def act(
        self, policy: Policy, obs: Array, mask: Array | None, has_decisions: bool, env_steps: int
    ) -> tuple[Array, Extras]:
        recall = self.recall
        seen = recall.see(policy, obs) if recall.memory else obs
        extras: Extras = {}
        if not has_decisions:
            action = self.idle
        elif env_steps < self.random_steps:
            action = random_actions(self.spec, self.spec.streams, mask, self.rng)
            if self.noise.marks_random:
                extras = {"is_random": np.ones(self.spec.streams, bool)}
        else:
            action, extras = self.noise.act(policy, seen, mask)
            action = np.asarray(action, self.idle.dtype)
        if recall.memory:
            extras = extras | {"state": recall.state}
            recall.advance(seen, action)
        if self.ages is not None:
            extras = extras | {"age": self.ages}
            self.ages = self.ages + 1
        return action, extras

    def restart(self, rows: Array) -> None:
        """These streams begin an episode."""
        self.noise.on_reset(rows)
        if self.ages is not None:
            self.ages[rows] = 0
        self.recall.state[rows] = 0

    def state_dict(self) -> State:
        return super().state_dict() | {"memory": self.recall.state}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.recall.state[...] = state["memory"]
