"""A user's env, taken as it is."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import rltrain
from rltrain.base import archive
from rltrain.base.errors import ConfigError, RunError
from rltrain.base.spec import Progress
from tests.support import TINY, parts_of, rows_of, summary_of, train, words
from tests.toys import Counter, with_spaces

pytestmark = pytest.mark.usefixtures("workdir")
IMAGE = spaces.Box(0, 255, (8, 8, 3), np.uint8)


def stored(env, *overrides):
    """The transitions of one cycle, as the buffer gives them."""
    parts = parts_of(TINY, "agent.n_step=1 agent.gamma=0.5 buffer=uniform", *overrides, env=env)
    parts.buffer.add(parts.collector.collect(parts.policy, Progress()))
    return parts.buffer.batch(np.arange(len(parts.buffer)))


def pairs(batch):
    first = [rows.reshape(len(rows), -1)[:, -1].tolist() for rows in (batch.obs, batch.next_obs)]
    return list(zip(*first, strict=True))


def test_a_discrete_space_that_starts_below_zero():
    env = with_spaces(spaces.Discrete(3, start=-1), spaces.Discrete(3, start=-1))
    policy = rltrain.load_policy(train("agent=dqn", env=env))
    assert set(env.seen) == {-1, 0, 1}
    assert policy(-1) in (-1, 0, 1)


@pytest.mark.parametrize(("space", "count"), [(spaces.MultiDiscrete([2, 3]), 6), (spaces.MultiBinary(3), 8)])
def test_joint_actions_arrive_in_the_envs_shape(space, count):
    env = with_spaces(action_space=space)
    train("agent=dqn", env=env)
    assert {action.shape for action in env.seen} == {space.shape}
    assert len({tuple(action) for action in env.seen}) == count


@pytest.mark.parametrize(
    "space",
    [
        spaces.Tuple([spaces.Discrete(3), spaces.Box(-1, 1, (2,))]),
        spaces.Dict(
            arm=spaces.Dict(at=spaces.Box(-1, 1, (2, 2)), on=spaces.MultiBinary(2)), x=spaces.Discrete(2)
        ),
        spaces.Dict(camera=IMAGE, speed=spaces.Box(-1, 1, (2,))),
        IMAGE,
    ],
    ids=["tuple", "nested", "image and vector", "small image"],
)
def test_observations_train_and_deploy(space):
    actions = spaces.Box(np.full((2, 3), -5.0), np.full((2, 3), -1.0), dtype=np.float64)
    run = train("agent=ddpg env.frame_stack=2 env.num_envs=2 train.epochs=1", env=with_spaces(space, actions))
    policy = rltrain.load_policy(run)
    first, second = policy(space.sample()), policy(space.sample())
    assert summary_of(run)["updates"] == 6
    assert actions.contains(first)
    assert not np.array_equal(first, second)


def test_blackjack_is_45_inputs():
    assert parts_of(TINY, "agent=dqn env=blackjack").spec.obs_shape == (45,)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"observation_space": spaces.Text(4)}, "No agent can serve a Text space"),
        (
            {"action_space": spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1)])},
            "agent=ddpg cannot serve the mixed actions.*ppo",
        ),
    ],
)
def test_spaces_that_are_refused(given, message):
    with pytest.raises(ConfigError, match=message):
        train("agent=ddpg", env=with_spaces(**given))


def test_an_env_that_reuses_its_array():
    class Reusing(Counter):
        array = np.zeros(1, np.float32)

        def observe(self):
            self.array[0] = self.t
            return self.array

    assert pairs(stored(Reusing))[:2] == [(0, 1), (1, 2)]


@pytest.mark.parametrize("reward", [2, np.int8(2), np.float32(2), np.array(2.0), np.array([2.0])], ids=repr)
def test_any_kind_of_number_is_a_reward(reward):
    env = type("Paying", (Counter,), {"reward": lambda self: reward})
    assert stored(env).reward.tolist() == [2.0] * 16


@pytest.mark.parametrize("frames", [False, True], ids=["vectors", "frames"])
def test_no_pair_spans_a_reset_of_two_envs(frames):
    class Shown(Counter):
        observation_space = IMAGE

        def observe(self):
            return np.full(IMAGE.shape, self.t, np.uint8)

    lengths = itertools.cycle([3, 5])
    batch = stored(
        lambda: (Shown if frames else Counter)(next(lengths)),
        "env.num_envs=2 env.frame_stack=2 eval.episodes=0",
    )
    assert pairs(batch)[0::2] == [(t % 3, t % 3 + 1) for t in range(8)]
    assert pairs(batch)[1::2] == [(t % 5, t % 5 + 1) for t in range(8)]
    assert batch.discount.tolist() == [0.5] * 16


def test_repeats_stacks_wrappers_and_kwargs():
    batch = stored(
        Counter,
        "env.kwargs.length=5 env.action_repeat=2 env.frame_stack=2",
        "env.wrappers=[{_target_:gymnasium.wrappers.ClipReward,max_reward:0.5}]",
    )
    assert batch.next_obs[:4].tolist() == [[0, 2], [2, 4], [4, 5], [0, 2]]
    assert batch.reward[:4].tolist() == [1, 1, 0.5, 1]


def test_numbers_in_info_are_logged():
    class Chatty(Counter):
        def info(self):
            odd = {"odd": np.array(3)} if self.t % 2 else {}
            rest = {"name": "x", "map": np.ones(3), "none": None, "nan": np.nan, "=1+1": 2}
            return odd | rest | {"arm": {"load": np.float32(2)}, "is_success": self.total == 10}

    row = rows_of(train("env.kwargs.length=10", env=Chatty))[0]
    means = {name: value for name, value in row.items() if "info/" in name and "final" not in name}
    assert means == {"info/odd": 3, "info/=1+1": 2, "info/arm/load": 2, "info/is_success": 1 / 48}
    assert (row["train/success_rate"], row["eval/success_rate"]) == (0.25, 1)
    assert all(name[0].isalpha() for name in row)  # none is a spreadsheet's formula


class Lucky(Counter):
    def info(self):
        return {"is_success": True} if self.np_random_seed % 4 == 0 else {}


def test_is_success_may_be_given_only_when_true(command):
    class Terse(Counter):
        def info(self):
            return {"is_success": True} if self.total == 10 else {}

    scoring = "eval", "numpy:zeros_like", f"env={__name__}:Lucky", "--episodes", 8
    assert "is_success 0.25" in command(*scoring)[1]
    assert rows_of(train("train.epochs=1", env=Terse))[0]["train/success_rate"] == 0.25


def test_an_episode_that_never_ends(capsys):
    run = train("env.kwargs.length=-1 eval.max_steps=25", env=Counter)
    assert summary_of(run)["best_return"] == 25
    assert capsys.readouterr().out.count("stopped at eval.max_steps=25") == 1


FAULTY = """\
import numpy as np
from tests.toys import Counter

