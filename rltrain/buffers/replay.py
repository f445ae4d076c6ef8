"""Uniform replay."""

import numpy as np

from rltrain.base.spec import Array, Batch, Spec, Step
from rltrain.buffers.base import Buffer
from rltrain.buffers.frames import SPARE, Frames
from rltrain.buffers.n_step import NStep
from rltrain.buffers.ring import Layout, Ring, row_bytes
from rltrain.config.fields import Size
from rltrain.config.schema import AgentConfig, BufferConfig


class ReplayConfig(BufferConfig):
    capacity: Size


class Replay(Buffer):
    """Holds the transitions numbered `first` up to `ring.written`."""

    config_class: type[ReplayConfig] = ReplayConfig
    saved: tuple[str, ...] = (*Buffer.saved, "first", "n_step", "frames")

    def __init__(
        self, spec: Spec, config: ReplayConfig, agent: AgentConfig, rng: np.random.Generator
    ) -> None:
        super().__init__(spec, config, agent, rng)
        self.ring = Ring(config.capacity, _layout(spec))
        self.first = 0
        self.n_step = NStep(spec.streams, agent.n_step, agent.gamma)
        self.frames = Frames(spec, config.capacity, agent.n_step) if _shares_frames(spec) else None

    @classmethod
    def bytes_needed(cls, spec: Spec, config: BufferConfig) -> int:
        frame = SPARE * spec.obs_size / spec.frame_stack if _shares_frames(spec) else 0
        return int((config.capacity or 0) * (row_bytes(_layout(spec)) + frame))

    def __len__(self) -> int:
        return self.ring.written - self.first

    def add(self, step: Step) -> None:
        self.ring.append(self.n_step.fold(self.frames.store(step) if self.frames else step))
        self.first = max(self.first, self.ring.oldest)
        # Short episodes use up the frames before the transitions.
        obs = self.ring.columns["obs"]
        while self.frames and len(self) and self.frames.at_risk(obs[self.first % len(obs)]):
            self.first += 1

    def sample(self, batch_size: int) -> Batch[Array]:
        return self.batch(*self.draw(batch_size))

    def draw(self, batch_size: int) -> tuple[Array, Array]:
        """Slots and their importance weights."""
        return self._slots(self.rng.random(batch_size)), np.ones(batch_size, np.float32)

    def batch(self, slots: Array, weight: Array | None = None) -> Batch[Array]:
        rows = {name: column[slots] for name, column in self.ring.columns.items() if name != "exploratory"}
        for name in ("obs", "next_obs") if self.frames else ():
            rows[name] = self._observations(rows[name])
        return Batch(
            **rows, weight=np.ones(len(slots), np.float32) if weight is None else weight, index=slots
        )

    def observations(self, count: int, rng: np.random.Generator) -> tuple[Array, Array | None]:
        """With their masks. The caller's generator draws them, so the batches stay the same."""
        columns, slots = self.ring.columns, self._slots(rng.random(count))
        if self.spec.masked:  # only next observations have their masks stored
            return self._observations(columns["next_obs"][slots]), columns["next_mask"][slots]
        return self._observations(columns["obs"][slots]), None

    def abandon(self, streams: Array) -> None:
        self.n_step.abandon(streams)

    def rings(self) -> dict[str, Ring]:
        return {"transitions": self.ring} | ({"frames": self.frames.ring} if self.frames else {})

    def _slots(self, uniforms: Array) -> Array:
        return (self.first + (uniforms * len(self)).astype(np.int64)) % self.ring.capacity

    def _observations(self, stored: Array) -> Array:
        return self.frames.stacks(stored) if self.frames else stored


def _shares_frames(spec: Spec) -> bool:
    # A member may wait for any length of time, and outlast its frames.
    return spec.only_pixels and not spec.turn_based


def _layout(spec: Spec) -> Layout:
    obs = ((spec.frame_stack,), np.int64) if _shares_frames(spec) else (spec.obs_shape, spec.obs_dtype)
    layout: Layout = {
        "obs": obs,
        "action": ((), np.int64) if spec.discrete else ((spec.action_size,), np.float32),
        "reward": ((), np.float32),
        "next_obs": obs,
        "discount": ((), np.float32),
        "exploratory": ((), np.bool_),
    }
    if spec.masked:
        layout["next_mask"] = ((spec.action_size,), np.bool_)
    return layout
