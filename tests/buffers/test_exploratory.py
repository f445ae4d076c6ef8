"""CACLA's index and queue, against plain lists."""

import copy

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rltrain.base.spec import Spec
from rltrain.buffers import exploratory
from tests.rigs import buffer_of, random_steps

SPEC = Spec((1,), 1, discrete=False)


def add(buffer, flags, rng):
    step = random_steps(SPEC, len(flags), rng)
    step.extras["exploratory"] = np.array(flags)
    buffer.add(step)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    seed=st.integers(0, 2**32),
    capacity=st.integers(1, 20),
    size=st.integers(1, 6),
    cycles=st.lists(st.lists(st.booleans(), min_size=1, max_size=25), min_size=1, max_size=10),
)
def test_draws_queue_and_evictions(seed, capacity, size, cycles):
    rng, buffer = np.random.default_rng(seed), buffer_of(SPEC, capacity=capacity)
    index, flags, queue = exploratory.ExploratoryIndex(size), [], []
    numbers, slots, deltas = np.zeros(size, np.int64), np.zeros(size, np.int64), np.zeros(size, np.float32)
    for cycle in cycles:
        add(buffer, cycle, rng)
        flags += cycle
        held = {number for number, flag in enumerate(flags) if flag and number >= len(flags) - capacity}
        queue = [(number, delta) for number, delta in queue if number in held]
        if rng.random() < 0.3:
            state, index = copy.deepcopy(index.state_dict()), exploratory.ExploratoryIndex(size)
            index.load_state_dict(state)
        pool = index.sync(buffer)
        for _ in range(3):
            free = held - dict(queue).keys()
            count = exploratory.draw(pool, rng.random(size), numbers)
            assert count == len(free & set(numbers[:count].tolist())) == min(size, len(free))

            errors, passes = rng.random(size, np.float32), rng.random(size) < 0.4
            exploratory.admit(pool, numbers, errors, passes, count)
            queue += [(int(numbers[i]), errors[i]) for i in range(count) if passes[i]]
            assert exploratory.pop(pool, slots, deltas) == (len(queue) >= size)
            if len(queue) >= size:
                assert list(zip(slots, deltas, strict=True)) == [(n % capacity, d) for n, d in queue[:size]]
                queue = queue[size:]


def test_every_exploratory_transition_is_drawn_equally_often():
    rng, buffer = np.random.default_rng(0), buffer_of(SPEC, capacity=20)
    add(buffer, np.arange(30) % 2 == 0, rng)
    pool, numbers, counts = exploratory.ExploratoryIndex(4).sync(buffer), np.zeros(4, np.int64), np.zeros(30)
    for _ in range(4000):
        exploratory.draw(pool, rng.random(4), numbers)
        exploratory.admit(pool, numbers, np.zeros(4, np.float32), np.zeros(4, bool), 4)
        counts[numbers] += 1
    assert counts / 4000 == pytest.approx([0] * 10 + [0.4, 0] * 10, abs=0.03)
