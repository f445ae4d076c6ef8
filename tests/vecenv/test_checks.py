"""What an env gives is checked against its spaces, and its spaces against the policy's."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

import rltrain
from rltrain.base import notices
from rltrain.base.errors import ConfigError, RunError
from rltrain.base.spec import Progress
from rltrain.training import collector
from rltrain.vecenv import precision
from rltrain.vecenv.actions import action_codec
from rltrain.vecenv.agreement import difference
from rltrain.vecenv.codec import Codec
from rltrain.vecenv.runner import Runner
from rltrain.vecenv.spaces import describe, rebuild
from tests.support import TINY, config_of, parts_of, rows_of, train
from tests.toys import Counter, with_spaces

pytestmark = pytest.mark.usefixtures("workdir")
IMAGE, UNIT = Box(0, 255, (4, 5, 1), np.uint8), Box(-1, 1, (1,))
ENV = config_of("env=pendulum").env


def codec(obs=UNIT, action=UNIT, method=False, **keys):
    return Codec(Codec.describe(obs, action, method), ENV.model_copy(update=keys))


def runner(env, **keys):
    return Runner(ENV.model_copy(update=keys), env, 0)


@pytest.mark.parametrize(
    ("space", "shape"),
    [(Box(0, 9, (2, 3)), (3, 2)), (Box(0, 9, (2, 3)), (6,)), (Box(0, 9, (6,)), (2, 3)), (IMAGE, (5, 4, 1))],
)
def test_the_right_size_in_the_wrong_shape(space, shape):
    for whole, obs in ((space, np.ones(shape)), (Dict(a=space), {"a": np.ones(shape)})):
        with pytest.raises(ValueError, match="shape") as refusal:
            codec(whole).encode(obs)
        assert str(shape) in str(refusal.value)
        assert str(space.shape) in str(refusal.value)


def test_a_teams_observation_turned_over():
    with pytest.raises(ValueError, match=r"\(3, 2\).*\(2, 3\)"):
        codec(Box(0, 9, (2, 3)), Box(0, 1, (2, 1)), team=True).encode(np.ones((3, 2)))


def test_axes_of_one_come_and_go():
    assert codec(Box(0, 9, (2, 1))).encode([[1, 2]]).tolist() == [1, 2]
    assert codec(UNIT).encode(0.5).tolist() == [0.5]
    assert codec(IMAGE).encode(np.ones((4, 5), np.uint8)).shape == (1, 4, 5)


@pytest.mark.parametrize("value", [0.5, -3.0, 300, np.nan])
def test_pixels_that_bytes_cannot_hold(value):
    with pytest.raises(ValueError, match="uint8 pixels from 0 to 255"):
        codec(IMAGE).encode(np.full(IMAGE.shape, value))


@pytest.mark.parametrize("value", [0.0, 1, 200.0, 127.5])
def test_pixels_of_another_dtype(value):
    assert codec(IMAGE).encode(np.full(IMAGE.shape, value)).max() == int(value)


@pytest.mark.parametrize("dtype", [np.int16, np.int32, np.int64])
def test_an_unbounded_integer_action(dtype):
    space = rebuild(describe(Box(-np.inf, np.inf, (1,), dtype)))
    with pytest.raises(ConfigError, match="unbounded"):
        action_codec(space)
    assert action_codec(space, (-7, 7)).decode(np.ones(1, np.float32)).tolist() == [7]
    assert action_codec(Box(-128, 127, (1,), np.int8)).decode(np.ones(1, np.float32)).tolist() == [127]


@pytest.mark.parametrize(
    ("space", "mask", "allowed"),
    [
        (MultiDiscrete([2, 2]), (np.int8([1, 1]), np.int8([1, 0])), [[0, 0], [1, 0]]),
        (MultiDiscrete([2, 2]), np.array([[0, 1], [1, 1]]), [[1, 0], [1, 1]]),
        (MultiDiscrete([2, 2]), [0, 1, 1, 1], [[1, 0], [1, 1]]),
        (MultiDiscrete([2, 3]), (np.int8([0, 1]), np.int8([1, 0, 1])), [[1, 0], [1, 2]]),
        (MultiDiscrete([2, 3]), np.array([0, 1, 1, 0, 1], bool), [[1, 0], [1, 2]]),
        (MultiDiscrete([2, 3]), [1, 0, 0, 0, 0, 1], [[0, 0], [1, 2]]),
        (MultiDiscrete([2, 3]), ([0, 0], [0, 1, 0]), [[0, 1]]),
        (MultiDiscrete([3, 3]), np.eye(3), [[0, 0], [1, 1], [2, 2]]),
        (MultiBinary(3), np.int8([0, 1, 2]), [[0, 1, 0], [0, 1, 1]]),
        (MultiBinary(3), [1, 0, 0, 1, 1, 1], [[0, 1, 0], [0, 1, 1]]),
        (Tuple([Discrete(2), Discrete(3, start=5)]), (None, np.int8([0, 0, 1])), [[0, 7], [1, 7]]),
        (Dict(a=Discrete(2), b=MultiDiscrete([2])), {"a": [0, 1], "b": ([1, 0],)}, [[1, 0]]),
    ],
)
def test_each_form_of_mask(space, mask, allowed):
    both, by_part = codec(action=space, method=True, joint_actions=True), codec(action=space, method=True)
    (flags,) = both.masks.read(mask)
    assert [both.actions._join(both.decode([i])).tolist() for i in np.flatnonzero(flags)] == allowed
    if np.shape(np.array(mask, object)) in ((6,), (3, 3)) and not isinstance(space, MultiBinary):
        with pytest.raises(ValueError, match=r"needs a run with env\.joint_actions=true"):
            by_part.masks.read(mask)
    else:
        parts = np.split(by_part.masks.read(mask)[0], by_part.masks.starts[1:])
        rows = itertools.product(*map(np.flatnonzero, parts))
        assert [by_part.actions.numbers(np.array(row)).tolist() for row in rows] == allowed


def test_a_flat_mask_in_info_that_reads_both_ways_is_joint_and_says_so():
    said = []
    with notices.channel(said.append):
        masks = codec(action=MultiDiscrete([2, 2]), joint_actions=True).masks
        assert masks.read([0, 1, 1, 1]).tolist() == [[0, 1, 1, 1]]
    assert "give a tuple of arrays" in said[0]


@pytest.mark.parametrize(
    ("space", "mask", "cause"),
    [
        (Discrete(3), [0, 2], "has 2 entries, and needs 3"),
        (Discrete(2), [0, -np.inf], "true or 1 for an allowed action"),
        (MultiDiscrete([2, 3]), ([1, 1, 1], [1, 1]), "an array for each part"),
    ],
)
def test_masks_with_no_reading(space, mask, cause):
    with pytest.raises(ValueError, match=cause):
        codec(action=space).masks.read(mask)


class Dials(Counter):
    """Only the second dial's first position is legal, and there is no mask once the episode is over."""

    action_space = MultiDiscrete([2, 2])

    def action_masks(self):
        assert self.t < self.length
        return [True, True, True, False]

    def step(self, action):
        assert action[1] == 0
        return super().step(action)


