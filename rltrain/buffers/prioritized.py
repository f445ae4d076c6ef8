"""Proportional prioritized replay (Schaul et al., 2015)."""

from typing import Literal

import numpy as np

from rltrain.base.spec import Array, Progress, Spec, Step, linear
from rltrain.base.state import State
from rltrain.buffers import sum_tree
from rltrain.buffers.replay import Replay, ReplayConfig
from rltrain.config.fields import Amount, Fraction, Resumable, Size
from rltrain.config.schema import AgentConfig, BufferConfig


class PrioritizedConfig(ReplayConfig):
    recency: Literal[0] = 0  # priorities take its place
    alpha: Fraction
    beta: Resumable[Fraction]
    beta_steps: Resumable[Size | None]
    epsilon: Amount


class PrioritizedReplay(Replay):
    config: PrioritizedConfig
    config_class = PrioritizedConfig

    def __init__(
        self, spec: Spec, config: PrioritizedConfig, agent: AgentConfig, rng: np.random.Generator
    ) -> None:
        super().__init__(spec, config, agent, rng)
        self.tree = sum_tree.empty(config.capacity)
        self.tree[0] = 1.0
        self.priorities = self.tree[len(self.tree) // 2 :]
        self.beta = config.beta

    @classmethod
    def bytes_needed(cls, spec: Spec, config: BufferConfig) -> int:
        return super().bytes_needed(spec, config) + 32 * (config.capacity or 0)

    def add(self, step: Step) -> None:
        first, written = self.first, self.ring.written
        super().add(step)
        self._assign(self.ring.slots(first, min(self.first, written)), 0.0)
        self._assign(self.ring.slots(max(self.first, written), self.ring.written), self.tree[0])

    def forget(self, count: int) -> None:
        first = self.first
        super().forget(count)
        self._assign(self.ring.slots(first, self.first), 0.0)

    def draw(self, batch_size: int) -> tuple[Array, Array]:
        slots, weight = np.empty(batch_size, np.int64), np.empty(batch_size, np.float32)
        sum_tree.draw(self.tree, self.rng.random(batch_size), self.beta, slots, weight)
        return slots, weight

    def update_priorities(self, index: Array, td_error: Array) -> None:
        sum_tree.reprioritize(self.tree, index, td_error, self.config.alpha, self.config.epsilon)

    def on_cycle(self, progress: Progress) -> None:
        self.beta = linear(self.config.beta, 1.0, progress.env_steps, self.config.beta_steps)

    def state_dict(self) -> State:
        # Priorities are computed in float32, so this loses nothing.
        priorities = self.priorities[: self.ring.written].astype(np.float32)
        return super().state_dict() | {"priorities": priorities, "largest": float(self.tree[0])}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.tree[:] = 0
        self.tree[0] = state["largest"]
        self.priorities[: len(state["priorities"])] = state["priorities"]
        sum_tree.rebuild(self.tree)

    def _assign(self, slots: Array, priority: float) -> None:
        self.priorities[slots] = priority
        sum_tree.refresh(self.tree, slots)
