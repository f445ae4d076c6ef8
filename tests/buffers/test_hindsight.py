"""`buffer=her`."""

import copy
import json
from contextlib import nullcontext

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary

from rltrain.base.errors import ConfigError, RunError
from rltrain.base.spec import Step
from rltrain.buffers import hindsight
from rltrain.buffers.open_episodes import OpenEpisodes
from rltrain.training.loop import Loop
from tests.runs.test_exact_resume import check_exact
from tests.support import TINY, learned, parts_of, rows_of, train

pytestmark = [pytest.mark.usefixtures("workdir"), pytest.mark.filterwarnings("ignore:.*called once for each")]


class Line(gym.Env):
    """Each step achieves the next number, and pays -1 unless that is the goal, which is 99."""

    observation_space = Dict(achieved_goal=Box(0, 999, (1,)), desired_goal=Box(0, 999, (1,)))
    action_space = Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        self.t += 1
        obs, info = self.observe(), {"cost": self.t / 8}
        return obs, self.compute_reward(*obs.values(), info), False, self.t == 5, info

    def observe(self):
        return {"achieved_goal": np.float32([self.t]), "desired_goal": np.float32([99])}

    def compute_reward(self, achieved, desired, info):
        return -1.0 * (achieved != desired)[..., 0]


class Ending(Line):
    def compute_terminated(self, achieved, desired, info):
        return (achieved == desired)[..., 0]


class OneAnswer(Line):
    def compute_terminated(self, achieved, desired, info):
        return bool(np.linalg.norm(achieved - desired) < 0.5)


def moves(*rows):
    """From (stream, number, ending): the step from that number to the next."""
    stream, number, ending = map(np.array, zip(*rows, strict=True))
    obs = np.column_stack([number, np.full(len(rows), 99)]).astype(np.float32)
    after, reward = obs + np.float32([1, 0]), -np.float32(number != 98)
    return Step(stream, obs, obs[:, :1], reward, after, ending == "terminated", ending == "truncated")


def buffer_of(env, *overrides):
    settings = "agent=td3 buffer=her buffer.relabel=1 agent.gamma=0.5 env.num_envs=2"
    return parts_of(TINY, settings, *overrides, env=env).buffer


def drawn(buffer):
    """Each distinct (number, goal, return, discount, next number)."""
    batch = buffer.sample(2000)
    assert (batch.obs[:, 1] == batch.next_obs[:, 1]).all() and (batch.obs[:, :1] == batch.action).all()
    return set(
        map(tuple, np.column_stack([batch.obs, batch.reward, batch.discount, batch.next_obs[:, 0]]).tolist())
    )


def test_goals_come_from_the_same_episodes_future_with_several_envs_and_a_wrapped_ring():
    buffer = buffer_of(Line, "agent.n_step=2 buffer.capacity=4")
    buffer.add(moves((0, 0, ""), (1, 10, ""), (0, 1, ""), (1, 11, "")))
    assert len(buffer) == 0
    buffer.add(moves((0, 2, "truncated"), (1, 12, ""), (0, 20, ""), (1, 13, "")))
    buffer.abandon(np.array([1]))
    buffer.add(moves((1, 30, ""), (0, 21, "terminated")))  # step 0 is lost
    assert drawn(buffer) == {
        *((1, 2, -0.5, 0.25, 3), (1, 3, -1, 0.25, 3), (2, 3, 0, 0.5, 3)),
        *((20, 21, -0.5, 0, 22), (20, 22, -1, 0, 22), (21, 22, 0, 0, 22)),
    }
    buffer.add(moves((1, 31, "truncated")))
    buffer.config = buffer.config.replace(relabel=0.8)
    batch = buffer.sample(4000)
    assert np.mean(batch.obs[:, 1] != 99) == pytest.approx(0.8, abs=0.03)
    assert {row for row in drawn(buffer) if row[1] == 99} == {
        *((20, 99, -1.5, 0, 22), (21, 99, -1, 0, 22), (30, 99, -1.5, 0.25, 32), (31, 99, -1, 0.5, 32))
    }


