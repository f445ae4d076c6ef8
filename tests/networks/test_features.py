"""The units of features whose deviation says little."""

import numpy as np
import pytest
import torch

from rltrain.base.spec import Spec
from rltrain.networks.features import START_STEPS, FeatureMoments
from rltrain.networks.normalizer import Moments, Normalizer


def fitted(rows, kind=FeatureMoments, starts=None, ages=None):
    moments, normalizer = kind(rows.shape[1:]), Normalizer(Spec(rows.shape[1:], 1, False))
    for part in np.array_split(rows, 40):
        moments.add(part)
    if starts is not None:
        moments.starts.add(starts)
        moments.add_with_ages(rows, np.full(len(rows), START_STEPS))
    if ages is not None:
        moments.add_with_ages(rows, ages)
    normalizer.fit(moments)
    return normalizer


def test_ordinary_features_are_standardised_as_ever():
    rows = np.random.default_rng(0).normal(3, 2, (2000, 3))
    ours, plain = fitted(rows, starts=rows[::10]), fitted(rows, Moments)
    assert torch.equal(ours.mean, plain.mean) and torch.equal(ours.scale, plain.scale)


@pytest.mark.parametrize("at_once", [1, 10])
def test_rare_readings_that_come_at_once_add_up_to_five(at_once):
    rows = np.zeros((2000, at_once))
    rows[::50] = 7
    assert 7 * fitted(rows).scale.sum().item() == pytest.approx(5, rel=0.02)


def test_the_working_range_of_a_plant_that_runs_away_stays_apart():
    rows = np.tile(1.2 ** np.arange(100), 20)[:, None]
    normalizer = fitted(rows, starts=np.array([[-1.0], [1.0]]))
    assert normalizer(torch.tensor([[0.0], [3.0]])).ravel().tolist() == pytest.approx([0, 1], abs=1e-3)


@pytest.mark.parametrize("change", ["step", "lag", "noise"])
def test_a_noisy_sensor_that_is_still_at_first_has_not_run_away(change):
    rng, ages = np.random.default_rng(0), np.arange(3000) % 60
    load = rng.uniform(-0.6, 0.6, 50).repeat(60)
    signal = {"step": load, "lag": load * (1 - 0.9 ** (ages - 15.0)), "noise": rng.normal(size=3000)}[change]
    rows = (signal * (ages >= 15) + rng.normal(0, 1e-3, 3000))[:, None]
    assert torch.equal(fitted(rows, ages=ages).scale, fitted(rows, Moments).scale)


def test_a_counter_fades_and_an_episodes_clock_does_not():
    count = np.arange(4000.0)
    rows = np.column_stack([count, count % 1000])
    assert (fitted(rows, ages=count % 1000).scale / fitted(rows, Moments).scale).tolist() == pytest.approx(
        [0, 1], abs=1e-6
    )


def test_fair_bits_are_not_sparse():
    rows = np.random.default_rng(0).integers(2, size=(2000, 64)).astype(float)
    assert torch.equal(fitted(rows).scale, fitted(rows, Moments).scale)
