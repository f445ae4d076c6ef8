"""PPO's advantages and loss in worked numbers."""

import math

import numpy as np
import pytest
import torch

from rltrain.agents.ppo import Experience
from rltrain.agents.returns import ReturnScale
from rltrain.base.spec import Spec, Step
from tests.rigs import agent_of, gradient_table, set_table

VALUES = [1, 2, 4, 8, 20]  # of the states


def ppo(discrete=True, **keys):
    spec = Spec((5,), 3 if discrete else 1, discrete, num_envs=2)
    plain = {"hidden": [], "lr": 0, "max_grad_norm": None, "scale_rewards": False, "entropy_weight": 0}
    agent = agent_of("ppo", spec, **plain | {"gamma": 0.5, "gae_lambda": 0.5, "clip": 0.2} | keys)
    set_table(agent.critic, VALUES)
    set_table(agent.actor.network, np.zeros((5, spec.action_size)))
    return agent


@pytest.mark.parametrize(("terminated", "middle"), [(False, 1 + 0.5 * 20 - 2), (True, 1 - 2)])
def test_advantages_stop_at_an_episodes_end_and_bootstrap_from_its_true_last_state(terminated, middle):
    # The envs alternate. The first goes 0, 1, ends in 4, then 2, 3; the second goes 3, 2, 1, 0.
    one_hot, ends = np.eye(5, dtype=np.float32), np.arange(6) == 2
    obs, next_obs = one_hot[[0, 3, 1, 2, 2, 1]], one_hot[[1, 2, 4, 1, 3, 0]]
    action, reward = np.zeros(6, np.int64), np.ones(6, np.float32)
    step = Step(np.arange(6) % 2, obs, action, reward, next_obs, ends & terminated, ends)
    agent = ppo()
    experience = agent.prepare(step)
    first = [1 + 0.25 * middle, middle, 1]
    second = [-5 + 0.25 * -2.125, -2 + 0.25 * -0.5, -0.5]
    assert experience.advantage.reshape(3, 2).T.tolist() == [first, second]
    assert (experience.value_target - experience.advantage).tolist() == [1, 8, 2, 4, 4, 2]


def minibatch(action, log_prob, mask=(True, True, True)):
    """States 0 and 1, whose advantages standardise to +-0.707, and whose values are 3 too low."""
    columns = ([action] * 2, [mask] * 2, log_prob, [15.0, 5.0], [4.0, 5.0])
    return Experience(torch.eye(5)[:2], *map(torch.tensor, columns))


@pytest.mark.parametrize(
    ("ratios", "counted", "moves"),
    [
        ((1.1, 0.9), (1.1, 0.9), [True, True]),
        ((2, 2), (1.2, 2), [False, True]),
        ((0.5, 0.5), (0.5, 0.8), [True, False]),
    ],
)
def test_the_clip_only_ever_takes_a_gain_away(ratios, counted, moves):
    agent = ppo(value_weight=0.25)
    metrics = agent.improve(minibatch(0, [math.log(1 / 3 / ratio) for ratio in ratios]))
    assert metrics["loss/actor"] == pytest.approx(-(counted[0] - counted[1]) * 0.5**0.5 / 2, rel=1e-5)
    assert gradient_table(agent.actor.network)[:2].any(axis=1).tolist() == moves
    assert metrics["loss/critic"] == 9
    assert gradient_table(agent.critic).tolist() == [-0.75, -0.75, 0, 0, 0]


def test_the_kl_penalty_pulls_back_what_the_clip_lets_go():
    agent = ppo(kl_weight=3)
    metrics = agent.improve(minibatch(0, [math.log(1 / 3 / ratio) for ratio in (2, 0.5)]))
    assert metrics["train/kl"] == pytest.approx(0.25)
    # Both rows are clipped. The penalty's slope is (ratio - 1) times that of the log-probability.
    expected = 3 / 2 * np.outer([1, -0.5], [2 / 3, -1 / 3, -1 / 3])
    assert gradient_table(agent.actor.network)[:2] == pytest.approx(expected, 1e-5)


def test_a_forbidden_action_has_no_probability_entropy_or_gradient():
    agent = ppo(entropy_weight=1)
    set_table(agent.actor.network, [[0, 50, 0]] * 5)
    metrics = agent.improve(minibatch(0, [math.log(0.5)] * 2, mask=(True, False, True)))
    assert metrics["train/entropy"] == pytest.approx(math.log(2))
    assert metrics["train/kl"] == pytest.approx(0, abs=1e-6)
    assert gradient_table(agent.actor.network)[0] == pytest.approx(np.array([-1, 0, 1]) * 0.5**0.5 / 4, 1e-4)


def test_a_state_that_allows_nothing_counts_as_no_choice():
    agent, obs, ends = ppo(), np.eye(5, dtype=np.float32)[:2], np.zeros(2, bool)
    mask = np.array([[False, False, False], [True, False, True]])
    step = Step(np.arange(2), obs, np.array([0, 2]), np.ones(2, np.float32), obs, ends, ends, {"mask": mask})
    experience = agent.prepare(step)
    assert experience.log_prob == pytest.approx([0, math.log(0.5)])
    agent.improve(Experience(*map(torch.as_tensor, experience)))
    assert gradient_table(agent.actor.network)[:2].any(axis=1).tolist() == [False, True]


def test_rewards_are_scaled_by_the_deviation_of_each_streams_discounted_sum():
    scale, reward = ReturnScale(2, 0.5), np.array([2, 4, 2, 4], np.float32)
    scale(reward, np.array([False, True, False, False]))
    sums = [2, 4, 3, 4, 3.5, 6, 3.75, 7]
    assert scale(reward, np.zeros(4, bool)) == pytest.approx(reward / np.std(sums))


@pytest.mark.parametrize("unit", [1, 1e-9])
def test_a_rare_penalty_counts_in_full_in_any_unit(unit):
    agent, reward = ppo(scale_rewards=True), np.array([0] * 400 + [-unit], np.float32)
    assert agent.return_scale(reward, np.ones(401, bool))[-1] == pytest.approx(-401 / 20)


def test_a_reward_clip_gives_a_notice_when_it_cuts():
    agent, reward = ppo(scale_rewards=True, reward_clip=10), np.array([0] * 400 + [-1], np.float32)
    with pytest.warns(UserWarning, match="cut off by agent.reward_clip=10"):
        assert agent.return_scale(reward, np.ones(401, bool))[-1] == -10


def test_advantages_are_standardised_in_any_unit():
    batch, gradients = minibatch(0, [math.log(1 / 3)] * 2), []
    for unit in (1, 1e-10):
        agent = ppo()
        agent.improve(batch._replace(advantage=unit * batch.advantage))
        gradients.append(gradient_table(agent.actor.network))
    assert gradients[0].any() and gradients[1] == pytest.approx(gradients[0])
