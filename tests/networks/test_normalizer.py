"""Normalising keeps different readings different, in any unit."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch

import rltrain
from rltrain.base import archive
from rltrain.base.notices import channel
from rltrain.base.spec import Spec
from rltrain.engine.acting import TracedOutputs
from rltrain.migrations.checkpoints import upgrade_checkpoint
from rltrain.networks.normalizer import Moments, Normalizer
from tests.rigs import agent_of, both_engines, set_table
from tests.store_run import STORED
from tests.support import train

ONE = Spec((1,), 1, True)


def column(values):
    return np.array(values, np.float32)[:, None]


def fitted(readings, **keys):
    agent = agent_of("dqn", ONE, **{"hidden": [], "dueling": False} | keys)
    agent.observe(column(readings), warmup_over=True)
    return agent


def normalised(agent, values):
    return agent.normalizer(torch.from_numpy(column(values)))[:, 0].tolist()


def test_moments_in_pieces_equal_those_of_the_whole():
    rows, moments = np.random.default_rng(0).normal(1000, [0.1, 50], (100, 2)), Moments((2,))
    for piece in np.split(rows, [1, 3, 60]):
        moments.add(piece)
    assert moments.mean == pytest.approx(rows.mean(axis=0))
    assert moments.variance == pytest.approx(rows.var(axis=0))


@pytest.mark.parametrize(("mode", "expected"), [("none", [9, 8]), ("warmup", [3, 1]), ("running", [1, 1])])
def test_which_observations_fit_the_normaliser(mode, expected):
    agent = agent_of("ddpg", Spec((2,), 1, False), normalize=mode)
    for rows, warmup_over in (([1], False), ([5], True), ([7, 10.0], True)):
        agent.observe(np.array([[row, 7] for row in rows], np.float32), warmup_over)
    normalised = agent.normalizer(torch.tensor([[9.0, 8.0]]))[0]  # the second feature never moved
    assert normalised.tolist() == pytest.approx(expected, rel=0.01)


def test_outliers_are_clipped_if_asked_and_pixels_only_lose_their_mean():
    for spec, expected in ((Spec((1,), 2, True), 5), (Spec((1, 1, 1), 2, True, (1, 1, 1)), 2)):
        normalizer, moments = Normalizer(spec, obs_clip=5), Moments(spec.obs_shape)
        moments.add(np.array([9, 11], spec.obs_dtype).reshape(2, *spec.obs_shape))
        normalizer.fit(moments)
        obs = np.full((1, *spec.obs_shape), 138, spec.obs_dtype)
        assert normalizer(torch.from_numpy(obs)).item() == expected


@pytest.mark.parametrize(
    ("zeros", "expected"), [(198, [2.48, 5]), (19_998, [5 + 5 * math.log(3.162), 5 + 5 * math.log(6.324)])]
)
def test_rare_readings_widen_the_unit_to_at_most_four_deviations(zeros, expected):
    assert normalised(fitted([0] * zeros + [1, 2]), [1, 2]) == pytest.approx(expected, abs=0.01)


@both_engines
@pytest.mark.parametrize("copies", [1, 20])
def test_rare_readings_stay_apart(engine, copies):
    agent = fitted([-1, 1])
    set_table(agent.network, [1])
    policy = agent.policy()
    if engine == "fused":
        policy.accelerator = TracedOutputs
    outputs = policy.outputs(column([4, 5 * math.e, -5 * math.e**2] * copies))
    assert outputs[:, 0] == pytest.approx([4, 10, -15] * copies)


@pytest.mark.filterwarnings("ignore:.*Subtract its offset")
@pytest.mark.parametrize(("offset", "unit"), [(0, 1e-7), (0, 1e-25), (0, 1e25), (2**23, 1), (2**-20, 2**-40)])
def test_any_unit_and_offset(offset, unit):
    readings = [offset - unit, offset + unit]
    assert normalised(fitted(readings * 499), readings) == pytest.approx([-1, 1])


@pytest.mark.parametrize("constant", [0, 0.1, 1234.567])
def test_a_feature_that_first_moves_stays_small(constant):
    agent = fitted([constant] * 999)
    expected = [0, 1, 5 + 5 * math.log(1e6 / 5)]
    assert normalised(agent, [constant, constant + 1, constant + 1e6]) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("keys", "first", "then", "notice"),
    [
        ({"obs_clip": 5}, [-1, 1] * 99, [9], "cut off by agent.obs_clip=5"),
        ({}, [1e9, 1e9 + 100], [1e9], "Subtract its offset"),
        ({}, [0, 1e-9] * 99, [1e9], None),
        ({"obs_clip": 5, "normalize": "warmup"}, [0, 0], [1], None),
    ],
)
def test_a_loss_gets_a_notice(keys, first, then, notice):
    notices = []
    with channel(notices.append):
        fitted(first, **keys).observe(column(then), warmup_over=True)
    assert [notice in each for each in notices] == ([True] if notice else [])


@pytest.mark.parametrize(("move", "expected"), [(1e-9, 0.1), (0.5, 0.5), (1e9, 5 + 5 * math.log(2))])
def test_a_feature_that_first_moves_after_the_warm_up_gets_a_scale(move, expected):
    agent = fitted([0, 0], normalize="warmup")
    for readings in ([move / 4], [-move], [0]):
        agent.observe(column(readings), warmup_over=True)
    assert normalised(agent, [0, move]) == pytest.approx([0, expected])


def test_a_stored_normaliser_without_tails_clips():
    agent = fitted([-1, 1])
    stored = {"mean": torch.zeros(1), "scale": torch.ones(1), "clip": torch.tensor([5.0])}
    content = upgrade_checkpoint(
        archive.read(STORED / "format-1/checkpoints/best.pt") | {"weights": {"normalizer": stored}}, Path()
    )
    agent.normalizer.load_state_dict(content["weights"]["normalizer"])
    assert normalised(agent, [4, -9]) == [4, -5]


@pytest.mark.parametrize(
    ("source", "then"),
    [("none", "agent.actor_lr=0"), ("warmup", "train.warmup_steps=96"), ("running", "train.train_steps=0")],
)
def test_init_from_acts_as_its_source_until_the_actor_changes(source, then, workdir):
    first = train(f"env=pendulum agent.normalize={source} hydra.run.dir=first")
    second = train("env=pendulum init_from=first seed=1", then)
    obs = [0.6, -0.8, 7]
    assert rltrain.load_policy(second, "last")(obs) == rltrain.load_policy(first)(obs)
    assert ("not normalised" in (second / "train.log").read_text()) == (source == "none")


def test_an_adopted_normaliser_follows_once_the_networks_learn():
    agent = agent_of("dqn", ONE, hidden=[], dueling=False)
    agent.adopt(fitted([-1, 1]).weights())
    agent.updates = 1
    agent.observe(column([3, 5]), warmup_over=True)
    assert normalised(agent, [2]) == [0]
