"""CACLA's view of a replay buffer: its exploratory transitions, and those waiting for the actor."""

from typing import NamedTuple

import numpy as np

from rltrain.base.jit import compiler
from rltrain.base.spec import Array
from rltrain.base.state import State
from rltrain.buffers.replay import Replay

compiled = compiler("buffers/exploratory.py", _nrt=False)


class Pool(NamedTuple):
    ring: Array  # the index: transition numbers, oldest first
    bounds: Array  # the index's first and next positions, and the queue's length
    queue: Array  # transition numbers
    deltas: Array  # their TD errors
    taken: Array  # by slot: queued, or drawn for the batch at hand


HEAD, TAIL, QUEUED = range(3)


class ExploratoryIndex:
    """The buffer drops its oldest first, so a queue of numbers inserts and evicts in O(1)."""

    def __init__(self, batch_size: int) -> None:
        self.batch_size = batch_size
        self.pool: Pool | None = None
        self.seen = 0
        self.stored: State = {"queue": np.zeros(0, np.int64), "deltas": np.zeros(0, np.float32)}

    def sync(self, buffer: Replay) -> Pool:
        ring = buffer.ring
        self.pool = self.pool or self._restored(ring.capacity)
        start = max(self.seen, buffer.first)
        new = start + np.flatnonzero(ring.columns["exploratory"][ring.slots(start, ring.written)])
        _sync(self.pool, buffer.first, new)
        self.seen = ring.written
        return self.pool

    def state_dict(self) -> State:
        """Only the queue: the index follows from the buffer."""
        if self.pool is None:
            return self.stored
        queued = self.pool.bounds[QUEUED]
        return {"queue": self.pool.queue[:queued], "deltas": self.pool.deltas[:queued]}

    def load_state_dict(self, state: State) -> None:
        self.pool, self.seen, self.stored = None, 0, state

    def _restored(self, capacity: int) -> Pool:
        queue, room = self.stored["queue"], (0, 2 * self.batch_size)
        taken = np.zeros(capacity, bool)
        taken[queue % capacity] = True
        bounds = np.array([0, 0, len(queue)])
        return Pool(
            np.zeros(capacity, np.int64),
            bounds,
            np.pad(queue, room),
            np.pad(self.stored["deltas"], room),
            taken,
        )


@compiled
def _sync(pool: Pool, first: int, new: Array) -> None:
    index, bounds, queue, deltas, taken = pool
    while bounds[HEAD] < bounds[TAIL] and index[bounds[HEAD] % len(index)] < first:
        bounds[HEAD] += 1
    for number in new:
        index[bounds[TAIL] % len(index)] = number
        bounds[TAIL] += 1
    kept = 0
    for i in range(bounds[QUEUED]):
        if queue[i] < first:
            taken[queue[i] % len(taken)] = False
        else:
            queue[kept], deltas[kept] = queue[i], deltas[i]
            kept += 1
    bounds[QUEUED] = kept


@compiled
def draw(pool: Pool, uniforms: Array, numbers: Array) -> int:
    """Fill `numbers` with distinct transitions that are not queued, and say how many there were."""
    index, bounds, _, _, taken = pool
    size = bounds[TAIL] - bounds[HEAD]
    count = min(len(uniforms), size - bounds[QUEUED])
    for i in range(count):
        position = int(uniforms[i] * size)
        while taken[index[(bounds[HEAD] + position) % len(index)] % len(taken)]:
            position = (position + 1) % size
        numbers[i] = index[(bounds[HEAD] + position) % len(index)]
        taken[numbers[i] % len(taken)] = True
    return count


@compiled
def admit(pool: Pool, numbers: Array, deltas: Array, passes: Array, count: int) -> None:
    """Queue those of the drawn transitions that pass, and free the others."""
    for i in range(count):
        if passes[i]:
            pool.queue[pool.bounds[QUEUED]], pool.deltas[pool.bounds[QUEUED]] = numbers[i], deltas[i]
            pool.bounds[QUEUED] += 1
        else:
            pool.taken[numbers[i] % len(pool.taken)] = False


@compiled
def pop(pool: Pool, slots: Array, deltas: Array) -> bool:
    """Take the oldest full batch off the queue, if there is one."""
    size, queued = len(slots), pool.bounds[QUEUED]
    if queued < size:
        return False
    for i in range(size):
        slots[i], deltas[i] = pool.queue[i] % len(pool.taken), pool.deltas[i]
        pool.taken[slots[i]] = False
    for i in range(size, queued):
        pool.queue[i - size], pool.deltas[i - size] = pool.queue[i], pool.deltas[i]
    pool.bounds[QUEUED] -= size
    return True