def test_a_mask_method_is_obeyed_in_training_and_by_the_loaded_policy():
    policy = rltrain.load_policy(train("agent=dqn env.action_mask=true env.max_episode_steps=99", env=Dials))
    assert policy([1], [False, True, False, True]).tolist() == [1, 1]
    assert policy([1], ([1, 0], [0, 1])).tolist() == [0, 1]
    with pytest.raises(ValueError, match="mask does not fit"):
        policy([1], [1, 1, 1])
    with pytest.raises(ValueError, match=r"shape is \(2,\), and the space's is \(1,\)"):
        policy([1, 1])


def test_only_a_last_step_may_lack_its_mask():
    class Early(with_spaces(action_space=Discrete(2))):
        def reset(self, **kwargs):
            return super().reset(**kwargs)[0], {"action_mask": [1, 0]}

    for length, first_step in ((1, None), (2, RunError)):
        env = runner(lambda length=length: Early(length), action_mask=True)
        env.reset(0)
        if first_step:
            with pytest.raises(RunError, match="or an action_masks"):
                env.step(np.zeros(1, int))
        else:
            assert env.step(np.zeros(1, int)).view.mask.tolist() == [[True, True]]


@pytest.mark.parametrize(("env", "name"), [(Dials, ""), (None, "env=taxi")])
def test_masks_that_are_ignored_get_a_notice(env, name):
    with pytest.warns(UserWarning, match="set env.action_mask=true"):
        parts_of(TINY, "agent=dqn", name, env=env)


def test_ever_new_info_names_stop_at_the_limit(monkeypatch, capsys):
    monkeypatch.setattr(collector, "MOST_INFO_NAMES", 5)
    env = type("Chatty", (Counter,), {"info": lambda self: {"load": 2, f"job{self.total}": 1}})
    rows = rows_of(train(env=env))
    assert {name for name in rows[0] if "info/" in name} == {
        *("info/load", "info/final/load"),
        *(f"info/job{number}" for number in (10, 1, 2, 3)),
        "info/final/job10",
    }
    assert rows[1]["info/load"] == 2
    assert capsys.readouterr().out.count("more than 5 names") == 1


@pytest.mark.parametrize(
    ("role", "known", "other"),
    [
        ("obs", Box(0, 1, (4,)), Discrete(4)),
        ("obs", Box(0, 1, (2, 3)), Box(0, 1, (3, 2))),
        ("obs", Discrete(3), Discrete(3, start=1)),
        ("obs", MultiDiscrete([2, 3]), MultiDiscrete([3, 2])),
        ("obs", Dict(a=UNIT, b=UNIT), Dict(a=UNIT, c=UNIT)),
        ("obs", Dict([("a", UNIT), ("b", UNIT)]), Dict([("b", UNIT), ("a", UNIT)])),
        ("obs", IMAGE, Box(0, 1, IMAGE.shape)),
        ("action", Discrete(6), MultiDiscrete([2, 3])),
        ("action", Discrete(2), Box(0, 1, (2,))),
        ("action", UNIT, Box(0, 1, (1,))),
    ],
)
def test_spaces_of_one_size_that_mean_something_else(role, known, other):
    assert role in difference(codec(**{role: known}), codec(**{role: other}))
    assert difference(codec(**{role: known}), codec(**{role: known})) is None


