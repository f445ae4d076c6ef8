"""The space codecs against naive versions, and against worked values."""

import itertools

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from rltrain.base.errors import ConfigError
from rltrain.vecenv.codecs.actions import action_codec
from rltrain.vecenv.codecs.codec import Codec
from rltrain.vecenv.codecs.observations import ObservationCodec, push_rows
from rltrain.vecenv.codecs.spaces import assemble, describe, rebuild
from tests.rigs import defaults

seeded = settings(derandomize=True, max_examples=60, deadline=None, database=None)
seeds = st.integers(0, 2**31)
shapes = st.lists(st.integers(1, 3), max_size=2).map(tuple)


@st.composite
def boxes(draw):
    rng, shape = np.random.default_rng(draw(seeds)), draw(shapes)
    dtype = draw(st.sampled_from([np.float16, np.float32, np.float64, np.int32]))
    low = rng.uniform(-50, 50, shape)
    high = low + rng.choice([0, 1, 30], shape) * rng.random(shape)
    return spaces.Box(np.asarray(low, dtype), np.asarray(high, dtype), shape, dtype)


@st.composite
def multi_discretes(draw):
    rng, shape = np.random.default_rng(draw(seeds)), draw(st.sampled_from([(1,), (2,), (2, 1)]))
    return spaces.MultiDiscrete(rng.integers(1, 4, shape), start=rng.integers(-2, 3, shape))


discretes = st.one_of(
    st.builds(spaces.Discrete, st.integers(1, 4), start=st.integers(-2, 2)),
    st.builds(spaces.MultiBinary, st.sampled_from([1, 3, [1, 2]])),
    multi_discretes(),
)


def nested(leaves):
    def containers(parts):
        named = st.dictionaries(st.sampled_from("zya"), parts, min_size=1, max_size=2)
        in_order = named.map(lambda parts: spaces.Dict(list(parts.items())))
        return st.lists(parts, min_size=1, max_size=2).map(spaces.Tuple) | in_order

    return st.recursive(leaves, containers, max_leaves=3)


def sample(space, seed):
    space.seed(seed)
    return space.sample()


def row_of(space, action, joint=False):
    config = defaults("agent=ddpg").env.replace(joint_actions=joint)
    return Codec(Codec.describe(spaces.Discrete(1), space), config).encode_action(action)[0]


def elements(space, value):
    """(lowest, highest, value) of each number in `value`, in order."""
    if isinstance(space, spaces.Tuple | spaces.Dict):
        keys = space.keys() if isinstance(space, spaces.Dict) else range(len(space))
        return [element for key in keys for element in elements(space[key], value[key])]
    if isinstance(space, spaces.Box):
        low, high = space.low, space.high
    elif isinstance(space, spaces.MultiBinary):
        low, high = np.zeros(space.shape), np.ones(space.shape)
    else:
        low, high = space.start, space.start + getattr(space, "nvec", getattr(space, "n", 0)) - 1
    return list(zip(*(np.ravel(part).astype(float).tolist() for part in (low, high, value)), strict=True))


@seeded
@given(nested(boxes() | discretes), seeds)
def test_observations_equal_gymnasiums_flatten(space, seed):
    obs, codec = sample(space, seed), ObservationCodec(space)
    encoded = codec.encode(obs)
    np.testing.assert_array_equal(encoded, spaces.flatten(space, obs).astype(np.float32), strict=True)
    assert encoded.shape == codec.shape


@seeded
@given(nested(discretes), seeds)
def test_joint_actions_count_through_the_product(space, seed):
    ranges = [range(int(low), int(high) + 1) for low, high, _ in elements(space, sample(space, seed))]
    everything, codec = list(itertools.product(*ranges)), action_codec(space, joint=True)
    assert codec.size == len(everything)
    for index in {0, seed % codec.size, codec.size - 1}:
        action = codec.decode(index)
        assert space.contains(action)
        assert tuple(value for _, _, value in elements(space, action)) == everything[index]
        assert row_of(space, action, joint=True) == index


@seeded
@given(nested(boxes() | discretes), seeds)
def test_any_action_comes_back_from_its_row_alone_and_in_a_batch(space, seed):
    codec, action = action_codec(space), sample(space, seed)
    row = row_of(space, action)
    back, columns = codec.decode(row), codec.columns(np.array([row, row]))
    assert space.contains(back)
    for (low, high, value), (_, _, wanted) in zip(
        elements(space, back), elements(space, action), strict=True
    ):
        assert value == pytest.approx(wanted, abs=1e-3 * (high - low))
    assert elements(space, assemble(space, (column[1] for column in columns))) == elements(space, back)


@seeded
@given(nested(boxes()), seeds)
def test_continuous_actions_are_scaled_into_the_space(space, seed):
    codec, rng = action_codec(space), np.random.default_rng(seed)
    for row in (*np.ones((2, codec.size)) * [[-1], [1]], rng.uniform(-1.2, 1.2, codec.size)):
        action = codec.decode(row.astype(np.float32))
        assert space.contains(action)
        for x, (low, high, value) in zip(row.clip(-1, 1), elements(space, action), strict=True):
            exact = low + (x + 1) / 2 * (high - low)
            assert value == pytest.approx(exact, rel=1e-3, abs=1e-3) or value == round(exact)


@seeded
@given(nested(boxes() | discretes), seeds)
def test_a_description_rebuilds_the_space(space, seed):
    rebuilt, obs = rebuild(describe(space)), sample(space, seed)
    assert rebuilt.contains(obs)
    assert elements(rebuilt, obs) == elements(space, obs)


@seeded
@given(st.integers(1, 4), st.integers(1, 7))
def test_a_stack_holds_the_last_frames(depth, count):
    frames, stack = [np.array([i, -i]) for i in range(count)], None
    for frame in frames:
        stack = push_rows(stack, frame[None], depth)
    assert stack[0].tolist() == np.concatenate(([frames[0]] * depth + frames)[-depth:]).tolist()


def test_joint_action_counts():
    assert action_codec(spaces.MultiDiscrete([2, 3]), joint=True).size == 6
    assert action_codec(spaces.MultiBinary(3), joint=True).size == 8
    with pytest.raises(ConfigError, match="100,000,000,000,000,000,000 joint actions"):
        action_codec(spaces.MultiDiscrete([10] * 20), joint=True)


def test_a_zero_output_is_the_middle():
    space = spaces.Box(np.array([0.0, -5]), np.array([10.0, -1]), dtype=np.float64)
    assert action_codec(space).decode(np.zeros(2, np.float32)).tolist() == [5, -3]


def test_infinite_bounds_need_the_key():
    space = spaces.Box(np.float32([-1, -np.inf]), np.float32([1, np.inf]))
    with pytest.raises(ConfigError, match=r"Dimension 1 .*env\.action_bounds"):
        action_codec(space)
    assert action_codec(space, (-3, 3)).decode(np.ones(2, np.float32)).tolist() == [1, 3]


@pytest.mark.parametrize("shape", [(3, 64, 48), (3, 8, 8), (1, 84, 84), (12, 8, 8)])
def test_channels_first_and_last_give_one_tensor(shape):
    first = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    for image in (first, first.transpose(1, 2, 0)):
        encoded = ObservationCodec(spaces.Box(0, 255, image.shape, np.uint8)).encode(image)
        np.testing.assert_array_equal(encoded, first, strict=True)
