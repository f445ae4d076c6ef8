"""Replay for an agent with memory: each transition comes with the steps that led up to it."""

import math
from typing import Any

import numpy as np

from rltrain.base.jit import compiler
from rltrain.base.spec import Array, Batch, Spec, Step
from rltrain.buffers.replay import Replay, ReplayConfig
from rltrain.buffers.ring import Columns

compiled = compiler("buffers/sequences.py")

ROWS_A_SEQUENCE = 8  # of a batch. Fewer are more varied, and each sequence costs a run of the GRU


class Sequences(Replay):
    """Keeps single steps, each with the state that the policy acted from and a link to the step before.

    A sequence starts from its stored state, which an older GRU made. So its first quarter only refreshes
    that state, and gives no transitions (Kapturowski et al., 2019).
    """

    saved = (*Replay.saved, "latest")

    def __init__(
        self, spec: Spec, config: ReplayConfig, agent: Any, rng: np.random.Generator, state_size: int
    ) -> None:
        super().__init__(spec, config, agent.model_copy(update={"n_step": 1}), rng)
        self.steps, self.folded = agent.memory_steps, agent.for_spec(spec).n_step
        self.ring.add_columns(
            {"state": ((state_size,), np.float32), "previous": ((), np.int64), "ends": ((), np.bool_)}
        )
        self.latest = np.full(spec.streams, -1)  # each stream's last row number

    def _transitions(self, step: Step) -> Columns:
        return super()._transitions(step) | {
            "state": step.extras["state"],
            "previous": _link(self.latest, step.stream, self.ring.written),
            "ends": step.terminated | step.truncated,
        }

    def set_n_step(self, steps: int) -> None:
        self.folded = steps

    def abandon(self, streams: Array) -> None:
        self.latest[streams] = -1

    def sample(self, batch_size: int) -> Batch[Array]:
        columns, count = self.ring.columns, math.ceil(batch_size / ROWS_A_SEQUENCE)
        newest = self.first + (self._places(self.rng.random(count)) * len(self)).astype(np.int64)
        draw = (newest, self.rng.random(batch_size), self.steps, self.folded, self.first)

        def summed(values: Array) -> tuple[Array, ...]:
            return _sequences(*draw, columns["previous"], columns["ends"], values, columns["discount"])

        slots, places, reward, discount = summed(columns["reward"])
        costs = (
            np.column_stack([summed(each)[2] for each in columns["costs"].T]) if "costs" in columns else None
        )
        first, last = slots[places]
        return self.batch(first)._replace(
            reward=reward,
            discount=discount,
            costs=costs,
            next_obs=self._observations(columns["next_obs"][last]),
            next_mask=columns["next_mask"][last] if self.spec.masked else None,
            next_age=columns["next_age"][last] if "next_age" in columns else None,
            history=self._observations(columns["obs"][slots]),
            states=columns["state"][slots],
            places=places,
            last_action=columns["action"][last],
        )


@compiled
def _link(latest: Array, stream: Array, written: int) -> Array:
    previous = np.empty(len(stream), np.int64)
    for row in range(len(stream)):
        previous[row], latest[stream[row]] = latest[stream[row]], written + row
    return previous


@compiled
def _sequences(
    newest: Array,
    uniforms: Array,
    steps: int,
    n_step: int,
    oldest: int,
    previous: Array,
    ends: Array,
    rewards: Array,
    discounts: Array,
) -> tuple[Array, Array, Array, Array]:
    """The slots of the sequences that end at the rows `newest`, and a transition in them for each uniform."""
    count, capacity = len(newest), len(previous)
    slots, lengths = np.empty(steps * count, np.int64), np.zeros(count, np.int64)
    backwards = np.empty(steps, np.int64)
    for sequence in range(count):
        row, length = newest[sequence], 0
        while row >= oldest and length < steps:
            backwards[length] = row % capacity
            row, length = previous[row % capacity], length + 1
        lengths[sequence] = length
        for step in range(steps):  # a short one repeats its last step, which nothing learns from
            slots[step * count + sequence] = backwards[max(length - 1 - step, 0)]

    places = np.empty((2, len(uniforms)), np.int64)
    reward, discount = np.zeros(len(uniforms), np.float32), np.ones(len(uniforms), np.float32)
    for i in range(len(uniforms)):
        sequence = i % count
        length = lengths[sequence]
        skipped = steps // 4 if length == steps else 0
        first = skipped + int(uniforms[i] * (length - skipped))
        places[0, i] = first * count + sequence
        for step in range(first, min(first + n_step, length)):
            places[1, i] = step * count + sequence
            slot = slots[places[1, i]]
            reward[i] += discount[i] * rewards[slot]
            discount[i] *= discounts[slot]
            if ends[slot]:
                break
    return slots, places, reward, discount
