"""DDPG, TD3 and SAC in worked numbers. A critic's table is: state 0, state 1, its slope in the action."""

import math

import numpy as np
import pytest
import torch

from tests.rigs import both_engines, gradient_table, set_table, tabular, transition

HALF = math.atanh(0.5)


def actor_critic(name, engine, critics, targets, actor, target_actor=None, noise=None, **keys):
    keys = {"actor_lr": 0, "critic_lr": 0, "actor_every": 1, "tau": 0, "critics": len(critics)} | keys
    rig = tabular(name, engine, 1, **keys)
    agent = rig.agent
    networks = [agent.actor, *agent.critics, *agent.target_critics]
    for network, table in zip(networks, [actor, *critics, *targets], strict=True):
        set_table(network, table)
    if target_actor:
        set_table(agent.target_actor, target_actor)
    if noise is not None:
        fixed = np.array(noise, np.float32)[..., None, None]
        agent.draw_noise = lambda *updates: np.tile(fixed, (*updates, *[1] * fixed.ndim))
    return rig


@pytest.mark.parametrize(("end", "target"), [(None, 19), ("truncated", 19), ("terminated", 1), ("both", 1)])
def test_ddpg_bootstraps_from_both_target_networks(end, target):
    rig = actor_critic("ddpg", "torch", [[-2, 99, 2]], [[99, 15, 10]], [-3, -3], [-3, HALF], gamma=0.9)
    rig.buffer.add(transition(action=[1.0], reward=1, end=end))
    assert rig.learn()["loss/critic"] == pytest.approx(target**2, rel=1e-5)
    assert gradient_table(rig.agent.critics[0]) == pytest.approx([-2 * target, 0, -2 * target], rel=1e-5)


def test_weight_decay_shrinks_weights_that_have_no_gradient():
    keys = {"weight_decay": 0.5, "actor_lr": 0.2, "critic_lr": 0.4}
    rig = actor_critic("ddpg", "torch", [[3, 10, 2]], [[0, 0, 0]], [0, 5], **keys)
    rig.buffer.add(transition(action=[1.0]))
    rig.learn()
    matrices = [next(network.parameters()) for network in (rig.agent.actor, rig.agent.critics)]
    assert [matrix[0, 1].item() for matrix in matrices] == pytest.approx([4.5, 8])


@pytest.mark.parametrize(
    ("noise", "clip", "next_action"), [(1, 0.5, 0.7), (-9, 0.3, 0.2), (9, 0.3, 0.8), (9, 0.9, 1)]
)
def test_td3_takes_the_lower_target_of_a_smoothed_action(noise, clip, next_action):
    keys = {"noise": noise, "target_noise": 0.2, "target_noise_clip": clip}
    targets = [[0, 50, 10], [0, 0, 20]]
    rig = actor_critic("td3", "torch", [[0, 99, 0], [1, 99, 0]], targets, [0, 0], [0, HALF], **keys)
    rig.buffer.add(transition(action=[0.0]))
    target = 0.5 * 20 * next_action
    assert rig.learn()["loss/critic"] == pytest.approx(target**2 + (target - 1) ** 2, rel=1e-5)
    assert rig.td_error == pytest.approx(target - 0.5, rel=1e-5)


def test_the_actor_climbs_the_first_critic_and_pays_the_penalty():
    critics = [[3, 0, 4], [-99, 0, -7]]
    rig = actor_critic("td3", "torch", critics, [[0, 0, -9]] * 2, [HALF, 0], action_penalty=0.1)
    rig.buffer.add(transition(action=[-1.0]))
    assert rig.learn()["loss/actor"] == pytest.approx(0.1 * HALF**2 - (3 + 4 * 0.5))
    assert gradient_table(rig.agent.actor) == pytest.approx([-4 * (1 - 0.5**2) + 0.2 * HALF, 0], rel=1e-5)


@both_engines
def test_the_actor_and_the_targets_wait_their_turn(engine):
    rig = actor_critic("ddpg", engine, [[8, 0, 0]], [[0, 0, 0]], [4, 0], [0, 0], actor_every=3, tau=0.25)
    rig.buffer.add(transition(action=[0.0]))
    followers, seen = (rig.agent.target_actor, rig.agent.target_critics), []
    for _ in range(4):
        moved = "loss/actor" in rig.learn()
        seen.append((moved, *(next(network.parameters())[0, 0].item() for network in followers)))
    assert seen == [(False, 0, 0), (False, 0, 0), (True, 1, 2), (False, 1, 2)]


def log_density(noise, deviation, action):
    return -(noise**2) / 2 - math.log(deviation * math.sqrt(2 * math.pi)) - math.log(1 - action**2)


def sac(engine, noise, **keys):
    """With noises 1 and -1 it takes the action 0.5 in state 1, and -0.5 in state 0."""
    actor = [[2 - HALF, math.log(2)], [HALF - 0.1, math.log(0.1)]]
    critics, targets = [[9, 99, 1], [5, 99, 4]], [[99, 7, 0], [99, 1, 4]]
    rig = actor_critic("sac", engine, critics, targets, actor, noise=noise, temperature=0.2, **keys)
    rig.buffer.add(transition(action=[0.0], reward=1))
    return rig


def test_sac_values_entropy_in_both_losses():
    metrics = sac("torch", [1, -1]).learn()
    target = 1 + 0.5 * (3 - 0.2 * log_density(1, 0.1, 0.5))
    assert metrics["loss/critic"] == pytest.approx((target - 9) ** 2 + (target - 5) ** 2, rel=1e-5)
    assert metrics["loss/actor"] == pytest.approx(0.2 * log_density(-1, 2, -0.5) - 3, rel=1e-5)
    assert metrics["train/entropy"] == pytest.approx(-log_density(-1, 2, -0.5), rel=1e-5)


@pytest.mark.parametrize(("target_entropy", "step"), [(1.7, -0.1), (1.9, 0.1)])
def test_sacs_temperature_moves_entropy_towards_its_target(target_entropy, step):
    rig = sac("torch", [1, -1], target_entropy=target_entropy, temperature_lr=0.1)  # the entropy is 1.82
    temperatures = [rig.learn()["train/temperature"] for _ in range(2)]
    assert temperatures == pytest.approx([0.2, 0.2 * math.exp(step)], rel=1e-5)


@both_engines
def test_sacs_entropy_is_exact_where_tanh_saturates(engine):
    raw = 2 - HALF + 2 * 20
    expected = 20**2 / 2 + math.log(2 * math.sqrt(2 * math.pi)) + math.log(4) - 2 * raw
    assert sac(engine, [0, 20]).learn()["train/entropy"] == pytest.approx(expected, rel=1e-5)


def test_q_is_the_lowest_critics():
    agent = sac("torch", [0, 0]).agent
    assert agent.q_value(torch.eye(2)[[0, 0]], torch.tensor([[1.0], [2.0]])).tolist() == [9, 11]
