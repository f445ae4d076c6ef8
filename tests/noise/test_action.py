"""Gaussian, Ornstein-Uhlenbeck and pink noise, and epsilon-greedy."""

from types import SimpleNamespace

import numpy as np
import pytest

from rltrain.base.spec import Progress, Spec
from tests.rigs import noise_of


def wander(noise, steps, action=0.0):
    """Actions [steps, streams, dimensions] around a fixed one, and the last step's extras."""
    policy = SimpleNamespace(act=lambda obs: np.full(noise.shape, action, np.float32))
    results = [noise.act(policy, None, None) for _ in range(steps)]
    return np.array([actions for actions, _ in results]), results[-1][1]


def continuous(kind, streams=50, **keys):
    return noise_of(kind, Spec((1,), 2, False, num_envs=streams), **{"sigma": 0.1} | keys)


def correlation(a, b):
    return np.corrcoef(a.ravel(), b.ravel())[0, 1]


@pytest.mark.parametrize("kind", ["gaussian", "ou", "pink"])
def test_sigma_is_the_deviation_and_streams_and_dimensions_are_independent(kind):
    actions, _ = wander(continuous(kind), 1500, action=0.25)
    assert (actions.mean(), actions.std()) == pytest.approx((0.25, 0.1), abs=0.007)
    assert abs(correlation(actions[..., 0], actions[..., 1])) < 0.07
    assert abs(correlation(actions[:, 1:], actions[:, :-1])) < 0.07


@pytest.mark.parametrize("kind", ["gaussian", "ou", "pink"])
def test_actions_stay_within_their_bounds(kind):
    actions, _ = wander(continuous(kind, sigma=5), 5)
    assert (actions.min(), actions.max()) == (-1, 1)


@pytest.mark.parametrize(("kind", "keys", "kept"), [("gaussian", {}, 0), ("ou", {"theta": 0.3}, 0.7)])
def test_how_much_of_a_step_the_next_keeps(kind, keys, kept):
    actions, _ = wander(continuous(kind, **keys), 500)
    assert correlation(actions[1:], actions[:-1]) == pytest.approx(kept, abs=0.02)


def test_pink_power_falls_as_one_over_frequency():
    power = (np.abs(np.fft.rfft(wander(continuous("pink"), 1024)[0], axis=0)) ** 2).mean(axis=(1, 2))
    slope, _ = np.polyfit(np.log(np.arange(1, 512)), np.log(power[1:512]), 1)
    assert slope == pytest.approx(-1, abs=0.03)


@pytest.mark.parametrize("kind", ["ou", "pink"])
def test_a_reset_forgets_only_its_own_streams(kind):
    noise = continuous(kind, streams=1000)
    before = wander(noise, 30)[0][-1]
    noise.on_reset(np.arange(500))
    after = wander(noise, 1)[0][0]
    assert abs(correlation(before[:500], after[:500])) < 0.1
    assert correlation(before[500:], after[500:]) > 0.7


@pytest.mark.parametrize(("env_steps", "epsilon"), [(50, 0.6), (500, 0.2)])
def test_only_steps_with_noise_are_flagged_exploratory(env_steps, epsilon):
    noise = continuous("gaussian", 5000, epsilon_start=1, epsilon_end=0.2, epsilon_steps=100)
    noise.on_cycle(None, None, Progress(env_steps=env_steps))
    actions, extras = wander(noise, 1, action=0.5)
    assert extras["exploratory"].tolist() == (actions[0] != 0.5).any(axis=1).tolist()
    assert extras["exploratory"].mean() == pytest.approx(epsilon, abs=0.02)
    assert noise.metrics() == pytest.approx({"sigma": 0.1, "epsilon": epsilon})


def epsilon_greedy(progress, **keys):
    schedule = {"epsilon_start": 1, "epsilon_end": 0.2, "epsilon_steps": 1000}
    noise = noise_of("epsilon", Spec((1,), 4, True), **schedule | keys)
    noise.on_cycle(None, None, progress)
    return noise


@pytest.mark.parametrize(
    ("keys", "epsilon"),
    [
        ({}, 0.8),
        ({"epsilon_steps": 100}, 0.2),
        ({"epsilon_steps": 0}, 0.2),
        ({"epsilon_steps": 250, "epsilon_end": 0}, 0),
        ({"epsilon_episodes": 10}, 0.6),
        ({"epsilon_episodes": 0}, 0.2),
        ({"epsilon_extra": 0.01}, 0.802),
    ],
)
def test_epsilon_after_250_steps_in_5_episodes(keys, epsilon):
    noise = epsilon_greedy(Progress(env_steps=250, episodes=5), **keys)
    assert noise.metrics() == pytest.approx({"epsilon": epsilon})


@pytest.mark.parametrize(
    ("epsilon", "mask", "shares"),
    [
        (0, None, [0, 0, 0, 1]),
        (0.4, None, [0.1, 0.1, 0.1, 0.7]),
        (0.4, [True, False, True, False], [0.2, 0, 0.8, 0]),
    ],
)
def test_each_row_draws_for_itself_among_its_allowed_actions(epsilon, mask, shares):
    q, masks = np.tile(np.arange(4.0), (10_000, 1)), mask and np.tile(mask, (10_000, 1))
    policy = SimpleNamespace(
        act=lambda scores, mask: np.where(True if mask is None else mask, scores, -np.inf).argmax(1)
    )
    actions, _ = epsilon_greedy(Progress(), epsilon_start=epsilon).act(policy, q, masks)
    assert np.bincount(actions, minlength=4) / 10_000 == pytest.approx(shares, rel=0.1)
