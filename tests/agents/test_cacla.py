"""CACLA in worked numbers. State 0 leads to state 1, gamma is 0.5, and the actor's action is 0.2."""

import math

import numpy as np
import pytest
import torch

from tests.rigs import both_engines, gradient_table, set_table, tabular, transition

MEAN = 0.2


def cacla(engine, critics=([0, 0],), frozen=None, **keys):
    still = {"actor_lr": 0, "critic_lr": 0, "scale_rewards": False, "standardize_td": False, "td_scale": 1}
    keys = still | {"mode": "cacla", "critics": len(critics), "target_every": 100 if frozen else 0} | keys
    rig = tabular("cacla", engine, 1, **keys)
    set_table(rig.agent.actor, [math.atanh(MEAN)] * keys.get("states", 2))
    for pool, tables in ((rig.agent.critics, critics), (rig.agent.frozen, frozen or ())):
        for network, table in zip(pool, tables, strict=False):
            set_table(network, table)
    return rig


def actor_targets(rig):
    """For each state, read from the last gradient of mean((action - target)²)."""
    return MEAN - gradient_table(rig.agent.actor) * rig.agent.config.batch_size / (2 * (1 - MEAN**2))


@pytest.mark.parametrize(
    ("keys", "end", "target"),
    [
        ({}, "truncated", 19),
        ({}, "terminated", 1),
        ({"scale_rewards": True, "scale_by": "horizon"}, None, 18.1),
        ({"scale_rewards": True, "scale_by": "horizon"}, "terminated", 0.1),
        ({"frozen": [[-99, 10]]}, None, 10),
    ],
)
def test_the_critics_target(keys, end, target):
    rig = cacla("torch", [[0, 20]], gamma=0.9, **keys)
    rig.buffer.add(transition(action=[0.0], reward=1, end=end))
    assert rig.learn()["loss/critic"] == pytest.approx(target**2, rel=1e-5)
    assert gradient_table(rig.agent.critics[0]) == pytest.approx([-2 * target, 0], rel=1e-5)


@both_engines
def test_the_frozen_critics_are_refreshed_every_so_many_updates(engine):
    rig = cacla(engine, [[0, 20]], [[0, 4]], target_every=3)
    rig.buffer.add(transition(action=[0.0]))
    assert [rig.learn()["loss/critic"] for _ in range(4)] == [4, 4, 4, 100]


@both_engines
def test_each_critic_draws_its_own_batch_from_all_transitions(engine):
    rig = cacla(engine, [[0, 0], [0, 0]])
    for state in (0, 1):
        rig.buffer.add(transition(state, [0.0], 1, end="terminated", exploratory=False))
    drawn = set()
    for _ in range(30):
        assert "loss/actor" not in rig.learn()
        drawn.add(tuple(int(gradient_table(critic).argmin()) for critic in rig.agent.critics))
    assert drawn == {(0, 0), (0, 1), (1, 0), (1, 1)}


@pytest.mark.parametrize(
    ("mode", "scale", "delta", "target"),
    [
        ("cacla", 3, 0.5, 0.6),
        ("cacla", 3, 0, None),
        ("cacla", 3, -0.5, None),
        ("td", 1, 0.5, 0.4),
        ("td", 3, 0.5, 0.8),
        ("td", 1, -0.5, 0),
        ("td", 1, 9, 1),
        ("td", 1, -9, -1),
        ("ptd", 3, 0.5, 0.8),
        ("ptd", 3, 9, 1),
        ("ptd", 3, -0.5, None),
    ],
)
def test_each_modes_target_for_the_action_0_6(mode, scale, delta, target):
    rig = cacla("torch", [[-99, 99]], [[3, 4]], mode=mode, td_scale=scale)
    rig.buffer.add(transition(action=[0.6], reward=1 + delta))
    assert ("loss/actor" in rig.learn()) == (target is not None)
    if target is not None:
        assert actor_targets(rig)[0] == pytest.approx(target, abs=1e-5)


@pytest.mark.parametrize("mode", ["cacla", "ptd", "td"])
@pytest.mark.parametrize("deltas", [(0.75, 0.25), (1.25, -0.25), (-0.25, 1.25)])
def test_an_action_must_beat_every_critic_and_weighs_by_their_mean(mode, deltas):
    rig = cacla("torch", [[-delta, 0] for delta in deltas], mode=mode)
    rig.buffer.add(transition(action=[0.6]))
    passes = min(deltas) > 0 or mode == "td"
    assert ("loss/actor" in rig.learn()) == passes
    if passes:
        assert actor_targets(rig)[0] == pytest.approx(0.6 if mode == "cacla" else 0.4)


@both_engines
def test_standardised_errors_are_divided_by_their_root_mean_square(engine):
    rig = cacla(engine, mode="td", standardize_td=True, batch_size=2)
    for state, reward in enumerate([1, -7]):
        rig.buffer.add(transition(state, [0.6], reward))
    rig.learn()
    assert actor_targets(rig) == pytest.approx(MEAN + np.array([1, -7]) / 5 * 0.4)


@both_engines
def test_a_transition_waits_with_its_error_and_meets_the_current_actor(engine):
    rig = cacla(engine, mode="ptd", batch_size=2)
    set_table(rig.agent.actor, [-2, -2])
    rig.buffer.add(transition(0, [0.6], 0.5))
    rig.buffer.add(transition(0, [-1.0], 9, exploratory=False))
    assert "loss/actor" not in rig.learn(5)  # it is not drawn a second time to fill the batch

    set_table(rig.agent.critics[0], [50, 0])  # it would not pass any more
    set_table(rig.agent.actor, [math.atanh(MEAN)] * 2)
    rig.buffer.add(transition(1, [0.6], 0.25))
    assert "loss/actor" in rig.learn()
    assert actor_targets(rig) == pytest.approx([0.4, 0.3])


@both_engines
def test_an_overwritten_transition_leaves_the_queue(engine):
    rig = cacla(engine, batch_size=2, capacity=2)
    rig.buffer.add(transition(0, [-0.9], 1))
    rig.learn()
    rig.buffer.add(transition(1, [0.5], 1))
    rig.buffer.add(transition(0, [-0.7], -1))  # in the waiting one's slot, and no good
    assert "loss/actor" not in rig.learn(3)
    assert rig.agent.index.state_dict()["queue"].tolist() == [1]


def test_td_errors_are_standardised_in_any_unit():
    agent = tabular("cacla", "torch", 1, mode="td", td_scale=0.5).agent
    target = agent.actor_target(torch.zeros(2, 1), torch.ones(2, 1), torch.tensor([1e-10, -1e-10]))
    assert target[:, 0].tolist() == pytest.approx([0.5, -0.5])
