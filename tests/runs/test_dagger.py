"""`agent=bc` lets the clone play, and has the teacher label its steps."""

import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box

import rltrain
from rltrain.base.errors import ConfigError
from rltrain.base.waits import Abandoned
from rltrain.runs.dagger import label_episodes
from rltrain.training.selection import TEST_SEED
from tests.runs.test_demos import Cockpit, taught
from tests.runs.test_exact_resume import check_exact
from tests.support import TINY, interrupted, parts_of, summary_of, train

pytestmark = [pytest.mark.usefixtures("workdir"), pytest.mark.filterwarnings("ignore:The demonstrations")]
HERE = "tests.runs.test_dagger"


class Track(gym.Env):
    """Starts at 10, and ends at 13 or beyond. It has no time limit."""

    observation_space, action_space = Box(-99, 99, (1,)), Box(-4, 4, (1,))

    def reset(self, *, seed=None, options=None):
        self.place = 10.0
        return np.float32([self.place]), {}

    def step(self, action):
        self.place += float(action[0])
        return np.float32([self.place]), -1.0, self.place >= 13, False, {}


class Integrator:
    """Takes two steps on `Track`: 1.5, and 2.25."""

    def reset(self):
        self.total = 0

    def __call__(self, obs):
        self.total += 13 - obs[0]
        return [self.total / 2]


def table(obs):
    return {10: [3], 9: [4]}[round(obs[0])]


def clone_that_backs_away(teacher, *overrides):
    settings = f"agent=bc demos={HERE}:{teacher} train.demo_episodes=1 agent.hidden=[] agent.normalize=none"
    loop = taught(TINY, settings, "train.cycles=5", *overrides, env=Track)
    weight, bias = loop.agent.actor.parameters()
    weight.data.zero_()
    bias.data.fill_(np.arctanh(-1 / 4))
    return loop


def labelled(loop, env=None):
    label_episodes(loop, env, lambda: False)
    return loop.buffer.own.batch(np.arange(len(loop.buffer.own)))


@pytest.mark.parametrize("settings", ["env.num_envs=2", "env.frame_stack=2"])
def test_the_clones_states_get_the_answers_of_a_teacher_that_is_reset_for_each_episode(settings):
    loop = clone_that_backs_away("Integrator", settings)
    rows = labelled(loop, Track)
    # Episodes are cut at 4 times the teacher's 2 steps, and two cover the epoch's 10 updates.
    assert rows.obs[:, -1] == pytest.approx([10, 9, 8, 7, 6, 5, 4, 3] * 2)
    assert 4 * rows.action[:, 0] == pytest.approx([1.5, 3.5, 4, 4, 4, 4, 4, 4] * 2)
    loop.cycle(None)
    assert (len(loop.buffer.own), len(loop.buffer.demos)) == (16, 2)


def test_what_the_teacher_cannot_answer_is_left_out():
    with pytest.warns(UserWarning, match=r"table raised KeyError\(8\).*The clone had led it there"):
        rows = labelled(clone_that_backs_away("table"), Track)
    assert rows.obs[:, 0] == pytest.approx([10, 9] * 3) and (4 * rows.action[:, 0]).tolist() == [3, 4] * 3


def test_a_stop_leaves_no_half_of_a_round():
    loop, calls = clone_that_backs_away("Integrator"), iter(range(99))
    with pytest.raises(Abandoned):
        label_episodes(loop, Track, lambda: next(calls) > 12)
    assert not len(loop.buffer.own)


def test_labels_come_with_their_masks():
    settings = "agent=bc demos=tests.runs.test_demos:fly train.demo_episodes=1 env.action_mask=true"
    rows = labelled(taught(TINY, settings, env=Cockpit), Cockpit)
    assert rows.mask[:2].tolist() == [[False, True, True], [True, False, True]]
    assert set(rows.action[:, -1]) == {2}


def test_a_run_with_a_memory_is_told_what_the_clone_did(monkeypatch):
    run = train(
        "agent=ppo agent.memory=gru agent.memory_size=4 train.epochs=1 eval.episodes=0", "env=pendulum"
    )
    loop = taught(TINY, f"agent=bc env=pendulum demos={run} train.demo_episodes=1 eval.max_steps=6")
    teacher = rltrain.load_policy(run)
    monkeypatch.setattr("rltrain.runs.dagger.load_teacher", lambda *_: teacher)
    rows = labelled(loop)
    assert teacher.recall.state[0, -2] == pytest.approx(loop.policy.act(rows.obs[-1:])[0, 0], abs=1e-6)
    teacher.reset()
    assert 2 * rows.action[0] == pytest.approx(teacher(rows.obs[0]))


