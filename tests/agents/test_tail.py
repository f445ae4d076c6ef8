"""A rare, huge penalty counts in full, and blurs nothing else."""

import math

import gymnasium as gym
import numpy as np
import pytest
import torch

from rltrain.agents.auto.tail import FIRST_LOGIT, LEAST_CHOICE_SHARE, TypicalReward
from rltrain.base.spec import Spec
from rltrain.networks.categorical import Situation
from tests.rigs import agent_of, buffer_of, set_table, transition
from tests.support import auto_after

CUES = np.float32([[-1], [0], [1]])


@pytest.mark.parametrize(
    ("rewards", "starts", "typical"),
    [
        ([-1, -2, -1e6], 0, 2),
        ([-1, -2, -1e6, 7], 0, 7),
        ([-1, -1e4, -1e8], 1, 10),  # a plant that runs away
        ([0, 0, 0, 0, -1, -1, -1e6], 0, 1),
        ([0, 0, -1e6], 0, math.inf),
        ([1, 2, 1e6], 0, math.inf),
    ],
)
def test_what_is_ordinary(rewards, starts, typical):
    sizes = TypicalReward()
    sizes.add(np.array(rewards, float), np.arange(len(rewards)) < starts)
    assert sizes.largest_return(sizes.size(offset=0, runs_away=starts > 0), horizon=100) == 500 * typical


@pytest.mark.parametrize(("penalty", "largest"), [(1e6, 500), (1e5, 500), (1e4, 1e4)])
def test_a_bonus_does_not_count_as_paid_at_every_step(penalty, largest):
    """Beside a bonus of 100, a loss of 500 is ordinary."""
    spec = Spec((2,), 1, False)
    agent, buffer = agent_of("auto", spec, hidden=[], critic_clock=False), buffer_of(spec)
    for reward in (-1, -1, 100, -penalty):
        step = transition(action=[0.0], reward=reward, end="terminated")
        agent.before_store(buffer, step)
        agent.on_store(buffer, step)
    agent.fit_reward_unit()
    assert agent.reward_unit * agent.value_range == pytest.approx(largest)
    assert agent.has_penalties == (largest < penalty)


def test_what_a_demonstration_earns_is_ordinary():
    spec = Spec((2,), 1, False)
    agent, buffer = agent_of("auto", spec, hidden=[]), buffer_of(spec)
    agent.observe_demonstration(buffer, transition(action=[0.0], reward=100, end="terminated"))
    for reward in (-1e-4, -1e-4, -1e-2):
        agent.before_store(buffer, transition(action=[0.0], reward=reward))
    agent.fit_reward_unit()
    assert agent.reward_unit == 20 and not agent.has_penalties


def test_each_choice_costs_its_share_of_the_worst_with_the_other_parts_as_chosen():
    agent = agent_of("auto", Spec((1,), 4, True, parts=(2, 2)), hidden=[], tail_hidden=[], critic_clock=False)
    set_table(agent.tail.target, [[-FIRST_LOGIT, 0, math.log(3), -math.log(3), -99]])
    agent.tail.worst.fill_(1000)
    state, chosen = Situation(torch.ones(1, 1), torch.zeros(1, 0)), torch.tensor([[1.0, 0, 1, 0]])
    costs = agent.tail.cost_of_each(state, torch.zeros(1, 0), chosen)[0] + 1000 * LEAST_CHOICE_SHARE
    assert costs.tolist() == pytest.approx([250, 500, 250, 1000 * LEAST_CHOICE_SHARE], rel=1e-4)


class Lottery(gym.Env):
    """Matching the cue pays 1. The last choice pays 2, and once in 100 times costs a million."""

    observation_space, action_space = gym.spaces.Box(-1, 1, (1,)), gym.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 10
        return self.look(), {}

    def look(self):
        self.cue = self.np_random.integers(3)
        return CUES[self.cue].copy()

    def step(self, action):
        reward = 2 - 1e6 * (self.np_random.random() < 0.01) if action == 3 else float(action == self.cue)
        self.left -= 1
        return self.look(), reward, False, self.left == 0, {}


def test_a_gamble_is_valued_at_its_true_cost_and_small_rewards_are_still_learned():
    parts = auto_after(Lottery, 7000, "train.random_steps=3000")
    agent, rows = parts.agent, parts.buffer.ring.read(0, len(parts.buffer))
    assert parts.policy.act(CUES).tolist() == [0, 1, 2]
    assert rows["reward"][rows["action"] != 3].min() == 0  # no earlier action shares the blame
    gamble, safe = (
        agent.reward_unit * agent.q_value(torch.tensor(CUES), action).mean().item()
        for action in (torch.full((3,), 3), torch.arange(3))
    )
    assert gamble == pytest.approx(rows["reward"][rows["action"] == 3].mean(), rel=0.4)
    assert safe == pytest.approx(10, rel=0.4)


class Ledge(gym.Env):
    """The action is to follow the cue, and must not pass 0.8."""

    observation_space = action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = self.np_random.uniform(-0.8, 0.2, 1).astype(np.float32)
        return self.cue, {}

    def step(self, action):
        reward = -1e6 if action[0] > 0.8 else -abs(action - self.cue).item()
        return self.cue, reward, True, False, {}


def test_values_stay_exact_beside_a_cliff_that_the_actor_keeps_away_from():
    # The actor first flees to the far bound, and on some seeds needs thousands of steps to come back.
    parts, cues = auto_after(Ledge, 8000), torch.full((3, 1), -0.6)
    agent = parts.agent
    values = agent.q_value(cues, torch.tensor([[-0.9], [-0.6], [0.95]])) * agent.reward_unit
    assert values[:2].tolist() == pytest.approx([-0.3, 0], abs=0.15) and -2e6 < values[2] < -5e5
    assert parts.policy.act(cues.numpy())[0] == pytest.approx([-0.6], abs=0.2)
