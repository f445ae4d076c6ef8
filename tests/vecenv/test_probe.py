"""What the probe finds out about a user's env, and what the run then does."""

import json
import shutil
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
import pytest
import yaml
from gymnasium.spaces import Box, Dict, Discrete

import rltrain
from rltrain.base.errors import ConfigError
from rltrain.base.spec import Progress
from scripts.resume.kill_test import differences
from tests.kinds import Crew, Drift, Undeclared
from tests.support import TINY, evaluated, interrupted, parts_of, rows_of, summary_of, train
from tests.toys import Counter

pytestmark = pytest.mark.usefixtures("workdir")


class Days(Counter):
    """Each reset goes to the next day, and a seed goes back to the first. Only the reward shows the day."""

    day = 0

    def reset(self, *, seed=None, options=None):
        self.day = self.day + 1 if seed is None else 0
        return super().reset(seed=seed)

    def reward(self):
        return float(self.day)


class AtTheEnd(Days):
    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.day = 0
        return Counter.reset(self, seed=seed)

    def step(self, action):
        result = super().step(action)
        self.day += result[3]
        return result


@pytest.mark.parametrize(
    ("env", "settings"),
    [(Days, "eval.episodes=0 env.workers=true"), (AtTheEnd, "")],
)
def test_an_env_that_rewinds_when_seeded_trains_on_all_its_data(env, settings):
    run = train(settings, env=env)
    assert [row["train/return"] for row in rows_of(run)] == [15, 60]  # days 0 to 3, then 4 to 8
    assert rltrain.load_policy(run).config.env.reseed is False


class Series(Counter):
    """The place moves on with each step, and only the observation shows it."""

    observation_space = Box(0, 1e4, (2,))

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.rows = iter(range(10**4))
        return super().reset(seed=seed)

    def observe(self):
        return np.float32([next(self.rows), self.np_random.random()])


def test_a_place_in_the_data_that_moves_with_each_step():
    parts = parts_of(TINY, env=Series)
    assert parts.collector.collect(parts.policy, Progress()).next_obs[-1, 0] == 17


@pytest.mark.parametrize(("env", "settings"), [(AtTheEnd, ""), (Series, "env.num_envs=2")])
def test_a_run_that_seeds_only_its_first_reset_resumes_exactly(env, settings):
    run = rltrain.resume(interrupted(48, settings, env=env), env=env)
    assert "new episode" not in (run / "train.log").read_text()
    assert differences(train(settings, env=env), run) == []


class Hidden(Counter):
    """Its days come from an iterator, and only the reward shows them."""

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.days = iter(range(10**4))
        self.today = [next(self.days)]
        return super().reset(seed=seed)

    def reward(self):
        return float(self.today[0])


class Flaky(AtTheEnd):
    """Each copy fails at its step 45."""

    observation_space = Box(0, np.inf, (1,), np.float64)

    def observe(self):
        assert self.total != 45
        return np.array([1.7e9 + self.t])


class Board(Days):
    def __init__(self):
        super().__init__()
        self.bits = 1 << 2000


@pytest.mark.parametrize("env", [Hidden, Flaky, Board])
def test_neither_a_failure_nor_an_odd_attribute_hides_a_finding(env):
    config = parts_of(TINY, env=env).config.env
    assert config.reseed is False
    assert [list(pair) for pair in config.obs_offsets] == ([[0, 1.7e9]] if env is Flaky else [])


def test_the_only_env_resumes_exactly_after_its_probe():
    class Careless(Counter):
        def reset(self, *, seed=None, options=None):
            self.t = 0
            return self.observe(), {}

        def reward(self):
            return self.np_random.random()

    run = rltrain.resume(interrupted(32, "eval.episodes=0", env=Careless), env=Careless)
    assert differences(train("eval.episodes=0", env=Careless), run) == []


def test_an_env_that_moves_on_only_as_a_long_episode_ends():
    assert parts_of(TINY, "env.kwargs.length=288", env=AtTheEnd).config.env.reseed is False


class Maze(Counter):
    """Only a seed builds a new one, so every reset needs a seed."""

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.width, self.walls = 10, np.random.default_rng(seed).random(10)
        return super().reset(seed=seed)


def test_an_env_that_builds_its_layout_from_the_seed_keeps_getting_one():
    assert parts_of(TINY, "env.kwargs.length=288", env=Maze).config.env.reseed is True


