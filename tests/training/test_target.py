"""The rate of false stops at a target, on returns whose true mean is known."""

import math

import numpy as np
import pytest

from rltrain.training.target import RISK, Attempt

RUNS, ATTEMPTS = 100, 10


def earns(draw, target, number=1, lowest=math.inf):
    """Whether one policy does, and after how many episodes."""
    attempt, returns = Attempt(target, 100, number, lowest), []
    while count := attempt.next_group(returns):
        returns += draw(count).tolist()
    return attempt.is_earned(returns), len(returns)


def share_that_stops(make_draw, target, attempts=ATTEMPTS, **options):
    draws = (make_draw(np.random.default_rng(seed)) for seed in range(RUNS))
    return np.mean([any(earns(draw, target, n + 1, **options)[0] for n in range(attempts)) for draw in draws])


def falling(rate, usual=310, fall=0, spread=2):
    return lambda rng: lambda n: np.where(rng.random(n) < rate, fall, usual + spread * rng.standard_normal(n))


def normal(mean, spread):
    return lambda rng: lambda n: rng.normal(mean, spread, n)


def test_a_worked_bound():
    """3.69 / 100 of the episodes may be hidden falls, less the 1% that is not looked for."""
    returns = [308.0, 312.0] * 50
    assert Attempt(303, 100, 1, -90).bound(returns) == pytest.approx(
        310 - 2.435 * 2 / math.sqrt(99) - 0.02689 * 400, abs=0.001
    )


@pytest.mark.parametrize(
    ("returns", "target"),
    [
        (falling(0.04), 303),  # 297.6
        (falling(0.04, spread=0), 303),
        (falling(0.03, usual=500, fall=20, spread=0), 500),  # 485.6
        (falling(0.04, usual=-100, fall=-220), -103),  # -104.8
        (normal(99.9, 10), 100),
        (normal(999.99, 1), 1000),
    ],
)
def test_policies_under_the_target_rarely_stop_a_run(returns, target):
    assert share_that_stops(returns, target) <= RISK


def test_a_few_episodes_show_their_spread_only_roughly():
    """Student's 4.857 for three degrees of freedom, where the normal quantile is 2.394."""
    assert Attempt(90, 1, 1, 0).bound([97.0, 103.0] * 2) == pytest.approx(100 - 4.857 * 3**0.5, abs=0.001)


def test_the_mean_of_a_hundred_episodes_would_stop_most_such_runs():
    draws = (falling(0.04)(np.random.default_rng(seed)) for seed in range(RUNS))
    assert np.mean([any(draw(100).mean() >= 303 for _ in range(ATTEMPTS)) for draw in draws]) > 0.8


@pytest.mark.parametrize(("returns", "target"), [(falling(0.002, usual=320), 303), (normal(120, 30), 100)])
def test_a_policy_well_above_it_stops_the_run(returns, target):
    assert share_that_stops(returns, target, attempts=2) >= 0.95


@pytest.mark.parametrize(("score", "lowest"), [(500, 9), (0.1, 0), (-13, -500)])
def test_a_policy_that_always_scores_the_target_earns_it(score, lowest):
    assert earns(lambda n: np.full(n, score), score, 1, lowest) == (True, 369)
    assert earns(lambda n: np.full(n, score), score, 9, lowest) == (True, 750)


def test_a_wide_margin_takes_the_fewest_episodes_and_a_hopeless_attempt_one_group():
    assert earns(lambda n: np.full(n, 500), 475, lowest=9) == (True, 100)
    assert earns(lambda n: np.full(n, 474), 475) == (False, 10)
