"""Interrupted in mid-episode and resumed equals unbroken, for everything under conf/."""

import signal
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import rltrain
from rltrain.base.errors import ConfigError, Interrupted
from rltrain.base.loading import locate
from rltrain.config.arguments import parse
from rltrain.runs import checkpoints, launch
from scripts.resume.kill_test import differences
from tests.support import TINY, config_of, rows_of, sigterm_at, summary_of, train
from tests.toys import Counter

pytestmark = pytest.mark.usefixtures("workdir")

# The ring wraps, episodes end before and after the stop, and the stop falls inside an epoch.
SHORT = "train.epochs=3 train.cycles=2 env.max_episode_steps=13 ++tuned.replay.capacity=30"
STOP = 48
ENVS = {"continuous": ["pendulum"], "discrete": ["cartpole", "elevator"]}
FITTED = {"normalizer", "moments"}  # all the weights of an agent that doesn't learn
TAUGHT = "demos=tests.toys:lean train.demo_episodes=2"
options = parse([]).options


def shipped():
    """For each case, the commands that might serve it."""
    # Hindsight resumes in test_demos.py, and an agent which learns brings its buffer and noise along.
    covered = {("buffer", "her")}
    for name in options("agent"):
        config = config_of(f"agent={name} preset=none")
        agent = locate(config.agent.target)
        if agent.learns:
            covered |= {("buffer", config.buffer.name), ("noise", config.noise.name)}
        kinds = [kind for kind in agent.actions if kind in ENVS]
        for kind in kinds:
            engine = "fused" if agent.learns and kind == kinds[0] else "torch"
            commands = [f"agent={name} env={env} device.engine={engine}" for env in ENVS[kind]]
            commands = [f"{each} {TAUGHT}" for each in commands] if name == "bc" else commands
            yield pytest.param(commands, id=f"{name}-{kind}-{engine}")
    hosts = ["agent=ddpg env=pendulum", "agent=dqn env=cartpole", "agent=ppo env=cartpole"]
    for group in ("buffer", "noise"):
        for name in options(group):
            if (group, name) not in covered:
                yield pytest.param([f"{host} {group}={name}" for host in hosts], id=f"{group}={name}")


def check_exact(*overrides, env=None, stop=STOP):
    config, broken = config_of(TINY, SHORT, *overrides, env=env), Path("broken")
    with sigterm_at(stop):
        launch.start(config, broken, env)
    envs = checkpoints.read(broken / "checkpoints/last.pt")["loop"]["collector"]["envs"]
    assert any(each["state"]["length"] for each in envs["snapshots"])
    rltrain.resume(broken, env=env)
    assert "new episode" not in (broken / "train.log").read_text()
    assert differences(launch.start(config, None, env), broken) == []
    assert summary_of(broken)["status"] == "finished"
    return broken


@pytest.mark.parametrize("commands", list(shipped()))
def test_every_shipped_part(commands):
    for command in commands:
        try:
            run = check_exact(command, "env.num_envs=2")
        except ConfigError:
            continue
        learns = bool(checkpoints.read(run / "checkpoints/last.pt")["weights"].keys() - FITTED)
        assert (summary_of(run)["updates"] > 0) == learns
        return
    pytest.fail(f"None of {commands} runs.")


@pytest.mark.parametrize(
    "overrides",
    [
        "env=walker_balls env.kwargs.ball_every=3 eval.average_steps=40 agent.lr_decay_steps=100 "
        "train.warmup_steps=64 train.random_steps=56 agent.normalize=warmup",
        "env=ragdoll env.kwargs.ball_every=3 env.kwargs.rough=true env.num_envs=2 env.workers=true "
        "env.frame_stack=3 env.action_repeat=2 noise.perturb=episode",
        "agent=dqn env=taxi env.action_mask=true checkpoint.every_seconds=0",
        "agent=dqn env=elevator env.wrappers=[rltrain.envs.elevator.LearnerView] env.action_mask=true",
    ],
)
def test_options(overrides):
    check_exact("agent=ddpg", overrides)


def test_auto_with_a_deadline_and_a_huge_penalty():
    class Risky(gym.Env):
        action_space = observation_space = gym.spaces.Box(-1, 1, (1,))

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.left = 5
            return np.float32([0]), {}

        def step(self, action):
            self.left -= 1
            reward = -1e6 if self.np_random.random() < 0.1 else -1 - abs(action.item())
            return np.float32([self.np_random.uniform(-1, 1)]), reward, not self.left, False, {}

    check_exact("agent=auto env.step_seconds=0.001 device.engine=torch", env=Risky)
    row = rows_of(Path("broken"))[-1]
    assert row["train/deadline"] == 5 and 5 < row["train/ordinary_return"] < 50


