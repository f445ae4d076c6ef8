"""Episodes that terminate at a fixed length: a time limit in disguise, or a real deadline."""

import gymnasium as gym
import numpy as np
import pytest
import torch

from rltrain.agents.auto.deadline import SPAN, Deadline
from rltrain.base.spec import Progress, Spec
from rltrain.networks.categorical import Situation
from tests.rigs import agent_of, buffer_of, random_steps, transition
from tests.support import auto_after, parts_of

LINE = Spec((2,), 1, False)
DAYS = 4


def ending(length, end="terminated"):
    return transition(action=[0.0], end=end, age=length - 1)


@pytest.mark.parametrize(
    ("episodes", "length", "ends_early"),
    [
        ([9, 9], None, True),
        ([9, 9, 9], 9, False),
        ([4, 9, 9, 9, 2], 9, True),
        ([9, 9, 4, 9], None, True),
        ([9, 9, 9, 10], None, True),
        ([-9, -9, -9], None, False),
        ([-12, 9, 9, 9], None, True),
    ],
)
def test_a_deadline_is_the_longest_length_three_times_in_a_row(episodes, length, ends_early):
    """A negative length stands for a truncated episode."""
    deadline = Deadline()
    for each in episodes:
        deadline.add(ending(abs(each), "terminated" if each > 0 else "truncated"))
    assert (deadline.pace.item(), deadline.ends_early) == (
        pytest.approx(1 / length if length else 0),
        ends_early,
    )


def test_the_time_is_centred_and_zero_without_a_deadline():
    deadline, ages = Deadline(), torch.tensor([0.0, 5, 10])
    assert not deadline.time(ages).any()
    for _ in range(3):
        deadline.add(ending(10))
    np.testing.assert_allclose(deadline.time(ages), [[-SPAN, 1], [0, 1], [SPAN, 1]], atol=1e-6)


class Harvest(gym.Env):
    """Waiting lets a crop grow by 1. Harvesting sells it, and costs 1."""

    action_space = gym.spaces.Discrete(2)
    observation_space = gym.spaces.Box(0, DAYS, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.crop = self.day = 0
        return np.zeros(2, np.float32), {}

    def step(self, action):
        reward = self.crop - 1 if action else 0
        self.crop, self.day = 0 if action else self.crop + 1, self.day + 1
        return np.float32([self.crop, self.day]), reward, self.day == DAYS, False, {}


def test_the_last_step_before_a_real_deadline_is_played_differently():
    parts = auto_after(Harvest, 3000, "noise.epsilon_steps=1000 noise.epsilon_end=0.1")
    obs = torch.tensor([[day, day] for day in range(DAYS)], dtype=torch.float32)
    assert parts.policy.act(obs.numpy()).tolist() == [0] * (DAYS - 1) + [1]
    values = parts.agent.q_value(obs[[0, -1]], torch.tensor([0, 1])) * parts.agent.reward_unit
    assert values.tolist() == pytest.approx([2, 2], abs=0.4)


class Rent(gym.Env):
    """Each step costs 1, and a little more for missing a cue. Nothing shows how many are left."""

    action_space = observation_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 20
        return self.look(), {}

    def look(self):
        self.cue = self.np_random.uniform(-0.8, 0.8, 1).astype(np.float32)
        return self.cue

    def step(self, action):
        self.left -= 1
        reward = -1 - 0.5 * abs(action - self.cue).item()
        return self.look(), reward, self.left == 0, False, {}


def test_a_hidden_time_limit_does_not_pass_for_luck():
    parts, cues = auto_after(Rent, 2500), torch.linspace(-0.7, 0.7, 3)[:, None]
    agent, left = parts.agent, np.array([20, 10, 1])
    np.testing.assert_allclose(parts.policy.act(cues.numpy()), cues, atol=0.15)
    state = Situation(agent.normalizer(cues), agent.deadline.time(torch.tensor(20.0 - left).float()))
    values = agent.critics[0](state, cues).value.detach() * agent.reward_unit
    np.testing.assert_allclose(values, -left, rtol=0.2, atol=0.5)
    assert not agent.terminates


class HighRent(Rent):
    def step(self, action):
        obs, reward, *rest = super().step(action)
        return obs, reward - 99, *rest


@pytest.mark.filterwarnings("ignore:The reward is nearly constant")
def test_a_large_constant_is_subtracted_once_the_endings_prove_to_be_a_deadline():
    parts, cues = auto_after(HighRent, 1500, "train.warmup_steps=50"), torch.linspace(-0.7, 0.7, 3)[:, None]
    np.testing.assert_allclose(parts.policy.act(cues.numpy()), cues, atol=0.2)
    values = parts.agent.q_value(cues, cues) * parts.agent.reward_unit
    assert values.tolist() == pytest.approx([-986] * 3, rel=0.005)  # over 1 to 20 steps left, with gamma 0.99


def test_replay_holds_each_transitions_ages():
    parts = auto_after(Rent, 50)
    columns = parts.buffer.ring.columns
    assert columns["age"][17:22].tolist() == [17, 18, 19, 0, 1]
    assert columns["next_age"][17:22].tolist() == [19, 20, 20, 2, 3]


def test_a_users_network_gets_no_further_input():
    agent = parts_of("agent=auto agent.network._target_=tests.networks.test_own:Dropping", env=Harvest).agent
    assert agent.deadline is None


def after_an_ending(reward, **keys):
    """Other steps cost 1."""
    agent, buffer = agent_of("auto", LINE, hidden=[], **keys), buffer_of(LINE)
    step = random_steps(LINE, 3, np.random.default_rng(0))
    step.reward[:], step.terminated[:], step.truncated[:] = [-1, -1, reward], [False, False, True], False
    agent.before_store(buffer, step)
    return agent, buffer


def test_where_failing_ends_an_episode_the_horizon_grows_and_the_temperature_has_a_ceiling():
    agent, buffer = after_an_ending(-10, temperature=1.0)
    for agent.updates, horizon in [(0, 4), (5000, 16), (20_000, 200)]:
        agent.on_cycle(buffer, Progress())
        assert agent.current_gamma == pytest.approx(1 - 1 / horizon)
        assert agent.log_temperature[0][0].exp().item() == pytest.approx(0.2 * 5 / horizon, rel=1e-4)


def test_the_horizon_starts_in_full_where_ending_is_the_goal_or_the_networks_are_trained():
    assert after_an_ending(0, fast_horizon=1000)[0].current_gamma == 0.995
    agent, _ = after_an_ending(-10, fast_horizon=1000)
    agent.adopt(agent.weights())
    assert agent.current_gamma == 0.995


def test_a_teams_members_count_as_one_episode():
    deadline = Deadline(members=3)
    for _ in range(8):
        deadline.add(ending(9))
    assert not deadline.pace