class Ledge(gym.Env):
    """Pays for each step near 0, from a start that is often far outside what one episode has shown."""

    observation_space, action_space = Box(-9, 9, (3,)), Box(-1, 1, (3,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.t = self.np_random.uniform(-2, 2, 3), 0
        return np.float32(self.place), {}

    def step(self, action):
        self.place, self.t = self.place + action, self.t + 1
        return np.float32(self.place), float(np.abs(self.place).max() < 0.3), False, self.t == 4, {}


def home(obs):
    return -obs


def gain_of(teacher):
    env, total = Ledge(), 0
    for seed in range(TEST_SEED, TEST_SEED + 30):
        obs, _ = env.reset(seed=seed)
        for _ in range(4):
            obs, reward, *_ = env.step(np.clip(teacher(obs), -1, 1))
            total += reward
    return total / 30


def shaky(obs):
    return -obs + np.random.normal(0, 0.1, 3)


@pytest.mark.parametrize(
    ("teacher", "share", "least", "most"),
    [("home", 1, 0, 0.45), ("home", 0.1, 0.95, 1), ("shaky", 0.1, 0.95, 1)],
)
def test_asking_makes_up_for_demonstrations_that_cover_little(teacher, share, least, most):
    settings = "agent.hidden=[32] agent.batch_size=32 agent.lr=0.01 train.cycles=2 train.train_steps=50"
    settings += f" agent=bc demos={HERE}:{teacher} train.demo_episodes=1 train.demo_share={share}"
    run = train(
        settings, "train.rollout_steps=1 train.epochs=4 eval.episodes=0 eval.test_episodes=30", env=Ledge
    )
    assert least <= summary_of(run)["test_return"] / gain_of(home) <= most


class Restless(Integrator):
    def __init__(self):
        self.rng = np.random.default_rng(0)

    def __call__(self, obs):
        return np.tanh(super().__call__(obs)) + self.rng.normal() + np.random.normal()


def test_it_resumes_exactly_with_a_noisy_teacher_that_has_state():
    check_exact(f"agent=bc env=pendulum demos={HERE}:Restless train.demo_episodes=2")


def test_a_resume_needs_the_teacher_unless_it_is_told_not_to_ask():
    teacher = train("agent=dqn env=cartpole train.epochs=1")
    run = interrupted(32, f"agent=bc env=cartpole demos={teacher} train.demo_episodes=1")
    shutil.rmtree(teacher)
    with pytest.raises(ConfigError, match=r"resume with train\.demo_share=1"):
        rltrain.resume(run)
    assert summary_of(rltrain.resume(run, ["train.demo_share=1"]))["status"] == "finished"
    with pytest.raises(ConfigError, match="cannot fall below 1"):
        rltrain.resume(run, ["train.demo_share=0.5", "train.epochs=3"])


def test_a_resume_runs_a_strangers_teacher_only_with_trust(monkeypatch):
    Path("pilot.py").write_text("def fly(obs):\n    return 0\n")
    monkeypatch.setattr("rltrain.runs.launch.record_own", lambda config: None)
    run = interrupted(32, "agent=bc env=cartpole demos=./pilot.py:fly train.demo_episodes=1")
    with pytest.raises(ConfigError, match=r"open .*pilot\.py:fly"):
        rltrain.resume(run)
    assert summary_of(rltrain.resume(run, trust=True))["status"] == "finished"
    Path("pilot.py").write_text("def fly(obs):\n    return 1\n")
    with pytest.raises(ConfigError, match="or has changed"):
        rltrain.resume(run, ["train.epochs=3"])


def test_a_dataset_cannot_be_asked():
    assert parts_of(TINY, "agent=bc env=cartpole demos=flights").config.train.demo_share == 1
    with pytest.raises(ConfigError, match="A dataset cannot label"):
        train("agent=bc env=cartpole demos=flights train.demo_share=0.5")
