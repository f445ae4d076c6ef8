"""Uniform replay."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import model_serializer

from rltrain.base.notices import notify
from rltrain.base.spec import Array, Batch, Rows, Spec, Step
from rltrain.buffers.base import Buffer
from rltrain.buffers.frames import SPARE, Frames
from rltrain.buffers.n_step import NStep
from rltrain.buffers.packing import Packing
from rltrain.buffers.ring import Columns, Layout, Ring, row_bytes
from rltrain.config.fields import Amount, Resumable, Size, at_most
from rltrain.config.schema import AgentConfig, BufferConfig

REWARDS_TO_CHECK, SMALL_REWARD = 500, 1e-3
BELOW_ONE = math.nextafter(1, 0)


class ReplayConfig(BufferConfig):
    capacity: Size
    recency: Resumable[Annotated[Amount, at_most(100)] | None] = 0
    float_images: bool = False  # set by the migration of a run that did not pack images beside a vector

    @property
    def packs_images(self) -> bool:
        return not self.float_images

    @model_serializer(mode="wrap")
    def _without_idle_key(self, serialize: Any) -> Any:
        return {key: value for key, value in serialize(self).items() if key != "float_images" or value}


class Replay(Buffer):
    """Holds the transitions numbered `first` up to `ring.written`."""

    config_class: type[ReplayConfig] = ReplayConfig
    saved: tuple[str, ...] = (*Buffer.saved, "first", "n_step", "frames")
    in_order = False  # its transitions are already a random draw, so each should be given once

    def __init__(
        self, spec: Spec, config: ReplayConfig, agent: AgentConfig, rng: np.random.Generator
    ) -> None:
        super().__init__(spec, config, agent, rng)
        layout, masks = _layout(spec, config), spec.masked and agent.needs_masks
        self.ring = Ring(config.capacity, layout | ({"mask": layout["next_mask"]} if masks else {}))
        if agent.needs_ages:
            self.ring.add_columns({"age": ((), np.float32), "next_age": ((), np.float32)})
        self.first, self.checks_unit = 0, not agent.measures_rewards
        steps = agent.for_spec(spec).n_step
        assert steps is not None
        self.n_step = NStep(spec.streams, steps, agent.gamma, masks, agent.needs_ages, spec.cost_columns)
        self.packing, (shape, _) = _packing(spec, config), _stored_obs(spec, config)
        self.frames = Frames(spec, shape, config.capacity, steps) if _shares_frames(spec, config) else None

    @classmethod
    def bytes_needed(cls, spec: Spec, config: Any) -> int:
        shape, _ = _stored_obs(spec, config)
        frame = SPARE * math.prod(shape) / spec.frame_stack if _shares_frames(spec, config) else 0
        return int(config.capacity * (row_bytes(_layout(spec, config)) + frame))

    def __len__(self) -> int:
        return self.ring.written - self.first

    def add(self, step: Step) -> None:
        if self.packing:
            pack = self.packing.pack
            step = dataclasses.replace(step, obs=pack(step.obs), next_obs=pack(step.next_obs))
        before = self.ring.written
        self.ring.append(self._transitions(self.frames.store(step) if self.frames else step))
        if self.checks_unit and before < REWARDS_TO_CHECK <= len(self):
            _check_unit(self.ring.columns["reward"][: self.ring.written])
        self.first = max(self.first, self.ring.oldest)
        # Short episodes use up the frames before the transitions.
        obs = self.ring.columns["obs"]
        while self.frames and len(self) and self.frames.at_risk(obs[self.first % len(obs)]):
            self.first += 1

    def _transitions(self, step: Step) -> Columns:
        return self.n_step.fold(step)

    def sample(self, batch_size: int) -> Batch[Array]:
        return self.batch(*self.draw(batch_size))

    @property
    def gives_rows(self) -> bool:
        """Whether its batches are plain rows of its columns."""
        return type(self).sample is Replay.sample and type(self).batch is Replay.batch

    def samples(self, count: int, batch_size: int) -> Iterator[Batch[Array] | Rows]:
        if not self.gives_rows:
            return super().samples(count, batch_size)
        if type(self).draw is not Replay.draw:
            return (Rows(self, *self.draw(batch_size)) for _ in range(count))
        return (Rows(self, slots) for slots in self._slots(self.uniforms(count, batch_size)))

    def uniforms(self, count: int, batch_size: int) -> Array:
        """[count, batch_size]: where transitions lie between the oldest and the newest."""
        if self.in_order and count * batch_size == len(self):
            return (np.arange(len(self)).reshape(count, -1) + 0.5) / len(self)
        return self._places(self.rng.random((count, batch_size)))

    def _places(self, uniforms: Array) -> Array:
        """Their density is the place to the power of `recency`."""
        recency = self.config.recency
        if recency is None:  # only old steps show why a choice was given up
            recency = 0 if self.spec.choices else 1
        return np.minimum(uniforms ** (1 / (1 + recency)), BELOW_ONE) if recency else uniforms

    def rows(self, slots: Array) -> Batch[Array] | Rows:
        return Rows(self, slots) if self.gives_rows else self.batch(slots)

    def draw(self, batch_size: int) -> tuple[Array, Array]:
        """Slots and their importance weights."""
        return self._slots(self._places(self.rng.random(batch_size))), np.ones(batch_size, np.float32)

    def batch(self, slots: Array, weight: Array | None = None) -> Batch[Array]:
        rows = {name: column[slots] for name, column in self.ring.columns.items() if name in Batch._fields}
        for name in ("obs", "next_obs"):
            rows[name] = self._observations(rows[name])
        return Batch(
            **rows, weight=np.ones(len(slots), np.float32) if weight is None else weight, index=slots
        )

    def observations(self, count: int, rng: np.random.Generator) -> tuple[Array, Array | None]:
        """The caller's generator draws them, so the batches stay the same."""
        columns, slots = self.ring.columns, self._slots(rng.random(count))
        if self.spec.masked:  # only next observations have their masks stored
            return self._observations(columns["next_obs"][slots]), columns["next_mask"][slots]
        return self._observations(columns["obs"][slots]), None

    def forget(self, count: int) -> None:
        if count < self.ring.written:
            self.first = max(self.first, count)

    def abandon(self, streams: Array) -> None:
        self.n_step.abandon(streams)

    def set_n_step(self, steps: int) -> None:
        self.n_step.n = steps
        if steps == 1 and not self.spec.turn_based:  # what is open would still take a further reward
            self.n_step.counts[:] = 0

    def rings(self) -> dict[str, Ring]:
        return {"transitions": self.ring} | ({"frames": self.frames.ring} if self.frames else {})

    def _slots(self, uniforms: Array) -> Array:
        return (self.first + (uniforms * len(self)).astype(np.int64)) % self.ring.capacity

    def _observations(self, stored: Array) -> Array:
        obs = self.frames.stacks(stored) if self.frames else stored
        return self.packing.unpack(torch.from_numpy(obs)).numpy() if self.packing else obs


