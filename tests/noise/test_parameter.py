"""Adaptive parameter noise."""

import copy

import numpy as np
import pytest
import torch

from rltrain.base.errors import ConfigError
from rltrain.base.spec import Progress, Spec
from tests.rigs import agent_of, buffer_of, noise_of, random_steps, set_table, transition
from tests.support import assert_same, parts_of

SPEC = Spec((5,), 2, False, num_envs=2)
SAME_OBS = np.ones((2, 5), np.float32)


def setting(spec=SPEC, rows=10, agent=None, **keys):
    policy = agent_of("dqn" if spec.discrete else "ddpg", spec, **agent or {}).policy()
    buffer = buffer_of(spec, capacity=100)
    if rows:
        buffer.add(random_steps(spec, rows, np.random.default_rng(0)))
    return noise_of("parameter", spec, policy, **{"sigma": 0.1, "sigma_factor": 1.01} | keys), policy, buffer


@pytest.mark.parametrize(("delta", "rows", "sigma"), [(9, 10, 0.1105), (1e-6, 10, 0.0905), (9, 0, 0.1)])
def test_ten_cycles_move_sigma_and_leave_the_clean_actor_and_the_buffer_alone(delta, rows, sigma):
    noise, policy, buffer = setting(rows=rows, delta=delta)
    before = copy.deepcopy([policy.state_dict(), buffer.state_dict()])
    for _ in range(10):
        noise.on_cycle(policy, buffer, Progress())
        noise.act(policy, SAME_OBS, None)
    assert noise.metrics()["sigma"] == pytest.approx(sigma, abs=5e-5)
    assert_same([policy.state_dict(), buffer.state_dict()], before)


def test_the_distance_is_the_rms_difference_of_actions():
    noise, policy, buffer = setting(rows=1)
    noise.on_cycle(policy, buffer, Progress())
    obs = buffer.sample(2).obs
    first, second = (policy.act(obs) - noise.act(policy, obs, None)[0])[0]
    assert noise.metrics()["distance"] == pytest.approx(((first**2 + second**2) / 2) ** 0.5, rel=1e-4)


def test_for_choices_it_is_the_share_that_change_among_the_allowed():
    spec = Spec((2,), 3, True, masked=True)
    noise, policy, buffer = setting(spec, 0, {"hidden": [], "dueling": False}, batch_size=4000)
    set_table(policy.network, [[0, 0, 99]] * 2)  # a forbidden favourite, and a tie
    buffer.add(transition(next_mask=[True, True, False]))
    buffer.add(transition(next_mask=[True, False, False]))
    distances = set()
    for _ in range(8):
        noise.on_cycle(policy, buffer, Progress())
        distances.add(round(noise.metrics()["distance"], 1))
    assert distances == {0, 0.5}


@pytest.mark.parametrize(("learning_epochs", "delta"), [(0, 0.1), (2, 0.025), (9, 0.01)])
def test_delta_decays_after_the_warm_up_to_its_floor(learning_epochs, delta):
    noise, policy, buffer = setting(delta=0.1, delta_decay=0.5, delta_min=0.01)
    noise.on_cycle(policy, buffer, Progress(epochs=learning_epochs + 6, learning_epochs=learning_epochs))
    assert noise.metrics()["delta"] == pytest.approx(delta)


def test_each_perturbation_starts_from_the_current_actor_and_spares_layer_norms():
    noise, policy, buffer = setting(rows=0, agent={"layer_norm": True, "hidden": [200, 200]})
    for _ in range(3):
        for tensor in policy.tensors:
            tensor.add_(1)
        noise.on_cycle(policy, buffer, Progress())
    clean = policy.state_dict()
    for name, noisy in noise.probe.state_dict().items():
        if ".linear." not in name:
            assert torch.equal(noisy, clean[name]), name
        elif noisy.numel() >= 200:
            assert (noisy - clean[name]).square().mean().sqrt() == pytest.approx(0.1, rel=0.15), name


@pytest.mark.parametrize(
    ("perturb", "after_cycle", "after_reset"),
    [("cycle", [True, True], [False, False]), ("episode", [False, False], [False, True])],
)
def test_when_each_stream_gets_new_noise(perturb, after_cycle, after_reset):
    noise, policy, buffer = setting(perturb=perturb)

    def changed_by(event):
        before = noise.act(policy, SAME_OBS, None)[0]
        event()
        return (noise.act(policy, SAME_OBS, None)[0] != before).any(axis=1).tolist()

    noise.on_cycle(policy, buffer, Progress())
    assert changed_by(lambda: noise.on_cycle(policy, buffer, Progress())) == after_cycle
    assert changed_by(lambda: noise.on_reset(np.array([1]))) == after_reset


def test_sigma_stops_with_a_notice_if_delta_cannot_be_reached():
    noise, policy, buffer = setting(sigma=999, delta=9)
    with pytest.warns(UserWarning, match="noise.delta"):
        noise.on_cycle(policy, buffer, Progress())
    assert noise.sigma == 1000


def test_a_distance_that_actions_cannot_have_is_refused():
    with pytest.raises(ConfigError, match="Set it below 1"):
        parts_of("agent=dqn env=cartpole noise=parameter noise.delta=1.5 noise.delta_decay=1")
