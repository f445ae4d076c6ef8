"""DQN's update in worked numbers. State 0 leads to state 1; gamma is 0.5 unless a test says otherwise."""

import numpy as np
import pytest
import torch

from rltrain.base.spec import Progress
from tests.rigs import both_engines, gradient_table, set_table, tabular, transition

ONLINE, TARGET = [[0, 7, 8, 9], [4, 5, 3, 1]], [[-50, -50, -50, -50], [10, 20, 30, 26]]


def dqn(engine, online=ONLINE, target=TARGET, **keys):
    keys = {"dueling": False, "double": True, "loss": "squared", "lr": 0, "target_every": 100} | keys
    rig = tabular("dqn", engine, len(online[0]) - keys["dueling"], **keys)
    set_table(rig.agent.network, online)
    set_table(rig.agent.target, target)
    return rig


@pytest.mark.parametrize(("end", "target"), [(None, 19), ("truncated", 19), ("terminated", 1), ("both", 1)])
def test_only_termination_ends_the_bootstrap(end, target):
    rig = dqn("torch", gamma=0.9)
    rig.buffer.add(transition(reward=1, end=end))
    assert rig.learn()["loss/critic"] == pytest.approx(target**2)
    assert rig.td_error == pytest.approx(target)


@pytest.mark.parametrize(
    ("keys", "next_value", "masked_next_value"),
    [({}, 20, 10), ({"double": False}, 30, 26), ({"target_network": False}, 5, 4)],
)
def test_who_picks_and_who_values_the_next_action(keys, next_value, masked_next_value):
    for mask, expected in (([True] * 4, next_value), ([True, False, False, True], masked_next_value)):
        rig = dqn("torch", masked=True, **keys)
        rig.buffer.add(transition(next_mask=mask))
        rig.learn()
        assert rig.td_error == pytest.approx(0.5 * expected)


@both_engines
def test_a_last_state_that_allows_nothing_does_no_harm(engine):
    rig = dqn(engine, masked=True)
    rig.buffer.add(transition(reward=3, end="terminated", next_mask=[False] * 4))
    assert rig.learn()["loss/critic"] == 9


@both_engines
def test_a_dueling_head_adds_the_value_to_centred_advantages(engine):
    rig = dqn(engine, [[1, 2, 6, 10], [0, 3, 0, -99]], [[0] * 4, [9, 3, 6, 43]], dueling=True)
    rig.buffer.add(transition(action=2))
    assert rig.learn()["train/q"] == pytest.approx(10 + 6 - 3)
    assert rig.td_error == pytest.approx(0.5 * (43 + 3 - 6) - 13)
    expected = -2 * 7 * np.array([[-1 / 3, -1 / 3, 2 / 3, 1], [0] * 4])
    assert gradient_table(rig.agent.network) == pytest.approx(expected)
    # The value is the largest output, but no action.
    assert rig.agent.policy().act(np.eye(2, dtype=np.float32)).tolist() == [2, 1]


@pytest.mark.parametrize(
    ("keys", "error", "loss", "slope"),
    [
        ({}, 3, 9, -6),
        ({"max_grad_norm": 2**0.5}, 3, 9, -1),  # the weight and the bias share the norm
        ({"loss": "huber"}, -3, 2.5, 1),
        ({"loss": "huber"}, 0.5, 0.125, -0.5),
    ],
)
def test_the_loss_moves_only_the_action_taken(keys, error, loss, slope):
    rig = dqn("torch", **keys)
    rig.buffer.add(transition(action=1, reward=7 + error, end="terminated"))
    assert rig.learn()["loss/critic"] == pytest.approx(loss)
    assert gradient_table(rig.agent.network) == pytest.approx(np.array([[0, slope, 0, 0], [0] * 4]))


@both_engines
def test_the_loss_is_weighted_and_the_new_priorities_are_not(engine):
    rig = dqn(engine, batch_size=4)
    rig.buffer.add(transition(reward=2, end="terminated"))
    rig.buffer.add(transition(reward=6, end="terminated"))
    rig.buffer.update_priorities(np.arange(2), np.array([1, 3], np.float32))
    rig.buffer.beta = 1.0
    # The first is drawn once with weight 1, and the second three times with weight 1/3.
    assert rig.learn()["loss/critic"] == pytest.approx((2**2 + 6**2) / 4)
    assert rig.buffer.priorities[:2].tolist() == [2, 6]


@both_engines
@pytest.mark.parametrize(("tau", "after"), [(1, 5), (0.2, 17)])
def test_the_target_moves_every_so_many_updates(engine, tau, after):
    rig = dqn(engine, target_every=3, tau=tau)
    rig.buffer.add(transition())
    values = []
    for _ in range(5):
        rig.learn()
        values.append(rig.agent.target(torch.eye(2))[1, 1].item())
    assert values == pytest.approx([20, 20, after, after, after])


@pytest.mark.parametrize(("env_steps", "rate"), [(0, 0.5), (25, 0.4), (100, 0.1), (900, 0.1)])
def test_the_learning_rate_falls_linearly(env_steps, rate):
    rig = dqn("torch", lr=0.5, lr_decay_steps=100, lr_end_factor=0.2)
    rig.buffer.add(transition(reward=1))
    rig.agent.on_cycle(rig.buffer, Progress(env_steps=env_steps))
    rig.learn()
    # Adam's first step has the size of its rate.
    assert next(rig.agent.network.parameters())[0, 0].item() == pytest.approx(rate, rel=1e-5)


def test_max_q_is_logged_on_fixed_states_and_allowed_actions():
    rig = dqn("torch", masked=True)
    rig.buffer.add(transition(next_mask=[True, False, True, True]))
    assert rig.agent.epoch_metrics() == {}
    rig.learn()
    for _ in range(3):
        rig.agent.on_cycle(rig.buffer, Progress())
        assert rig.agent.epoch_metrics() == {"train/max_q": 4}
        rig.buffer.add(transition(1, next_state=0, next_mask=[True] * 4))