def test_an_earlier_releases_run_goes_on_with_all_the_data():
    run = train("env.reseed=true", env=Days)
    stored = yaml.safe_load((run / "config.yaml").read_text())
    del stored["format"]
    (run / "config.yaml").write_text(yaml.safe_dump(stored))
    rltrain.resume(run, ["train.epochs=3"])
    assert [row["train/return"] for row in rows_of(run)] == [0, 0, 20]  # the open episode, then days 1 to 4


class Shift(Counter):
    observation_space = Box(0, np.inf, (1,), np.float64)

    def __init__(self, start=1.7e9):
        super().__init__()
        self.start = start

    def observe(self):
        return np.array([self.start + self.t], float)


def test_what_was_found_for_one_run_is_not_taken_for_another(command):
    run = train(env=Shift)
    assert command("--config-path", run, "env.kwargs.start=0", "hydra.run.dir=again")[0] == 0
    assert rltrain.load_policy("again").config.env.obs_offsets == []
    with pytest.raises(ConfigError, match=r"subtracts 1.7e\+09 from feature 0.*needs 0"):
        train(f"init_from={run} env.kwargs.start=0", env=Shift)


def test_an_evaluation_env_of_its_own_is_probed_too(command):
    run = train(f"eval.env.id={__name__}:Days eval.episodes=3 eval.confirm_episodes=0", env=Counter)
    assert rows_of(run)[0]["eval/return"] == 10  # days 0, 1 and 2
    code, output, errors = command(
        "eval", "numpy:zeros_like", f"env={__name__}:Days", "--episodes", 3, "--json"
    )
    assert code == 0, errors
    assert json.loads(output)["returns"] == [0, 10, 20]


class Coin(Counter):
    """Draws few values, counts its episodes, and remembers whether it was seeded."""

    episodes = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episodes, self.was_seeded = self.episodes + 1, seed is not None
        self.side = int(self.np_random.random() < 0.1)
        return self.observe(), {}


@pytest.mark.parametrize("env", [Counter, Coin, Drift, Crew])
def test_other_envs_get_a_seed_at_every_reset_and_no_offset(env):
    config = parts_of(TINY, "agent=ppo", env=env).config.env
    assert (config.reseed, config.obs_offsets) == (True, [])


def precise(start, change):
    class Fine(Counter):
        observation_space = Dict(a=Discrete(2), b=Box(-np.inf, np.inf, (2,), np.float64))

        def observe(self):
            return {"a": 0, "b": np.array([self.t, start + change * self.t])}

    return Fine


@pytest.mark.parametrize("copies", [False, True])
@pytest.mark.parametrize(
    ("start", "change", "offset"),
    [(1, 1e-9, 1), (1.7e9, 1, 1.7e9), (1, 1e-3, 0), (1, 1e-15, 0), (2e6, 1e4, 0)],
)
def test_a_reading_keeps_the_changes_that_float32_would_lose(start, change, offset, copies):
    env = precise(start, change)
    parts = parts_of(TINY, env=(lambda: gym.vector.SyncVectorEnv([env] * 2)) if copies else env)
    obs = parts.collector.collect(parts.policy, Progress()).obs
    np.testing.assert_allclose(obs[:, 3], start + change * obs[:, 2].astype(float) - offset, rtol=1e-6)


@pytest.mark.parametrize(
    ("reading", "offset"),
    [
        (lambda t: 1.7e9 + 60 * t + 60_000 * (t > 5), 1.7e9),  # a market closes overnight
        (lambda t: 1.7e9 + t if t else 0, 1.7e9 + 1),
        (lambda t: 1.7e9 + 1e-5 * t, 1.7e9),
    ],
)
def test_a_clock_that_jumps_or_ticks_finely(reading, offset):
    class Ticks(Counter):
        observation_space = Box(0, np.inf, (1,), np.float64)

        def observe(self):
            return np.array([reading(self.t)], float)

    assert [list(pair) for pair in parts_of(TINY, env=Ticks).config.env.obs_offsets] == [[0, offset]]


def test_a_large_reading_gets_its_offset_where_the_probe_may_take_no_step():
    config = parts_of(TINY, "eval.episodes=0 env.replay=false", env=precise(1.7e9, 1)).config
    assert [list(pair) for pair in config.env.obs_offsets] == [[3, 1.7e9]]