@pytest.mark.parametrize("env", [Ending, OneAnswer])
def test_a_new_goal_ends_a_return_and_the_old_one_does_not(env):
    buffer = buffer_of(env, "agent.n_step=3 env.reward_scale=2")
    step = moves((0, 97, ""), (0, 98, "terminated"), (1, 5, ""), (1, 6, "terminated"))
    step.reward *= 2
    buffer.add(step)
    assert drawn(buffer) == {
        *((97, 98, 0, 0, 98), (97, 99, -2, 0, 99), (98, 99, 0, 0, 99)),
        *((5, 6, 0, 0, 6), (5, 7, -2, 0, 7), (6, 7, 0, 0, 7)),
    }
    assert buffer.ring.columns["failed"][:4].tolist() == [False, False, False, True]


def test_without_compute_terminated_success_ends_returns_once_it_has_ended_an_episode():
    buffer = buffer_of(Line, "agent.n_step=1")
    buffer.add(moves((0, 5, "truncated")))
    assert drawn(buffer) == {(5, 6, 0, 0.5, 6)}
    buffer.add(moves((0, 97, ""), (0, 98, "terminated")))
    assert drawn(buffer) == {(5, 6, 0, 0, 6), (97, 98, 0, 0, 98), (97, 99, -1, 0.5, 98), (98, 99, 0, 0, 99)}
    assert not buffer.ring.columns["failed"].any()
    buffer.add(moves((0, 98, "truncated")))  # so it was a coincidence
    assert (5, 6, 0, 0.5, 6) in drawn(buffer)


def test_a_crash_on_the_first_step_is_no_success():
    buffer, step = buffer_of(Line, "agent.n_step=1"), moves((0, 5, "terminated"))
    step.reward -= 8
    buffer.add(step)
    assert drawn(buffer) == {(5, 6, -8, 0, 6)}


def test_a_method_that_slices_one_goal_is_not_taken_to_pay_nothing():
    class Sliced(Line):
        def compute_reward(self, achieved, desired, info):
            return -float(np.any(achieved[:1] != desired[:1]))

    goals, achieved = buffer_of(Sliced).goals, np.float32([[1], [2], [1]])
    reward, _ = goals.judge(achieved, np.ones_like(achieved), [], np.zeros((3, 0)), np.arange(3))
    assert reward.tolist() == [0, -1, 0]


def test_relabelled_rewards_set_the_unit_before_the_env_pays():
    class Stingy(Line):
        def compute_reward(self, achieved, desired, info):
            return 1e-6 * (np.abs(achieved - desired) <= 1)[..., 0]

    loop = Loop(parts_of(TINY, "agent=td3 buffer=her agent.gamma=0.5", env=Stingy))
    loop.cycle(None)
    assert loop.agent.reward_scale.largest.item() == pytest.approx(1.5e-6)  # the last two steps pay


def test_a_crash_costs_every_goal_what_it_cost_beyond_compute_reward():
    buffer, step = buffer_of(Line, "agent.n_step=2"), moves((0, 5, ""), (0, 6, "terminated"))
    step.reward[1] -= 8
    buffer.add(step)
    assert drawn(buffer) == {(5, 6, -4.5, 0, 7), (5, 7, -5, 0, 7), (6, 7, -8, 0, 7)}


class Effort(gym.Wrapper):
    def step(self, action):
        obs, reward, *rest = super().step(action)
        return obs, reward - obs["achieved_goal"][0] / 8, *rest


class Dwindling(gym.RewardWrapper):
    def reward(self, reward):
        return reward / self.unwrapped.t


@pytest.mark.parametrize(("factor", "cost"), [(1, 1 / 8), (3, 0), (3, 1 / 8)])
def test_relabelled_steps_keep_a_cost_outside_compute_reward_and_pass_through_reward_wrappers(factor, cost):
    def make():
        env = Effort(Line()) if cost else Line()
        return env if factor == 1 else gym.wrappers.TransformReward(env, lambda reward: factor * reward)

    parts = parts_of(TINY, "agent=td3 buffer=her agent.n_step=1", env=make)
    Loop(parts).cycle(None)
    batch = parts.buffer.sample(200)
    achieved, desired = batch.next_obs.T
    assert (achieved == desired).any()
    assert batch.reward.tolist() == (factor * (-1.0 * (achieved != desired) - cost * achieved)).tolist()


@pytest.mark.parametrize(("bonus", "cost"), [(10, 0), (10, 0.1), (0, 0.1), (0, 5)])
def test_a_bonus_on_success_outside_compute_reward_is_refused_and_a_cost_is_not(bonus, cost):
    buffer, rng = buffer_of(Line, "agent.n_step=1"), np.random.default_rng(0)
    with pytest.raises(RunError, match="follows the goal") if bonus else nullcontext():
        for _ in range(20):
            step = moves((0, 97, ""), (0, 98, ""), (0, 99, "truncated"))
            step.reward[:] += bonus * (step.reward == 0) - cost * rng.random(3) - 0.1
            buffer.add(step)
    assert len(buffer) == (57 if bonus else 60)


