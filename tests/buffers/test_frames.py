"""Frame replay, against a buffer that stores every stack whole."""

import copy
import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rltrain.base.spec import Spec, Step
from tests.rigs import buffer_of
from tests.support import assert_same


def pixel_spec(frame, stack, envs):
    return Spec((frame[0] * stack, *frame[1:]), 2, True, frame, frame_stack=stack, num_envs=envs)


def cycles_of(spec, steps, rng, ending=0.0, stillness=0.0):
    """Endless cycles of a game whose episodes end, and whose screen stays as it is, by these chances."""

    def frame():
        return rng.integers(256, size=spec.image_shape, dtype=np.uint8)

    stacks = [[frame()] * spec.frame_stack for _ in range(spec.streams)]
    while True:
        stream, obs, next_obs = np.arange(steps * spec.streams) % spec.streams, [], []
        terminated, truncated = rng.random((2, len(stream))) < ending / 2
        for i, ends in zip(stream, terminated | truncated, strict=True):
            after = [*stacks[i][1:], stacks[i][-1] if rng.random() < stillness else frame()]
            obs.append(np.concatenate(stacks[i]))
            next_obs.append(np.concatenate(after))
            stacks[i] = [frame()] * spec.frame_stack if ends else after
        reward = rng.random(len(stream), np.float32)
        yield Step(stream, np.array(obs), stream % 2, reward, np.array(next_obs), terminated, truncated)


def restarted(buffer, fresh):
    for name, ring in fresh.rings().items():
        vars(ring).update(copy.deepcopy(vars(buffer.rings()[name])))
    fresh.load_state_dict(copy.deepcopy(buffer.state_dict()))
    return fresh


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(
    seed=st.integers(0, 2**32),
    shape=st.tuples(st.sampled_from([(1, 2, 2), (3, 1, 2)]), st.integers(1, 4), st.integers(1, 3)),
    kind=st.sampled_from(["uniform", "prioritized"]),
    n_step=st.integers(1, 4),
    capacity=st.sampled_from([5, 60, 500]),
    steps=st.sampled_from([7, 40, 150]),
    ending=st.sampled_from([0, 0.1, 1.5]),
    stillness=st.sampled_from([0, 0.5, 0.98]),
)
def test_every_held_transition_has_its_own_frames(
    seed, shape, kind, n_step, capacity, steps, ending, stillness
):
    spec, keys = pixel_spec(*shape), {"n_step": n_step, "capacity": capacity}
    buffer, resumed = (buffer_of(spec, kind, **keys) for _ in range(2))
    whole = buffer_of(dataclasses.replace(spec, turn_based=True), **keys)
    assert buffer.frames and not whole.frames
    cycles = cycles_of(spec, steps, np.random.default_rng(seed), ending, stillness)
    for _ in range(6):
        step = next(cycles)
        resumed = restarted(resumed, buffer_of(spec, kind, **keys))
        for each in (buffer, resumed, whole):
            each.add(step)
        slots = buffer.ring.slots(buffer.first, buffer.ring.written)
        for actual, expected in zip(buffer.batch(slots), whole.batch(slots), strict=True):
            np.testing.assert_array_equal(actual, expected)
        assert len(buffer) >= len(whole) // 2 and (ending or len(buffer) == len(whole))
        if kind == "prioritized":
            assert np.flatnonzero(buffer.priorities).tolist() == sorted(slots)
        assert (resumed.first, resumed.frames.ring.written) == (buffer.first, buffer.frames.ring.written)


@pytest.mark.parametrize("kind", ["uniform", "prioritized"])
def test_transitions_that_lose_their_frames_are_never_drawn(kind):
    spec = pixel_spec((1, 2, 2), 1, 1)
    buffer, step = (
        buffer_of(spec, kind, capacity=200),
        next(cycles_of(spec, 300, np.random.default_rng(0), 2)),
    )
    buffer.add(step)
    assert 100 <= len(buffer) < 120  # one-step episodes take two frames each
    batch = buffer.sample(5000)
    rows = np.argmax(batch.reward[:, None] == step.reward, axis=1)
    assert set(rows) == set(range(300 - len(buffer), 300))
    np.testing.assert_array_equal(batch.obs, step.obs[rows])


def test_a_full_buffer_of_long_episodes_stores_each_frame_once():
    spec = pixel_spec((1, 2, 4), 4, 8)
    buffer = buffer_of(spec, "prioritized", n_step=5, capacity=4000)
    step = next(cycles_of(spec, 1000, np.random.default_rng(0), ending=0.005))
    buffer.add(step)
    episodes = 8 + (step.terminated | step.truncated)[:-8].sum()
    assert (len(buffer), buffer.frames.ring.written) == (4000, 8000 + episodes)


@pytest.mark.parametrize("kind", ["uniform", "prioritized"])
def test_an_atari_transition_takes_at_most_7_3_kb(kind):
    spec, capacity = pixel_spec((1, 84, 84), 4, 8), 100_000  # untouched zeros take no memory
    buffer = buffer_of(spec, kind, n_step=5, capacity=capacity)
    arrays = [column for ring in buffer.rings().values() for column in ring.columns.values()]
    taken = sum(array.nbytes for array in [*arrays, getattr(buffer, "tree", np.zeros(0))])
    assert 84 * 84 < taken / capacity <= 7300
    assert buffer.bytes_needed(spec, buffer.config) == pytest.approx(taken, rel=0.02)


def beside_a_vector(spec, obs):
    """Each frame is followed by two floats that depend on it."""
    frames = obs.reshape(len(obs), spec.frame_stack, -1).astype(np.float32)
    return np.concatenate([frames, frames[..., :2] / 7 - 1e3], axis=2).reshape(len(obs), -1)


@pytest.mark.parametrize(("stack", "turn_based"), [(1, False), (3, False), (3, True)])
def test_images_beside_a_vector_come_back_exactly(stack, turn_based):
    pixels = pixel_spec((1, 3, 3), stack, 2)
    spec = dataclasses.replace(pixels, obs_shape=(11 * stack,), turn_based=turn_based)
    packed, plain = (buffer_of(spec, n_step=2, capacity=60, float_images=floats) for floats in (False, True))
    cycles = cycles_of(pixels, 20, np.random.default_rng(0), ending=0.1)
    for _ in range(3):
        step = next(cycles)
        step.obs, step.next_obs = beside_a_vector(spec, step.obs), beside_a_vector(spec, step.next_obs)
        packed = restarted(packed, buffer_of(spec, n_step=2, capacity=60))
        packed.add(step)
        plain.add(step)
    for slots in (np.arange(60), np.arange(1)):
        assert_same(packed.batch(slots), plain.batch(slots))
    assert plain.rings().keys() == {"transitions"} and plain.ring.columns["obs"].dtype == np.float32
    if turn_based:
        assert packed.ring.columns["obs"][0].nbytes == 3 * (9 + 8)
    else:
        assert 120 < packed.frames.ring.written < 140


def test_images_beside_a_vector_take_little_more_than_the_images():
    spec = Spec((4 * (3 * 84 * 84 + 10),), 2, True, (3, 84, 84), frame_stack=4)
    buffer = buffer_of(spec, capacity=1000)
    assert buffer.bytes_needed(spec, buffer.config) / 1000 == pytest.approx(21_500, rel=0.01)
