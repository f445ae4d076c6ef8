"""`env.action_rate` holds wherever a policy acts."""

import ctypes
import shutil
import subprocess
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import rltrain
from rltrain.base.errors import ConfigError
from rltrain.training.collector import Collector
from rltrain.vecenv.codecs.codec import Codec
from rltrain.vecenv.codecs.rate import RateLimit
from rltrain.vecenv.tapes import Tape, steps_of
from tests.support import config_of, train
from tests.toys import with_spaces

pytestmark = pytest.mark.usefixtures("workdir")
RATES, RATE = np.array([0.5, 0.01]), "env.action_rate=[0.5,0.01]"
EPISODES = []  # the actions that any Valves got


class Valves(gym.Env):
    observation_space, action_space = Box(-9, 9, (1,)), Box(np.float32([295, -1]), np.float32([302, 3]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.actions, self.length = [], self.np_random.integers(4, 8)
        EPISODES.append(self.actions)
        return np.float32([0]), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.actions.append(action.astype(float))
        return np.float32([len(self.actions)]), float(action[1]), False, len(self.actions) == self.length, {}


def next_step():
    return SyncVectorEnv([Valves] * 2)


def same_step():
    return SyncVectorEnv([Valves] * 2, autoreset_mode=AutoresetMode.SAME_STEP)


def bang_bang(obs):
    return [302, 3] if obs[0] % 2 else [295, -1]


def largest_changes(episodes):
    return np.concatenate([np.abs(np.diff(each, axis=0)) for each in episodes if len(each) > 1]).max(axis=0)


def codec_of(actions, *settings):
    return Codec(Codec.describe(Valves.observation_space, actions), config_of("env=pendulum", *settings).env)


def test_no_rounding_carries_a_change_over_the_limit():
    codec, rng = codec_of(Valves.action_space), np.random.default_rng(0)
    limit = RateLimit(codec.actions, RATES.tolist())
    first = limit.taken(rng.uniform(-1, 1, (20_000, 2)), limit.start(20_000))
    second = limit.taken(rng.choice([-5, -1, 1, 5], (20_000, 2)), limit.after(first))
    first, second = (codec.actions.numbers(rows).astype(float) for rows in (first, second))
    assert np.ptp(first, axis=0) == pytest.approx([7, 4], rel=1e-3)  # an episode's first is free
    assert (abs(second - first) <= RATES).all()
    assert np.median(abs(second - first), axis=0) == pytest.approx(RATES, rel=1e-3)


@pytest.mark.parametrize(
    "settings",
    [
        "env=tests.vecenv.test_action_rate:Valves agent=ppo env.frame_stack=2",
        "env=tests.vecenv.test_action_rate:next_step train.random_steps=48",
        "env=tests.vecenv.test_action_rate:same_step train.random_steps=48",
    ],
)
def test_training_keeps_it_and_the_policy_sees_its_last_action(settings, monkeypatch):
    steps, collect = [], Collector.collect
    monkeypatch.setattr(Collector, "collect", lambda *given: steps.append(collect(*given)) or steps[-1])
    EPISODES.clear()
    train(settings, RATE)
    assert (largest_changes(EPISODES) <= RATES).all() and (largest_changes(EPISODES) > RATES / 2).all()
    for step in steps:
        present = step.extras.get("present", np.ones(len(step.obs), bool))
        obs, after = step.obs[present, -4:], step.next_obs[present, -4:]
        assert (obs[:, 3] == (obs[:, 0] > 0)).all() and not obs[obs[:, 0] == 0].any() and after[:, 3].all()
        assert 1 + 2 * after[:, 2] == pytest.approx(step.reward[present], abs=1e-6)


def test_a_teacher_is_held_to_it_too():
    EPISODES.clear()
    teacher = "demos=tests.vecenv.test_action_rate:bang_bang train.demo_episodes=2"
    train("agent=bc", teacher, RATE, env=Valves)
    assert (largest_changes(EPISODES) <= RATES).all()
    assert any(np.allclose(each[:2], [[295, -1], [295.5, -0.99]], atol=1e-3) for each in EPISODES if each[1:])


def test_recorded_actions_become_what_an_agent_would_choose_unless_they_break_it():
    def steps(*actions):
        tape = Tape(observations=[[0]] * 4, actions=[[action] for action in actions], rewards=[0] * 3)
        return steps_of(tape, codec_of(Box(0, 10, (1,)), "env.action_rate=2"))

    step = steps(7, 9, 8.5)  # within 0 to 10, then 5 to 9, then 7 to 10
    assert step.action.ravel() == pytest.approx([0.4, 1, 0], abs=1e-4)
    assert step.obs[:, 1:].ravel() == pytest.approx([0, 0, 0.4, 1, 0.8, 1])
    with pytest.raises(ValueError, match=r"dimension 0 of action 2 changes by more than env\.action_rate"):
        steps(7, 9, 6.9)


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_loaded_and_exported_policies_keep_it(command, session):
    """They also apply a normalising wrapper's statistics, as the loaded policy does."""
    normalized = "env.wrappers=[gymnasium.wrappers.NormalizeObservation]"
    run = train("agent.actor_lr=0.03 env.frame_stack=2", RATE, normalized, env=Valves)
    assert [command("export", run, "--output", file)[0] for file in ("policy.onnx", "policy.c")] == [0, 0]
    subprocess.run(["cc", "-shared", "-fPIC", "policy.c", "-o", "policy.so", "-lm"], check=True)
    in_c, model = ctypes.CDLL(str(Path("policy.so").absolute())).policy_act, session("policy.onnx")
    policy, readings = rltrain.load_policy(run), np.float32([-9, -9, 9, 9, -9, 0, 9, -9])
    onnx_state, c_state, played = np.zeros((1, 6), np.float32), np.zeros(6, np.float32), []
    for step in range(1, len(readings)):
        frames, action, before = readings[step - 1 : step + 1], np.zeros(2, np.float32), c_state.copy()
        in_c(*(ctypes.c_void_p(each.ctypes.data) for each in (frames, before, action, c_state)))
        feed = {"obs": frames.reshape(1, 2, 1), "state": onnx_state}
        in_onnx, onnx_state = model.run(["action", "next_state"], feed)
        played.append([policy(frames[1:]), action, in_onnx[0]])
    loaded, *exported = episodes = np.array(played, float).swapaxes(0, 1)
    assert (largest_changes(episodes) <= RATES).all() and largest_changes(episodes).all()
    assert np.allclose(exported, loaded, rtol=0, atol=1e-3)
    policy.reset()
    assert (policy(readings[:1]) == loaded[0]).all()


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_it_is_exported_beside_a_memory_and_a_choice(command):
    env = with_spaces(Box(-1, 1, (2,)), Dict(gear=Discrete(3), pedal=Box(2, 5, (2,))))
    run = train("agent=ppo agent.memory=gru agent.memory_steps=4 env.action_rate=0.1 train.epochs=1", env=env)
    code, output, _ = command("export", run, "--output", "policy.c")
    assert code == 0 and "states differ by at most" in output


@pytest.mark.parametrize(
    ("actions", "rate", "cause"),
    [
        (Discrete(3), "1", "needs continuous actions"),
        (Box(0, 9, (2,)), "[1,2,3]", "has 3 numbers for 2 continuous dimensions"),
        (Box(0, 9, (2,), int), "[9,2]", "dimension 1 to 2, since it takes whole numbers"),
        (Box(0, 9, (2,)), "1e-6", "float32 is too coarse"),
        (Box(0, 9, (2,)), "0", "=0 must be a number above 0"),
    ],
)
def test_a_rate_that_cannot_hold_is_refused(actions, rate, cause):
    with pytest.raises(ConfigError, match=cause):
        codec_of(actions, f"env.action_rate={rate}")


def test_init_from_needs_it_on_both_sides():
    run = train("env=pendulum train.epochs=1")
    with pytest.raises(ConfigError, match=r"env\.action_rate is 0\.1, not null"):
        train(f"env=pendulum env.action_rate=0.1 init_from={run}")