def test_atari():
    pytest.importorskip("ale_py")
    check_exact(
        "agent=dqn env=pong buffer=prioritized env.kwargs.sticky_actions=0.25 env.max_episode_steps=90",
        "train.epochs=1 train.cycles=4 train.train_steps=1 eval.episodes=0",
    )


def test_the_comparison_sees_another_seed():
    wrong = differences(*(train(f"env=pendulum train.epochs=1 seed={seed}") for seed in (0, 1)))
    assert {name.split("/")[1] for name in wrong} == {
        "last",
        "best",
        "replay",
        "metrics",
        "curves",
        "summary",
    }


@pytest.mark.parametrize("agent", ["agent=ddpg env=pendulum", "agent=auto env=cartpole"])
def test_overlap_is_the_same_on_one_thread_or_two(agent, workdir):
    config = config_of(TINY, SHORT, agent, "train.overlap=true device.engine=fused")
    one = launch.start(config, workdir / "one", cores=1)
    with sigterm_at(STOP):
        launch.start(config, workdir / "two", cores=2)
    assert differences(one, launch.resume(workdir / "two", cores=2)) == []


def test_extending_a_run_that_finished_at_an_epochs_end_and_then_inside_one():
    short = train("env=pendulum", SHORT, "train.total_steps=32")
    for steps in (48, 80):
        rltrain.resume(short, [f"train.total_steps={steps}"])
    assert differences(short, train("env=pendulum", SHORT, "train.total_steps=80")) == []


def test_a_stop_during_evaluation_repeats_it():
    class Stopping(Counter):
        armed = True

        def reset(self, *, seed=None, options=None):
            if seed == 10_001 and Stopping.armed:
                Stopping.armed = False
                signal.raise_signal(signal.SIGTERM)
            return super().reset(seed=seed)

    with pytest.raises(Interrupted):
        train("hydra.run.dir=run", env=Stopping)
    assert differences(rltrain.resume("run", env=Stopping), train(env=Stopping)) == []


class Drifting(Counter):
    """Its seed and actions cannot restore it: it counts steps over all episodes."""

    def observe(self):
        return np.array([self.total + self.np_random.random() + np.random.random()], np.float32)

    def reward(self):
        return 0.0

    def state_dict(self):
        return {"t": self.t, "total": self.total}

    def load_state_dict(self, state):
        vars(self).update(state)


def test_an_envs_own_state_dict():
    check_exact("env.replay=false env.workers=true env.kwargs.length=99", env=Drifting)


def test_a_wrapper_without_state_dict_is_replayed():
    class Saving(Counter):
        def state_dict(self):
            return {"t": self.t}

        def load_state_dict(self, state):
            self.t = state["t"]

    check_exact(env=lambda: gym.wrappers.FrameStackObservation(Saving(), 3))


def test_an_env_that_draws_from_the_global_generator_and_cannot_load_its_state_dict():
    class Careless(Counter):
        def __init__(self):
            super().__init__()
            self.layout = np.random.random()

        def observe(self):
            return np.array([self.layout + np.random.random()], np.float32)

        def state_dict(self):
            return {"t": self.t}

    check_exact(env=Careless)


def test_an_env_that_ignores_its_seed_and_samples_its_spaces():
    class Unseeded(Counter):
        def __init__(self):
            super().__init__()
            self.observation_space = gym.spaces.Dict(at=gym.spaces.Box(0, 1, (2,)))

        def reset(self, *, seed=None, options=None):
            self.t = 0
            return self.observe(), {}

        def observe(self):
            return {"at": self.observation_space.sample()["at"] * self.np_random.random()}

    check_exact(env=Unseeded)


def test_auto_on_a_camera_beside_readings():
    camera = gym.spaces.Dict(
        camera=gym.spaces.Box(0, 255, (40, 38), np.uint8), speed=gym.spaces.Box(-1, 1, (2,))
    )

    class Camera(Counter):
        observation_space = camera

        def observe(self):
            return {
                "camera": self.np_random.integers(256, size=(40, 38), dtype=np.uint8),
                "speed": np.zeros(2),
            }

    run = check_exact("agent=auto env.frame_stack=2 train.overlap=true device.engine=fused", env=Camera)
    assert summary_of(run)["updates"] > 0
