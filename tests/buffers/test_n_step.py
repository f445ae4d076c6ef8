"""N-step folding, for single agents and for team members that wait."""

import copy
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rltrain.base.spec import Spec, Step
from rltrain.buffers.n_step import NStep
from tests.rigs import buffer_of, transition

SPEC = Spec((9,), 2, discrete=True)


def play(buffer, *steps):
    """Goes through the states in order, and gives (state, reward, next state, discount) of all it holds."""
    for state, keys in enumerate(steps):
        buffer.add(transition(state, next_state=state + 1, states=9, **keys))
    rows = buffer.ring.read(buffer.first, buffer.ring.written)
    columns = (rows["obs"].argmax(1), rows["reward"], rows["next_obs"].argmax(1), rows["discount"])
    return list(zip(*(column.tolist() for column in columns), strict=True))


@pytest.mark.parametrize("earlier", [0, 2, 3])  # with 2, the episode lies across the ring's wrap
@pytest.mark.parametrize(("end", "target"), [("truncated", 4), ("terminated", 2), ("both", 2)])
def test_an_episode_shorter_than_n(end, target, earlier):
    buffer = buffer_of(SPEC, n_step=3, capacity=3)
    play(buffer, *[{"reward": 100, "end": "terminated"}] * earlier)
    state, reward, next_state, discount = play(buffer, {"reward": 1}, {"reward": 2, "end": end})[-2]
    assert (state, next_state, reward + discount * 8) == (0, 2, target)


def test_a_transition_closes_after_n_steps():
    held = play(buffer_of(SPEC, n_step=3), *({"reward": reward} for reward in (1, 2, 4, 16)))
    assert held == [(0, 3, 3, 0.125), (1, 8, 4, 0.125)]


def test_a_return_ends_before_a_random_decision():
    steps = [
        {"reward": 1},
        {"reward": 2},
        {"reward": -64, "is_random": True},
        {"reward": 8, "end": "terminated"},
    ]
    held = play(buffer_of(SPEC, n_step=3), *steps)
    assert held == [(0, 2, 2, 0.25), (1, 2, 2, 0.5), (2, -60, 4, 0), (3, 8, 4, 0)]


def test_a_return_that_ends_so_has_that_decisions_mask_and_age():
    folder = NStep(1, 3, 0.5, ages=True)
    for age in (0, 1):
        closed = folder.fold(transition(age=age, mask=10 + age, next_mask=11 + age, is_random=True))
    assert (closed["next_age"].tolist(), closed["next_mask"].tolist()) == ([1], [11])


def decisions(pattern, end=None):
    """Steps that pay 8 each, between states in which the member decides (D) or waits (w)."""
    steps = [
        {"reward": 8, "active": now == "D", "next_active": then == "D"} for now, then in pairwise(pattern)
    ]
    return [*steps[:-1], steps[-1] | {"end": end}]


@pytest.mark.parametrize(
    ("n", "pattern", "end", "held"),
    [
        (1, "wDwwDDw", None, [(1, 14, 4, 0.125), (4, 8, 5, 0.5)]),
        (2, "wDwwDDw", None, [(1, 15, 5, 0.0625)]),
        (1, "Dww", "terminated", [(0, 12, 2, 0)]),
        (2, "DwD", "truncated", [(0, 12, 2, 0.25)]),
        (1, "DDww", "truncated", [(0, 8, 1, 0.5)]),  # Q means nothing in a state without a decision
    ],
)
def test_a_waiting_members_steps_add_to_its_pending_transition(n, pattern, end, held):
    assert play(buffer_of(SPEC, n_step=n), *decisions(pattern, end)) == held


def test_an_abandoned_episode_does_not_join_the_next():
    buffer = buffer_of(SPEC, n_step=2)
    play(buffer, {"reward": 100})
    buffer.abandon(np.array([0]))
    assert play(buffer, {"reward": 1}, {"reward": 2}) == [(0, 2, 2, 0.25)]


def naive(columns, streams, n, gamma):
    """Looks ahead from each decision. Gives {first row: (last row, reward, discount)}."""
    reward, terminated, truncated, active, next_active = columns
    closed = {}
    for first in np.flatnonzero(active).tolist():
        rows = []
        for row in range(first, len(reward), streams):
            rows.append(row)
            if terminated[row] or (next_active[row] and (truncated[row] or active[rows].sum() == n)):
                total = sum(gamma**k * reward[r] for k, r in enumerate(rows))
                closed[first] = (row, total, 0 if terminated[row] else gamma ** len(rows))
                break
            if truncated[row]:
                break
    return closed


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    seed=st.integers(0, 2**32),
    streams=st.integers(1, 3),
    n=st.integers(1, 5),
    gamma=st.sampled_from([0.0, 0.5, 0.99, 1.0]),
    activity=st.sampled_from([1, 0.4]),
    cycles=st.lists(st.integers(1, 9), min_size=1, max_size=8),
)
def test_folding_in_cycles_with_restarts_equals_looking_ahead(seed, streams, n, gamma, activity, cycles):
    rng, size = np.random.default_rng(seed), sum(cycles) * streams
    reward, (terminated, truncated) = rng.standard_normal(size, np.float32), rng.random((2, size)) < 0.1
    deciding = rng.random(size + streams) < activity
    active = deciding[:size]
    next_active = np.where(terminated | truncated, rng.random(size) < activity, deciding[streams:])
    folder, actual = NStep(streams, n, gamma), {}
    for rows in np.split(np.arange(size), np.cumsum(cycles)[:-1] * streams):
        extras = {"active": active[rows], "next_active": next_active[rows]}
        extras |= {"exploratory": rows % 2 == 0, "next_mask": 3 * rows}
        ends = terminated[rows], truncated[rows]
        closed = folder.fold(Step(rows % streams, rows, 2 * rows, reward[rows], rows, *ends, extras))
        assert (closed["action"] == 2 * closed["obs"]).all()
        assert (closed["exploratory"] == (closed["obs"] % 2 == 0)).all()
        assert (closed["next_mask"] == 3 * closed["next_obs"]).all()
        for first, *rest in zip(*map(closed.get, ("obs", "next_obs", "reward", "discount")), strict=True):
            assert first not in actual
            actual[first] = rest
        state, folder = copy.deepcopy(folder.state_dict()), NStep(streams, n, gamma)
        folder.load_state_dict(state)
    expected = naive((reward, terminated, truncated, active, next_active), streams, n, gamma)
    assert actual.keys() == expected.keys()
    for first, values in expected.items():
        assert actual[first] == pytest.approx(values, abs=1e-5)