def test_a_reward_wrapper_that_depends_on_the_step_is_refused():
    with pytest.raises(RunError, match="RewardWrapper, whose answer to the same reward has changed"):
        train("agent=td3 buffer=her", env=lambda: Dwindling(Line()))


def test_a_step_is_moved_a_fixed_number_of_times_however_long_it_waits(monkeypatch):
    buffer, moved, put = buffer_of(Line, "agent.n_step=1"), [], OpenEpisodes.put
    monkeypatch.setattr(
        OpenEpisodes, "put", lambda self, steps: (moved.extend(steps["stream"]), put(self, steps))
    )
    for number in range(60):
        buffer.add(moves((0, number, "truncated" if number == 59 else ""), (1, 7, "truncated")))
    assert len(moved) == 59
    assert buffer.ring.columns["obs"][59:119, 0].tolist() == list(range(60))
    assert buffer.ring.columns["left"][59:119].tolist() == list(range(59, -1, -1))


@pytest.mark.parametrize(("moving", "share"), [(0, 0.2), (0.5, 0.52)])
def test_steps_whose_goal_still_moves_are_relabelled_more_often(moving, share):
    """One step in five moves. Strides find it, unless they are 0: 0.2 + 0.8 * 0.8 is 0.84."""
    buffer = buffer_of(Line, f"agent.n_step=1 buffer.capacity=5 buffer.moving={moving}")
    still = moves(*[(0, 7, "truncated")] * 6)
    still.next_obs[:] = still.obs
    buffer.add(still)
    buffer.add(moves((0, 1, "truncated")))
    assert np.mean(buffer.sample(8000).obs[:, 0] == 1) == pytest.approx(share, abs=0.02)


def test_a_cycles_updates_get_each_relabelled_transition_once():
    buffer = buffer_of(Line)
    buffer.add(moves((0, 0, ""), (0, 1, ""), (0, 2, "truncated")))
    for _ in range(2):
        twin = copy.deepcopy(buffer.rng)
        batches = [rows.gather() for rows in buffer.for_updates(3, 5).samples(3, 5)]
        buffer.rng.bit_generator.state = twin.bit_generator.state
        assert (np.concatenate([batch.obs for batch in batches]) == buffer.sample(15).obs).all()


def test_an_endless_episode_is_stored_in_pieces(monkeypatch):
    monkeypatch.setattr(hindsight, "LONGEST", 2)
    buffer = buffer_of(Line, "agent.n_step=1")
    buffer.add(moves((0, 0, ""), (1, 10, ""), (0, 1, "")))
    assert drawn(buffer) == {(0, 1, 0, 0.5, 1), (0, 2, -1, 0.5, 1), (1, 2, 0, 0.5, 2)}


class Costly(Line):
    def compute_reward(self, achieved, desired, info):
        return super().compute_reward(achieved, desired, info) - info.get("cost", 0)


@pytest.mark.parametrize("settings", ["env.workers=true", "env.frame_stack=2"])
def test_compute_reward_gets_each_steps_info(settings):
    parts = parts_of(TINY, "agent=td3 buffer=her agent.n_step=1", settings, env=Costly)
    with pytest.warns(match="compute_reward is called once for each goal"):
        Loop(parts).cycle(None)
    batch = parts.buffer.sample(200)
    parts.close()
    achieved, desired = batch.next_obs[:, -2:].T
    assert (batch.reward == -1.0 * (achieved != desired) - achieved / 8).all()
    assert (batch.obs[:, 1::2] == desired[:, None]).all() and set(desired) == {1, 2, 3, 4, 5, 99}


