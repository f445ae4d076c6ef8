"""What an env gives is checked against its spaces, and its spaces against the policy's."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

import rltrain
from rltrain.base.errors import ConfigError, RunError
from rltrain.base.spec import Progress
from rltrain.config.schema import EvalConfig
from rltrain.noise import Noise
from rltrain.training import collector, episodes
from rltrain.vecenv.codecs.actions import action_codec
from rltrain.vecenv.codecs.agreement import difference
from rltrain.vecenv.codecs.codec import Codec
from rltrain.vecenv.codecs.spaces import describe, rebuild
from rltrain.vecenv.failures import Failures
from rltrain.vecenv.opening import open_evaluation
from tests.support import TINY, config_of, parts_of, rows_of, train
from tests.toys import Counter, with_spaces
from tests.vecenv.test_codecs import elements

pytestmark = pytest.mark.usefixtures("workdir")
IMAGE, UNIT = Box(0, 255, (4, 5, 1), np.uint8), Box(-1, 1, (1,))
ENV = config_of("env=pendulum").env


def codec(obs=UNIT, action=UNIT, method=False, **keys):
    return Codec(Codec.describe(obs, action, method), ENV.model_copy(update=keys))


def runner(env, **keys):
    known = {"reseed": True, "obs_offsets": []}  # so that no probe runs
    return open_evaluation(ENV.model_copy(update=known | keys), env, 0, Failures("stop")).hosts[0].simulator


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
    assert codec(Box(0, 9, (2, 1))).encode([[1, 2]]).tolist() == [[1, 2]]
    assert codec(UNIT).encode(0.5).tolist() == [[0.5]]
    assert codec(IMAGE).encode(np.ones((4, 5), np.uint8)).shape == (1, 1, 4, 5)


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
    actions = [both.decode([i]) for i in np.flatnonzero(flags)]
    assert [[value for *_, value in elements(space, action)] for action in actions] == allowed
    if np.shape(np.array(mask, object)) in ((6,), (3, 3)) and not isinstance(space, MultiBinary):
        with pytest.raises(ValueError, match=r"needs a run with env\.joint_actions=true"):
            by_part.masks.read(mask)
    else:
        parts = np.split(by_part.masks.read(mask)[0], by_part.masks.starts[1:])
        rows = itertools.product(*map(np.flatnonzero, parts))
        assert [by_part.actions.numbers(np.array(row)).tolist() for row in rows] == allowed


@pytest.mark.parametrize("mask", [[1, 0, 1, 1], np.array([[1, 0], [1, 1]])])
def test_a_mask_that_reads_both_ways_is_refused(mask):
    class Either(with_spaces(action_space=MultiDiscrete([2, 2]))):
        def reset(self, **kwargs):
            return super().reset(**kwargs)[0], {"action_mask": mask}

    with pytest.raises(ConfigError, match=r"two ways.*a tuple with an array.*env\.joint_actions=true"):
        train("agent=dqn", env=Either)
    assert codec(action=MultiDiscrete([2, 2]), joint_actions=True).masks.read([0, 1, 1, 1]).tolist() == [
        [0, 1, 1, 1]
    ]


def masked(space, mask_at):
    class Masked(with_spaces(action_space=space)):
        def reset(self, **kwargs):
            return super().reset(**kwargs)[0], self.info()

        def info(self):
            return {} if mask_at(self.t) is None else {"action_mask": mask_at(self.t)}

    return Masked


@pytest.mark.parametrize(
    ("space", "mask_at", "cause"),
    [
        (MultiBinary(3), lambda t: np.int8([1, t % 2, 1]), "never leaves a choice.*2 leaves it open"),
        (Discrete(3), lambda t: [0, 0, 0], "never allows any action"),
        (Discrete(2), lambda t: [1, 0] if t else None, "none at its first reset"),
    ],
)
def test_masks_that_cannot_be_meant_as_they_are_read(space, mask_at, cause):
    with pytest.raises((ConfigError, RunError), match=cause):
        train("agent=dqn", env=masked(space, mask_at))


def test_a_binary_mask_that_sometimes_leaves_a_choice():
    env = masked(MultiBinary(3), lambda t: np.int8([1, 2 * (t % 2), 0]))
    train("agent=dqn", env=env)
    assert {tuple(action) for action in env.seen} == {(1, 0, 0), (1, 1, 0)}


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
    policy = rltrain.load_policy(train("agent=dqn env.max_episode_steps=99", env=Dials))
    assert policy([1], [False, True, False, True]).tolist() == [1, 1]
    assert policy([1], ([1, 0], [0, 1])).tolist() == [0, 1]
    with pytest.raises(ValueError, match=r"needs one\. Call policy\(obs, info"):
        policy([1])
    with pytest.raises(ValueError, match="mask does not fit"):
        policy([1], [1, 1, 1])
    with pytest.raises(ValueError, match=r"shape is \(2,\), and the space's is \(1,\)"):
        policy([1, 1], [1, 1, 1, 1])


def test_only_a_last_step_may_lack_its_mask():
    class Early(with_spaces(action_space=Discrete(2))):
        def reset(self, **kwargs):
            return super().reset(**kwargs)[0], {"action_mask": [1, 0]}

    for length, first_step in ((1, None), (2, RunError)):
        env = runner(lambda length=length: Early(length), action_mask=True)
        env.reset(0)
        if first_step:
            with pytest.raises(RunError, match="or from an action_masks"):
                env.step(np.zeros(1, int))
        else:
            assert env.step(np.zeros(1, int)).view.mask.tolist() == [[True, True]]


class Slots(Counter):
    """Only the slot that the step names is free."""

    observation_space, action_space = (
        Dict(t=Counter.observation_space, action_mask=MultiBinary(3)),
        Discrete(3),
    )

    def observe(self):
        return {"t": super().observe(), "action_mask": np.int8(np.arange(3) == self.t % 3)}

    def step(self, action):
        is_illegal = action != self.t % 3
        return *super().step(action)[:4], {"illegal": is_illegal}


class SlotsByMethod(Slots):
    observation_space, observe = Counter.observation_space, Counter.observe

    def action_masks(self):
        return np.arange(3) == self.t % 3


@pytest.mark.parametrize(
    ("agent", "env"),
    [
        ("dqn", Slots),
        ("auto", Slots),
        ("ppo", lambda: gym.vector.SyncVectorEnv([Slots] * 2)),
        ("random", SlotsByMethod),
    ],
)
def test_masks_are_obeyed_with_no_key_unless_it_is_false(agent, env):
    for key, is_obeyed in (("", True), ("env.action_mask=false", False)):
        parts = parts_of(TINY, f"agent={agent}", key, env=env)
        parts.collector.collect(parts.policy, Progress())
        assert (parts.collector.take_metrics()["info/illegal"] == 0) == is_obeyed


def test_a_repeat_ends_where_the_mask_forbids_its_action():
    class Stock(Counter):
        action_space = Discrete(2)

        def action_masks(self):
            return [self.t % 5 < 3, self.t % 5 >= 3]

        def step(self, action):
            assert self.action_masks()[action]
            return super().step(action)

    parts = parts_of(TINY, "agent=dqn env.action_repeat=2", env=Stock)
    assert parts.collector.collect(parts.policy, Progress()).next_obs[:6, 0].tolist() == [2, 3, 5, 7, 8, 10]


def test_a_mask_that_a_wrapper_removes_is_not_ignored_in_silence():
    flat = "agent=dqn env.wrappers=[gymnasium.wrappers.FlattenObservation]"
    with pytest.raises(ConfigError, match="a wrapper removes it"):
        parts_of(TINY, flat, env=Slots)
    assert not parts_of(TINY, flat, "env.action_mask=false", env=Slots).spec.masked


def test_whole_numbers_to_add_to_logits_are_no_mask():
    class Additive(Counter):
        action_space, action_masks = Discrete(3), np.array([0, 0, -(10**9)])

    with pytest.raises(RunError, match="true or 1 for an allowed action"):
        parts_of(TINY, "agent=dqn", env=Additive)


def test_a_loaded_policy_finds_its_mask_in_the_observation():
    policy = rltrain.load_policy(train("agent=dqn", env=Slots))
    assert [policy({"t": [0], "action_mask": mask}) for mask in np.eye(3, dtype=np.int8)] == [0, 1, 2]


class Heedless(Noise):
    def act(self, policy, obs, mask):
        return np.zeros(len(obs), int), {}


def test_a_part_that_ignores_the_mask_is_refused():
    with pytest.raises((ConfigError, RunError), match="chose an action that the env's mask forbids"):
        train(f"agent=dqn noise=none noise._target_={__name__}:Heedless", env=Slots)


class Charger(Counter):
    """Learns its limit at a reset."""

    def __init__(self, at=1):
        super().__init__()
        self.resets_left = at

    def reset(self, **kwargs):
        self.resets_left -= 1
        self.action_space = Box(10, 50, (1,)) if self.resets_left <= 0 else Box(-1, 1, (1,))
        return super().reset(**kwargs)

    def step(self, action):
        assert self.action_space.contains(action)
        return super().step(action)


def test_a_space_that_is_replaced_in_reset():
    assert 10 <= rltrain.load_policy(train(env=Charger))([0]) <= 50
    with pytest.raises((ConfigError, RunError), match=r"changed its spaces.*runs from 10 to 50"):
        train("env.kwargs.at=3", env=Charger)
    with pytest.raises(ConfigError, match="a wrapper still has the old one"):
        train(env=lambda: gym.wrappers.RescaleAction(Charger(), -1, 1))


@pytest.mark.parametrize(
    ("length", "settings", "score"), [(60, "", 60), (-1, "env.max_episode_steps=150", 150), (-1, "", 20)]
)
def test_evaluation_plays_to_the_envs_own_limit(length, settings, score, monkeypatch):
    monkeypatch.setattr(EvalConfig, "step_limit", 20)
    monkeypatch.setattr(episodes, "LONGEST_EPISODE", 100)
    parts = parts_of(TINY, f"eval.max_steps=null env.kwargs.length={length}", settings, env=Counter)
    arena = parts.evaluator.arena
    assert [episode.score for episode in arena.play(parts.policy, range(2))] == [score] * 2
    assert arena.hosts[0].simulator.adapter.env.unwrapped.total == (100 + 20 if score == 20 else 2 * score)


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
        lows = [0, -1] if "eval" in copies else [0, -1, -1]  # the probe has a copy of its own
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

    env = runner(Listing)
    with pytest.raises(RunError, match="info is a list, not a dict"):
        env.step(np.zeros((1, 1), np.float32))


@pytest.mark.parametrize("flag", ["False", np.zeros(2, bool), -0.5])
def test_an_ending_that_is_not_one_flag(flag):
    class Remote(Counter):
        def step(self, action):
            return self.observe(), 1.0, flag, False, {}

    env = runner(Remote)
    with pytest.raises(RunError, match=r"terminated is .*, not true or false"):
        env.step(np.zeros((1, 1), np.float32))
