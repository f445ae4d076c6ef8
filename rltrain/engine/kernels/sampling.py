"""Batches out of a replay buffer, and priorities back into it."""

from typing import NamedTuple

import numpy as np

from rltrain.base.spec import Array
from rltrain.buffers import PrioritizedReplay, Replay, sum_tree
from rltrain.engine.kernels import kernel, views
from rltrain.engine.kernels.rowwise import ONE, soft_clip
from rltrain.engine.kernels.views import Scaler
from rltrain.networks.normalizer import Normalizer


class Memory(NamedTuple):
    """A replay buffer as it stands for one cycle."""

    obs: Array
    action: Array  # [capacity, dimensions]; no rows if discrete
    choice: Array  # [capacity]; no rows if continuous
    reward: Array
    next_obs: Array
    discount: Array
    next_mask: Array  # no rows if unmasked
    first: int
    size: int
    tree: Array  # empty if uniform
    alpha: float
    beta: float
    epsilon: float


class Sample(NamedTuple):
    slots: Array
    weight: Array
    obs: Array  # normalised, [features, padded batch]
    next_obs: Array
    reward: Array
    discount: Array
    td_error: Array
    scaler: Scaler


def memory(buffer: Replay) -> Memory:
    columns, discrete = buffer.ring.columns, buffer.spec.discrete
    priorities = (np.zeros(0), 0.0, 0.0, 0.0)
    if isinstance(buffer, PrioritizedReplay):
        priorities = (buffer.tree, buffer.config.alpha, buffer.beta, buffer.config.epsilon)
    return Memory(
        columns["obs"],
        np.zeros((0, 0), np.float32) if discrete else columns["action"],
        columns["action"] if discrete else np.zeros(0, np.int64),
        columns["reward"],
        columns["next_obs"],
        columns["discount"],
        columns.get("next_mask", np.zeros((0, 0), bool)),
        buffer.first,
        len(buffer),
        *priorities,
    )


def empty_sample(normalizer: Normalizer, batch_size: int) -> Sample:
    weight, reward, discount, td_error = np.zeros((4, batch_size), np.float32)
    obs, next_obs = (views.rows(len(normalizer.mean), batch_size) for _ in range(2))
    slots = np.zeros(batch_size, np.int64)
    return Sample(slots, weight, obs, next_obs, reward, discount, td_error, views.scaler(normalizer))


@kernel
def draw(memory: Memory, uniforms: Array, sample: Sample) -> None:
    if len(memory.tree):
        sum_tree.draw(memory.tree, uniforms, memory.beta, sample.slots, sample.weight)
    else:
        capacity = len(memory.reward)
        first = memory.first % capacity
        for b in range(len(uniforms)):
            slot = first + int(uniforms[b] * memory.size)
            sample.slots[b], sample.weight[b] = slot - capacity * (slot >= capacity), ONE
    load(memory, sample)


@kernel
def load(memory: Memory, sample: Sample) -> None:
    """The transitions at `sample.slots`."""
    for b, slot in enumerate(sample.slots):
        sample.reward[b], sample.discount[b] = memory.reward[slot], memory.discount[slot]
    gather(sample.obs, memory.obs, sample.slots, sample.scaler)
    gather(sample.next_obs, memory.next_obs, sample.slots, sample.scaler)


@kernel
def gather(rows: Array, obs: Array, slots: Array, scaler: Scaler) -> None:
    """rows[:, b] = obs[slots[b]], normalised."""
    transpose(rows, obs, slots)
    for i in range(obs.shape[1]):
        row, mean, scale, limit = rows[i], scaler.mean[i], scaler.scale[i], scaler.clip[0]
        beyond = False
        for b in range(len(slots)):
            row[b] = (row[b] - mean) * scale
            beyond |= abs(row[b]) > limit
        for b in range(len(slots) if beyond else 0):
            row[b] = soft_clip(row[b], limit, scaler.tail[0])


@kernel
def transpose(rows: Array, column: Array, slots: Array) -> None:
    """rows[:, b] = column[slots[b]], a feature at a time, so that the batch's cache misses overlap."""
    for i in range(column.shape[1]):
        row = rows[i]
        for b in range(len(slots)):
            row[b] = column[np.uint64(slots[b]), i]


@kernel
def reprioritize(memory: Memory, sample: Sample) -> None:
    if len(memory.tree):
        sum_tree.reprioritize(memory.tree, sample.slots, sample.td_error, memory.alpha, memory.epsilon)
