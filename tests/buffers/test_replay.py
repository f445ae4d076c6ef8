"""Uniform and prioritized sampling, the sum tree and the rollout's minibatches."""

import copy

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rltrain.base.notices import channel
from rltrain.base.spec import Progress, Spec
from rltrain.buffers import sum_tree
from tests.rigs import buffer_of, random_steps

SPEC = Spec((2,), 2, discrete=True)


def filled(kind, rows, **keys):
    buffer = buffer_of(SPEC, kind, **keys)
    buffer.add(random_steps(SPEC, rows, np.random.default_rng(0)))
    return buffer


def with_errors(errors, **keys):
    buffer = filled("prioritized", len(errors), **{"capacity": 11, "epsilon": 0, "alpha": 0.5} | keys)
    buffer.update_priorities(np.arange(len(errors)), np.array(errors, np.float32))
    return buffer


@pytest.mark.parametrize("kind", ["uniform", "prioritized"])
@pytest.mark.parametrize(("rows", "capacity"), [(3, 10), (13, 10), (47, 10), (4, 1)])
def test_only_the_newest_rows_are_drawn_and_equally_often(kind, rows, capacity):
    rewards = random_steps(SPEC, rows, np.random.default_rng(0)).reward[-capacity:]
    batch = filled(kind, rows, capacity=capacity).sample(20_000)
    drawn, counts = np.unique(batch.reward, return_counts=True)
    assert drawn.tolist() == sorted(rewards)
    assert counts / 20_000 == pytest.approx(1 / len(rewards), abs=0.01)
    assert (batch.weight == 1).all()


@pytest.mark.parametrize(("beta", "weight"), [(1, 0.5), (0.5, 0.5**0.5), (0, 1)])
def test_probabilities_and_weights_in_a_part_full_buffer(beta, weight):
    batch = with_errors([1, -1, 4], beta=beta).sample(400)
    assert np.bincount(batch.index).tolist() == [100, 100, 200]
    assert batch.weight == pytest.approx(np.array([1, 1, weight])[batch.index])


def test_a_batch_of_one_follows_the_priorities_too():
    buffer = with_errors([1, 1, 4])
    slots = [buffer.draw(1)[0][0] for _ in range(4000)]
    assert np.bincount(slots) / 4000 == pytest.approx([0.25, 0.25, 0.5], abs=0.02)


def test_epsilon_is_added_before_the_power_and_new_items_get_the_largest_priority():
    buffer = with_errors([3, -8, 0], epsilon=1, capacity=4)
    assert buffer.priorities.tolist() == [2, 3, 1, 0]
    buffer.add(random_steps(SPEC, 2, np.random.default_rng(1)))
    assert buffer.priorities.tolist() == [3, 3, 1, 3]


def test_errors_of_zero_or_nan_leave_every_item_in_play():
    batch = with_errors([0, np.nan, 0]).sample(30)
    assert np.bincount(batch.index).tolist() == [10, 10, 10]
    assert (batch.weight == 1).all()


@pytest.mark.parametrize(("steps", "env_steps", "beta"), [(100, 50, 0.7), (100, 500, 1), (None, 500, 0.4)])
def test_beta_anneals_to_one(steps, env_steps, beta):
    buffer = with_errors([1, 4], beta=0.4, beta_steps=steps)
    buffer.on_cycle(Progress(env_steps=env_steps))
    assert buffer.sample(3).weight.min() == pytest.approx(0.5**beta)


def test_a_million_updates_leave_no_drift_and_never_an_empty_slot():
    buffer, rng = filled("prioritized", 700, capacity=1000, epsilon=0, alpha=1), np.random.default_rng(0)
    for _ in range(1000):
        slots, _ = buffer.draw(1000)
        assert slots.max() < 700
        buffer.update_priorities(slots, (10 ** rng.uniform(-12, 12, 1000)).astype(np.float32))
    restored = filled("prioritized", 700, capacity=1000)
    restored.load_state_dict(copy.deepcopy(buffer.state_dict()))
    np.testing.assert_array_equal(restored.tree, buffer.tree)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.integers(1, 40), st.lists(st.tuples(st.integers(0, 39), st.integers(0, 5)), max_size=50))
def test_the_tree_finds_what_a_running_sum_finds(capacity, writes):
    tree, priorities = sum_tree.empty(capacity), np.zeros(capacity)
    for slot, priority in [*writes, (capacity // 2, 1)]:
        tree[len(tree) // 2 + slot % capacity] = priorities[slot % capacity] = priority
        sum_tree.refresh(tree, np.array([slot % capacity]))
    assert tree[1] == priorities.sum()
    mass = np.arange(0, tree[1] + 1, 0.5)  # on every boundary, and past the end, where rounding can land
    expected = np.searchsorted(priorities.cumsum(), mass, "right").clip(max=priorities.nonzero()[0][-1])
    slots = np.empty(len(mass), np.int64)
    sum_tree.find(tree, mass, slots)
    assert slots.tolist() == expected.tolist()


def test_minibatches_are_shuffled_passes_over_the_last_rollout():
    rollout = filled("rollout", 99)
    rollout.add(random_steps(SPEC, 12, np.random.default_rng(0)))
    passes = rollout.minibatches(3, 8).reshape(2, 12)
    assert np.sort(passes).tolist() == [list(range(12))] * 2
    assert passes[0].tolist() != passes[1].tolist()
    assert rollout.minibatches(2, 50).shape == (2, 12)


@pytest.mark.parametrize(("reward", "expected"), [(-1e-6, 1), (0, 0), (0.01, 0)])
def test_rewards_in_a_tiny_unit_get_a_notice(reward, expected):
    spec, notices = Spec((1,), 2, True), []
    buffer, step = buffer_of(spec, capacity=1000), random_steps(spec, 300, np.random.default_rng(0))
    step.reward[:] = reward
    with channel(notices.append):
        for _ in range(3):
            buffer.add(step)
    assert ["multiply env.reward_scale by 1e+06" in notice for notice in notices] == [True] * expected


@pytest.mark.parametrize(
    ("recency", "discrete", "shares"),
    [(1, True, [5, 7, 1, 3]), (None, False, [5, 7, 1, 3]), (None, True, [4, 4, 4, 4])],
)
def test_recency_favours_the_newest_of_a_wrapped_ring(recency, discrete, shares):
    """Chances rise linearly, so the four transitions share them as 1, 3, 5 and 7."""
    spec = Spec((2,), 2, discrete=discrete)
    buffer = buffer_of(spec, "uniform", capacity=4, recency=recency)
    buffer.add(random_steps(spec, 6, np.random.default_rng(0)))
    for index in (buffer.sample(8000).index, next(buffer.samples(1, 8000)).gather().index):
        assert np.bincount(index) / 8000 == pytest.approx(np.array(shares) / 16, abs=0.02)
