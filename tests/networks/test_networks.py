"""Shapes, initial weights, the normaliser and the policies' distributions."""

import math

import numpy as np
import pytest
from torch import nn

from rltrain.base.spec import Spec
from tests.rigs import agent_of, set_table

BOX, CHOICE = Spec((24,), 4, False), Spec((24,), 4, True)


def shapes(network):
    return [tuple(m.weight.shape) for m in network.modules() if isinstance(m, nn.Linear | nn.Conv2d)]


def test_the_classic_split_critic():
    agent = agent_of("ddpg", BOX, hidden=[64, 32], critic_input="split")
    assert shapes(agent.critics) == [(64, 24), (64, 4), (32, 128), (1, 32)]
    assert shapes(agent.actor) == [(64, 24), (32, 64), (4, 32)]


def test_the_nature_cnn():
    spec = Spec((4, 84, 84), 6, True, (1, 84, 84), frame_stack=4)
    network = agent_of("dqn", spec, cnn="nature", hidden=[512], dueling=False).network
    assert shapes(network) == [(32, 4, 8, 8), (64, 32, 4, 4), (64, 64, 3, 3), (512, 3136), (6, 512)]


def test_dqn_starts_from_hes_initialisation_and_a_small_last_layer():
    *hidden, last = agent_of("dqn", CHOICE, hidden=[200, 100]).network.layers
    deviations = [layer.linear.weight.std().item() for layer in hidden]
    assert deviations == pytest.approx([math.sqrt(2 / 24), math.sqrt(2 / 200)], rel=0.05)
    assert 2.9e-3 < last.linear.weight.abs().max() <= 3e-3


def samples(name, discrete, outputs, mask=None, **keys):
    size = len(outputs) if discrete else 1
    policy = agent_of(name, Spec((1,), size, discrete), hidden=[], **keys).policy()
    set_table(policy.network, [outputs])
    obs, mask = np.ones((20_000, 1), np.float32), mask and np.tile(mask, (20_000, 1))
    return policy.sample(obs, mask, np.random.default_rng(0)), policy.act(obs, mask)[0]


def test_choices_are_drawn_by_the_softmax_of_the_allowed():
    drawn, greedy = samples("ppo", True, [0, 9, math.log(3)], [True, False, True])
    assert np.bincount(drawn) / len(drawn) == pytest.approx([0.25, 0, 0.75], rel=0.04)
    assert greedy == 2


def test_ppo_keeps_its_draws_unclipped_so_that_their_probabilities_are_true():
    drawn, mean = samples("ppo", False, [1.5], log_std=math.log(0.5))
    assert (drawn.mean(), drawn.std(), mean.item()) == pytest.approx((1.5, 0.5, 1), abs=0.01)


def test_sac_squashes_its_draws():
    drawn, mean = samples("sac", False, [0.5, math.log(0.3)])
    raw = np.arctanh(drawn)
    assert (raw.mean(), raw.std(), mean.item()) == pytest.approx((0.5, 0.3, math.tanh(0.5)), abs=0.01)