class Faulty(Counter):
    def step(self, action):
        obs, reward, *rest = super().step(action)
        if self.total == 37:
            {fault}
        return obs, reward, *rest
"""


@pytest.mark.parametrize(
    ("fault", "message", "workers"),
    [
        ("obs[0] = np.nan", "the observation[0] is nan", False),
        ("reward = -np.inf", "the reward is -inf", False),
        ("obs = np.zeros(2)", "the observation does not fit", False),
        ("1 / 0", 'faulty.py", line 8, in step', True),
        ("raise SystemExit(0)", "it raised SystemExit(0)", False),
    ],
)
def test_a_fault_at_step_37(fault, message, workers, command, workdir):
    (workdir / "faulty.py").write_text(FAULTY.format(fault=fault))
    settings = f"env=./faulty.py:Faulty env.workers={workers} checkpoint.every_seconds=0 hydra.run.dir=run"
    code, _, errors = command(*words(TINY, settings))
    assert code == 1
    assert "The env failed at step 37" in errors
    assert message in errors
    assert summary_of(workdir / "run")["status"] == "failed"
    policy = rltrain.load_policy("run", "last")
    assert policy.env_steps == 32
    assert np.isfinite(policy([1.0])).all()
    for file in workdir.glob("run/checkpoints/replay/*"):
        assert all(np.isfinite(column).all() for column in archive.read(file).values())


def test_nan_is_named_by_its_key():
    env = with_spaces(spaces.Dict(arm=spaces.Box(0, 1, (2,)), leg=spaces.Box(0, 1, (2,))))
    env.observe = lambda self: {"arm": [0, 0], "leg": [0, np.inf if self.t else 0]}
    with pytest.raises(RunError, match=r"step 1: the observation\['leg'\]\[1\] is inf"):
        train(env=env)


def test_a_late_config_error_keeps_the_run(workdir):
    class Late(Counter):
        def step(self, action):
            return super().step(action)[: 4 if self.total == 37 else 5]

    with pytest.raises(RunError, match="step must return"):
        train("hydra.run.dir=run checkpoint.every_seconds=0", env=Late)
    assert rltrain.load_policy("run", "last").env_steps == 32


def test_three_lives_score_21():
    class Game(Counter):
        def reset(self, *, seed=None, options=None):
            return super().reset(seed=seed)[0], {"lives": 3}

        def step(self, action):
            super().step(action)
            return self.observe(), 7.0 * (self.t % 2), self.t == 6, False, {"lives": 3 - self.t // 2}

    learning = "env.terminal_on_life_loss=true env.reward_max=1"
    assert summary_of(train(learning, env=Game))["best_return"] == 21
    batch = stored(Game, learning)
    assert batch.reward[:6].tolist() == [1, 0] * 3
    assert batch.discount[:6].tolist() == [0.5, 0] * 3


def test_a_factory_must_make_a_new_env_each_time():
    env = Counter()
    with pytest.raises(ConfigError, match="gave the same env twice"):
        train(env=lambda: env)
    env.total = 0
    train("eval.episodes=0", env=lambda: env)
    assert env.total == 96


@pytest.mark.parametrize(
    "name", ["./my envs/é.py:make", "./my envs/é.py:Thing-v0", "pkg_of_envs.more:Other-v0"]
)
def test_ways_to_name_an_env(name, workdir, monkeypatch):
    monkeypatch.setattr(gym.envs.registration, "registry", dict(gym.registry))
    source = (
        "import gymnasium as gym\r\nfrom tests.toys import Counter\r\nmake = lambda **kw: Counter(**kw)\r\n"
    )
    for file, env_id in (("my envs/é.py", "Thing-v0"), ("pkg_of_envs/more.py", "Other-v0")):
        (workdir / file).parent.mkdir()
        (workdir / file).write_text(f"{source}gym.register({env_id!r}, make)  # naïve\r\n", "utf-8-sig")
    run = rltrain.train([*words(TINY), f"env={name}", "env.kwargs.length=7"])
    assert summary_of(run)["best_return"] == 7


@pytest.mark.parametrize(
    ("source", "override", "message"),
    [
        ("class Reach: ...", "env=./own.py:Raech", "has no Raech. Did you mean Reach?"),
        ("", "env=./own.py", "as in env=./own.py:MyEnv"),
        ("", "env=./missing.py:Reach", "There is no file"),
        ("x = 1\nundefined", "env=./own.py:Reach", "own.py, line 2)"),
        ("def (", "env=./own.py:Reach", "own.py, line 1)"),
        ("raise ModuleNotFoundError(name='gym')", "env=./own.py:Reach", "imports the old Gym"),
        ("from tests.toys import Counter", "env=./own.py:Counter env.kwargs.size=3", "argument 'size'"),
        ("raise SystemExit", "env=./own.py:Reach", 'under `if __name__ == "__main__":`'),
        ("from tests.toys import *; env = Counter()", "env=./own.py:env", "must be a class or function"),
    ],
)
def test_mistakes_in_naming_an_env(source, override, message, command, workdir):
    (workdir / "own.py").write_text(source)
    code, _, errors = command(*words(TINY, override))
    assert (code, errors.count("\n")) == (2, 1)
    assert message in errors


def test_a_registered_env_whose_package_is_missing(monkeypatch):
    monkeypatch.setitem(gym.registry, "Gone-v0", gym.envs.registration.EnvSpec("Gone-v0", "gone_away:Env"))
    with pytest.raises(ConfigError, match="No module named 'gone_away'"):
        train("env=Gone-v0")


def test_a_fault_in_the_constructor_shows_the_users_traceback(command, workdir):
    (workdir / "own.py").write_text("def make():\n    1 / 0")
    code, _, errors = command(*words(TINY), "env=./own.py:make")
    assert code == 1
    assert 'own.py", line 2, in make' in errors


def test_a_file_inside_a_package_imports_its_neighbours(workdir):
    (workdir / "src/robots").mkdir(parents=True)
    (workdir / "src/robots/__init__.py").touch()
    (workdir / "src/robots/base.py").write_text("from tests.toys import Counter")
    (workdir / "src/robots/arm.py").write_text("from .base import Counter")
    assert parts_of(TINY, "env=./src/robots/arm.py:Counter").spec.obs_shape == (1,)


def test_an_env_that_fails_to_close_spoils_nothing(capsys):
    class Stuck(Counter):
        def close(self):
            raise OSError("port busy")

    assert summary_of(train(env=Stuck))["status"] == "finished"
    assert capsys.readouterr().err.count("The env raised OSError('port busy') as it was closed.") == 3