def test_spaces_that_differ_and_mean_the_same():
    wider = codec(Box(-5, 5, (1, 1), np.float64), Box(-9, 9, (1,), np.float64), action_bounds=(-1, 1))
    assert difference(codec(), wider) is None
    assert "observation" in difference(codec(), wider, same_bounds=True)
    assert difference(codec(IMAGE), codec(Box(0, 255, (1, 4, 5), np.uint8))) is None


class Reversible(Counter):
    def __init__(self, low=-1):
        super().__init__()
        self.action_space = Box(low, 1, (1,))


def test_a_policy_meets_only_an_env_that_agrees(command):
    run, cause = train(env=Reversible), "dimension 0 of the action runs from 0 to 1, not from -1 to 1"
    with pytest.raises(ConfigError, match=cause):
        train(f"init_from={run} env.kwargs.low=0", env=Reversible)
    for verb in (["eval"], ["play", "--video=a.gif"]):
        assert (
            cause in command(*verb, run, "env.id=tests.vecenv.test_checks:Reversible", "env.kwargs.low=0")[2]
        )
    for copies in ("env.num_envs=2 eval.episodes=0", "env.num_envs=1"):
        lows = [0, -1]
        with pytest.raises(ConfigError, match=cause):
            parts_of(TINY, copies, env=lambda lows=lows: Reversible(lows.pop()))


def test_each_repeat_gets_the_chosen_action():
    class Scaling(Counter):
        def step(self, action):
            action["volts"] *= 10
            return self.observe(), action["volts"].item(), False, False, {}

    Scaling.action_space = Dict(volts=UNIT)
    env = runner(Scaling, action_repeat=3)
    env.reset(0)
    assert env.step(np.ones((1, 1), np.float32)).reward == 30


class SeedOnly(Counter):
    def reset(self, seed=None):
        return super().reset(seed=seed)


@pytest.mark.parametrize("make", [lambda: gym.wrappers.TimeLimit(Counter(99), 3), lambda: SeedOnly(99)])
def test_the_time_limit_is_the_one_asked_for(make):
    parts = parts_of(TINY, "env.max_episode_steps=8", env=make)
    assert np.flatnonzero(parts.collector.collect(parts.policy, Progress()).truncated).tolist() == [7, 15]


@pytest.mark.parametrize(
    ("env", "name", "advice"),
    [
        (Counter, "env.vector=true", "needs a vector env or a Gymnasium id"),
        (None, "env=FetchReach-v4", r"v4\. Run `rltrain list`.*env=module:FetchReach-v4"),
    ],
)
def test_advice_on_what_is_no_single_known_env(env, name, advice):
    with pytest.raises(ConfigError, match=advice):
        parts_of(TINY, name, env=env)


def test_an_info_that_is_no_dict():
    class Listing(Counter):
        def step(self, action):
            return self.observe(), 1.0, False, False, [1]

    runner = Runner(ENV, Listing, 0)
    runner.reset(0)
    with pytest.raises(RunError, match="info is a list, not a dict"):
        runner.step(np.zeros((1, 1), np.float32))


@pytest.mark.parametrize("flag", ["False", np.zeros(2, bool), -0.5])
def test_an_ending_that_is_not_one_flag(flag):
    class Remote(Counter):
        def step(self, action):
            return self.observe(), 1.0, flag, False, {}

    runner = Runner(ENV, Remote, 0)
    runner.reset(0)
    with pytest.raises(RunError, match=r"terminated is .*, not true or false"):
        runner.step(np.zeros((1, 1), np.float32))


@pytest.mark.parametrize("copies", [False, True])
@pytest.mark.parametrize(("change", "is_lost"), [(1e-9, True), (1e-3, False), (1e-15, False)])
def test_a_reading_that_float32_flattens_gets_a_notice(change, is_lost, copies, monkeypatch):
    class Fine(Counter):
        observation_space = Dict(a=Discrete(2), b=Box(0, 99, (2,), np.float64))

        def observe(self):
            return {"a": 0, "b": np.array([self.t, 1 + change * (self.t % 2)])}

    monkeypatch.setattr(precision, "WATCHED_STEPS", 5)
    said = []
    with notices.channel(said.append):
        parts = parts_of(TINY, env=(lambda: gym.vector.SyncVectorEnv([Fine] * 2)) if copies else Fine)
        parts.collector.collect(parts.policy, Progress())
    assert [text[:57] for text in said] == [
        "Feature 3 of the observation is too large for its changes"
    ] * is_lost
