"""What the loop and the agents ask of a buffer."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from rltrain.base.spec import Array, Batch, Progress, Rows, Spec, Step
from rltrain.base.state import Stateful
from rltrain.buffers.ring import Ring
from rltrain.config.schema import AgentConfig, BufferConfig, Config


class Buffer(Stateful):
    config_class: type[BufferConfig] = BufferConfig
    saved: tuple[str, ...] = ("rng",)
    on_policy = False  # holds only the last cycle

    def __init__(self, spec: Spec, config: Any, agent: AgentConfig | None, rng: np.random.Generator) -> None:
        self.spec, self.config, self.rng = spec, config, rng

    @classmethod
    def check(cls, spec: Spec, config: Config) -> None:
        """Raises a `ConfigError` for an env or a setting that this buffer cannot work with."""

    @classmethod
    def bytes_needed(cls, spec: Spec, config: BufferConfig) -> int:
        """When full, so that a buffer that cannot fit is refused at the start."""
        return 0

    def __len__(self) -> int:
        raise NotImplementedError

    def add(self, step: Step) -> None:
        raise NotImplementedError

    def sample(self, batch_size: int) -> Batch[Array]:
        raise NotImplementedError

    def samples(self, count: int, batch_size: int) -> Iterator[Batch[Array] | Rows]:
        """Each is drawn after the update on the one before, if that can change the draw."""
        return (self.sample(batch_size) for _ in range(count))

    def for_updates(self, count: int, batch_size: int) -> "Buffer | None":
        """What a cycle's updates draw from, or None if they cannot begin yet."""
        return self if len(self) else None

    def observations(self, count: int, rng: np.random.Generator) -> tuple[Array, Array | None]:
        """Some to try a policy on, with their masks."""
        batch = self.sample(count)
        return (batch.next_obs, batch.next_mask) if self.spec.masked else (batch.obs, None)

    def update_priorities(self, index: Array, td_error: Array) -> None:
        """Called after each update."""

    def on_cycle(self, progress: Progress) -> None:
        """Called before each cycle."""

    def set_n_step(self, steps: int) -> None:
        """From now on a transition sums this many rewards, which is at most `agent.n_step`."""

    def forget(self, count: int) -> None:
        """The run's first transitions are not drawn again."""

    def abandon(self, streams: Array) -> None:
        """These streams' episodes broke off: their next rows do not continue the last ones."""

    def rings(self) -> dict[str, Ring]:
        """Storage that is left out of `state_dict`, and that checkpoints write incrementally."""
        return {}