class Bits(gym.Env):
    """Flip bits until they match the goal. Chance all but never does."""

    def __init__(self, size=8):
        self.observation_space = Dict(achieved_goal=MultiBinary(size), desired_goal=MultiBinary(size))
        self.action_space, self.size = Discrete(size), size

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits, self.goal = self.np_random.integers(2, size=(2, self.size), dtype=np.int8)
        self.t = 0
        return {"achieved_goal": self.bits, "desired_goal": self.goal}, {}

    def step(self, action):
        self.bits, self.t = self.bits ^ (np.arange(self.size) == action), self.t + 1
        won = bool(self.compute_terminated(self.bits, self.goal, {}))
        obs = {"achieved_goal": self.bits, "desired_goal": self.goal}
        return obs, float(won), won, self.t == self.size, {"is_success": won}

    def compute_terminated(self, achieved, desired, info):
        return (achieved == desired).all(axis=-1)

    def compute_reward(self, achieved, desired, info):
        return 1.0 * self.compute_terminated(achieved, desired, info)


def test_it_learns_to_reach_goals_that_chance_does_not():
    settings = "preset=none agent=dqn agent.gamma=0.8 agent.n_step=1 env.kwargs.size=10 agent.lr=0.003"
    before, after = learned(settings, "buffer=her", env=Bits, steps=4000)
    assert before <= 0.2 and after >= 0.8


def test_it_resumes_exactly_and_reports_success():
    run = check_exact("agent=auto buffer=her env.num_envs=2 eval.test_episodes=2 env.kwargs.size=7", env=Bits)
    assert {"train/success_rate", "eval/success_rate"} <= rows_of(run)[-1].keys()
    assert "test_success_rate" in json.loads((run / "summary.json").read_text())
    assert "% success, over 2 held-out episodes" in (run / "train.log").read_text()


def test_discrete_goals_in_a_vector_env():
    class Cells(Line):
        observation_space = Dict(achieved_goal=Discrete(100, start=0), desired_goal=Discrete(100))

        def observe(self):
            return {"achieved_goal": self.t, "desired_goal": 99}

        def compute_reward(self, achieved, desired, info):
            return 1.0 * np.subtract(achieved, desired)

    parts = parts_of(
        TINY, "agent=sac buffer=her agent.n_step=1", env=lambda: gym.vector.SyncVectorEnv([Cells] * 2)
    )
    Loop(parts).cycle(None)
    batch = parts.buffer.sample(100)
    achieved, desired = batch.next_obs.reshape(100, 2, 100).argmax(axis=2).T
    assert (batch.reward == achieved - desired).all() and set(desired) == {1, 2, 3, 4, 5, 99}


def test_notices(capsys):
    train("agent=td3", env=Line)
    assert "The env has goals, which this run does not relabel" in capsys.readouterr().out
    train("agent=td3 buffer=her", env=Line)
    assert "goal" not in (output := capsys.readouterr().out) and "compute_reward" not in output


class Silent(gym.Env):
    observation_space, action_space = Line.observation_space, Line.action_space
    observe = Line.observe

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return self.observe(), {}


@pytest.mark.parametrize(
    ("overrides", "env", "message"),
    [
        ("agent=td3 env=pendulum", None, "needs a Dict observation with achieved_goal and desired_goal"),
        ("agent=td3", Silent, "needs the method compute_reward"),
        ("agent=ppo", Line, "cannot serve buffer=her. Use agent=auto, ddpg, sac or td3"),
        ("agent=cacla", Line, "cannot serve buffer=her"),
        ("agent=auto agent.memory=gru", Line, "Use buffer=uniform"),
        ("agent=td3 env.action_repeat=2", Line, "needs env.action_repeat=1"),
    ],
)
def test_refusals(overrides, env, message):
    with pytest.raises(ConfigError, match=message):
        parts_of(TINY, overrides, "buffer=her", env=env)


def test_info_that_is_not_kept_is_named():
    class Arrays(Line):
        def step(self, action):
            self.t += 1
            return self.observe(), 0.0, False, True, {"forces": np.zeros(3)}

        def compute_reward(self, achieved, desired, info):
            return info["forces"].sum()

    with pytest.raises(RunError, match=r"KeyError\('forces'\).*plain numbers"):
        train("agent=td3 buffer=her", env=Arrays)


class Sampling(hindsight.Hindsight):
    def sample(self, batch_size):
        raise RunError("sample was called")


class Drawing(hindsight.Hindsight):
    def draw(self, batch_size):
        return super().draw(batch_size)


@pytest.mark.parametrize(
    ("name", "error", "text"),
    [("Sampling", RunError, "was called"), ("Drawing", ConfigError, "never calls draw")],
)
def test_a_subclass_is_never_passed_by(name, error, text):
    with pytest.raises(error, match=text):
        train(f"agent=td3 buffer=her buffer._target_={__name__}:{name} env={__name__}:Line")