class Clock(gym.Env):
    """Pays for telling whether a timestamp's second is odd."""

    observation_space, action_space = Box(0, np.inf, (1,), np.float64), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.odd = int(self.np_random.integers(2))
        return np.array([1.7e9 + self.odd]), {}

    def step(self, action):
        reward = float(action == self.odd)
        return self.reset()[0], reward, True, False, {}


def test_such_a_reading_is_learned_from_and_deployed(command, session):
    settings = "agent=ppo agent.lr=0.03 train.rollout_steps=64 agent.batch_size=64 train.train_steps=8"
    run = train(settings, "eval.episodes=8", env=Clock)
    policy = rltrain.load_policy(run)
    assert [policy([1.7e9 + odd]) for odd in (0, 1)] == [0, 1]
    again = rltrain.load_policy(train(settings, f"init_from={run} seed=4 train.train_steps=0", env=Clock))
    assert again.config.env.obs_offsets == policy.config.env.obs_offsets
    assert command("export", run, "--output", "p.onnx")[0] == 0
    model = session("p.onnx")
    assert model.run(None, {"obs": np.array([[1.7e9], [1.7e9 + 1]])})[0].tolist() == [0, 1]
    code, output, _ = command("export", run, "--output", "p.c")
    assert code == 0 and ("100% of the choices are the same" in output or not shutil.which("cc"))


class Annealed(gym.ObservationWrapper):
    """Its attributes look like a normaliser's."""

    def __init__(self, env):
        super().__init__(env)
        self.noise_mean, self.noise_std, self.step_count, self.last = 0.0, 1.0, 0, 0.0

    def observation(self, obs):
        self.step_count, before, self.last = self.step_count + 1, self.last, float(obs[0])
        return obs + before + self.noise_std / self.step_count * self.np_random.normal()


def test_a_wrapper_that_only_counts_is_left_alone():
    parts = parts_of(TINY, env=lambda: Annealed(Drift()))
    evaluated(parts)
    steps = sum(episode.length + 1 for episode in parts.evaluator.arena.play(parts.policy, [0]))
    assert parts.collector.envs.statistics() is None
    assert parts.evaluator.arena.hosts[0].simulator.adapter.env.step_count > steps + 1


class ScaledReward(gym.RewardWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.sizes = np.zeros(1)

    def reward(self, reward):
        self.sizes += abs(reward)
        return reward / self.sizes.item()


class Centered(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.stats = {"sum": 0.0, "count": 0}

    def observation(self, obs):
        self.stats = {"sum": self.stats["sum"] + obs, "count": self.stats["count"] + 1}
        return obs - self.stats["sum"] / self.stats["count"]


def test_statistics_may_lie_in_a_dict():
    declared = type("Declared", (Centered,), {"running_statistics": ("stats.sum", "stats.count")})
    parts = parts_of(TINY, env=lambda: declared(Drift()))
    assert parts.collector.envs.statistics()["values"][0]["stats.count"] == 1


@pytest.mark.parametrize("wrapper", [Undeclared, ScaledReward, Centered])
def test_a_wrapper_that_learns_from_earlier_episodes_must_say_what_it_is(wrapper):
    with pytest.raises(
        ConfigError, match=rf"{wrapper.__name__} puts out depends on.*running_statistics = \(\)"
    ):
        parts_of(TINY, env=lambda: wrapper(Drift()))
    task = type("Task", (wrapper,), {"running_statistics": ()})
    assert summary_of(train("train.epochs=1", env=lambda: task(Drift())))["status"] == "finished"


@dataclass(frozen=True)
class Settings:
    clip: float = 10.0


@pytest.mark.parametrize("settings", ["", "eval.episodes=0"])
def test_so_must_one_with_frozen_settings_or_around_the_only_env(settings):
    def env():
        wrapper = Undeclared(Drift())
        wrapper.settings = Settings()
        return wrapper

    with pytest.raises(ConfigError, match="Undeclared puts out depends on"):
        parts_of(TINY, settings, env=env)


def test_draws_from_torch_that_only_a_step_makes(workdir):
    (workdir / "own.py").write_text(
        "import gymnasium as gym\nfrom tests.toys import Counter\nclass Own(Counter):\n"
        "    def reward(self):\n        import torch\n        return torch.rand(1).item()\n"
    )
    first = train("env=./own.py:Own train.epochs=1")
    assert rltrain.load_policy(first).config.env.uses_torch is True