def _check_unit(rewards: Array) -> None:
    if 0 < (largest := float(np.abs(rewards).max())) < SMALL_REWARD:
        notify(
            f"No reward so far reaches {SMALL_REWARD}, so they are lost beside a new network's outputs. "
            f"If no larger ones are to come, multiply env.reward_scale by {1 / largest:.0e}."
        )


def _packing(spec: Spec, config: ReplayConfig) -> Packing | None:
    return Packing(spec) if spec.image_shape and not spec.only_pixels and config.packs_images else None


def _stored_obs(spec: Spec, config: ReplayConfig) -> tuple[tuple[int, ...], type]:
    packing = _packing(spec, config)
    return (packing.shape, np.uint8) if packing else (spec.obs_shape, spec.obs_dtype)


def _shares_frames(spec: Spec, config: ReplayConfig) -> bool:
    # A member may be inactive for any length of time, and outlast its frames.
    return _stored_obs(spec, config)[1] is np.uint8 and not spec.turn_based


def _layout(spec: Spec, config: ReplayConfig) -> Layout:
    obs = ((spec.frame_stack,), np.int64) if _shares_frames(spec, config) else _stored_obs(spec, config)
    layout: Layout = {
        "obs": obs,
        "action": (spec.action_shape, spec.action_dtype),
        "reward": ((), np.float32),
        "next_obs": obs,
        "discount": ((), np.float32),
        "exploratory": ((), np.bool_),
    }
    if spec.masked:
        layout["next_mask"] = ((spec.mask_size,), np.bool_)
    if spec.constraints:
        layout["costs"] = ((spec.cost_columns,), np.float32)
    return layout
