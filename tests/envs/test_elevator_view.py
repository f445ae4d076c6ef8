"""The learner's view of the elevator."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env

from rltrain.base.errors import ConfigError
from rltrain.envs.elevator import Elevator, LearnerView, make_view
from scripts.scores.elevator import baselines, measure


def empty(cars=2, **options):
    view = LearnerView(Elevator(cars=cars, traffic={"arrivals": 0}), **options)
    view.reset(seed=0)
    return view, view.unwrapped.building


def any_allowed(rng, info):
    return (rng.random(info["action_mask"].shape) * info["action_mask"]).argmax(axis=1)


@pytest.mark.filterwarnings("ignore:.*different from the unwrapped")
def test_passes_check_env():
    check_env(LearnerView(gym.make("rltrain/Elevator-v0"), parking=[1]))


def test_the_entry_point_takes_both_kinds_of_option():
    spec = EnvSpec("View-v0", "rltrain.envs.elevator:make_view", max_episode_steps=1)
    env = gym.make(spec, cars=3, view={"calls": 1})
    env.reset(seed=0)
    assert env.action_space.nvec.tolist() == [2] * 3
    assert env.step([0] * 3)[3]


@pytest.mark.parametrize(("floors", "cars", "arrivals"), [(10, 4, 300), (2, 1, 300), (20, 3, 9000)])
def test_the_view_changes_nothing_underneath_and_ignores_inactive_cars(floors, cars, arrivals):
    plain, inner, twin = (Elevator(floors, cars, {"arrivals": arrivals}) for _ in range(3))
    orders = []
    view = LearnerView(
        gym.wrappers.TransformAction(inner, lambda a: orders.append(a) or a, None), parking=[1]
    )
    twin = LearnerView(twin, parking=[1])
    _, _, (_, info) = (env.reset(seed=3) for env in (plain, twin, view))
    rng = np.random.default_rng(0)
    for _ in range(1500):
        assert info["action_mask"].any(axis=1).all()
        action = any_allowed(rng, info)
        twin_obs = twin.step(np.where(info["active"], action, rng.integers(5, size=cars)))[0]
        obs, reward, _, _, info = view.step(action)
        _, plain_reward, _, _, plain_info = plain.step(orders[-1])
        assert reward == plain_reward
        assert plain_info == {key: info[key] for key in plain_info}
        assert (obs == twin_obs).all() and obs in view.observation_space
    assert info["delivered"] > 20


def test_observations_hide_how_many_wait_and_where_they_go():
    (one, building), (many, crowded) = empty(), empty()
    building.admit(0, 6, 7, 70.0)
    for destination in (8, 9, 9):
        crowded.admit(0, 6, destination, 50.0)
    for _ in range(25):
        np.testing.assert_array_equal(one.step([1, 0])[0], many.step([1, 0])[0])


def test_cars_are_asked_only_when_there_is_news():
    view, building = empty()

    def active(action):
        return view.step(action)[4]["active"].tolist()

    assert active([0, 0]) == [False, False]
    building.admit(0, 9, 0, 70.0)
    assert view.step([0, 0])[4]["action_mask"].tolist() == [[True, True, False, False]] * 2
    assert active([1, 1]) == [True, True]  # both took it
    assert active([0, 0]) == [True, True]  # both dropped it
    assert [active([0, 0]) for _ in range(8)] == [[False, False]] * 7 + [[True, True]]  # the retry
    assert [active([1, 0]) for _ in range(100)] == [[False, False]] * 100
    assert building.tally["delivered"][0] == 1


def test_a_free_car_may_not_leave_an_overdue_call():
    view, building = empty(insist=10)
    building.admit(0, 9, 0, 70.0)
    assert [view.step([0, 0])[4]["action_mask"][0, 0] for _ in range(21)] == [True] * 20 + [False]


def test_a_parked_car_waits_with_closed_doors():
    view, building = empty(cars=1, parking=[5])
    for _ in range(22):
        info = view.step([4])[4]
    assert (building.cars["height"][0], building.cars["door"][0]) == (16, 0)
    assert not info["action_mask"][0, 4]


def test_credit_worked_by_hand():
    view, building = empty(team_share=0.25, reward_scale=2)
    building.admit(0, 9, 0, 70.0)
    view.step([0, 0])
    own = 0.0005 * 2040 * 0.27 * 0.125 / 0.8
    assert view.step([1, 0])[4]["reward"] == pytest.approx([-2 * (0.5 + own), -2 * (0.5 + own / 4)])


def test_team_credit_differs_from_the_score_by_the_same_amount_under_any_policy():
    def score_and_credit(seed):
        view, building = empty(team_share=1, reward_scale=1e-4)
        for origin, destination in [(3, 9), (7, 0), (5, 6), (0, 4), (7, 2)]:
            building.admit(0, origin, destination, 70.0)
        rng, info, totals = np.random.default_rng(seed), view.step([0, 0])[4], np.zeros(2)
        for _ in range(500):
            _, reward, _, _, info = view.step(any_allowed(rng, info))
            totals += reward, info["reward"][0]
        assert info["delivered"] == 5
        return totals

    score_gap, credit_gap = score_and_credit(0) - score_and_credit(1)
    assert abs(score_gap) > 1e-4
    assert credit_gap == pytest.approx(score_gap, rel=1e-4)


@pytest.mark.parametrize("traffic", ["uniform", "day"])
def test_the_actions_can_express_a_better_dispatcher_than_the_rule(traffic):
    policies, env = baselines(seed=0), Elevator(traffic=traffic, start_hour=8)
    rule, _ = measure(env, policies["rule"], 10_000, seed=0)
    scripted, _ = measure(LearnerView(env), policies["view, soonest car"], 10_000, seed=0)
    assert scripted[0] > rule[0]


@pytest.mark.parametrize(
    ("view", "cause"),
    [
        ({"calls": 0}, "calls"),
        ({"parking": [11]}, "parking floor"),
        ({"parking": 1}, "list of floors"),
        ({"team_share": 2}, "team_share"),
        ({"teamshare": 1}, "Did you mean team_share"),
    ],
)
def test_bad_options_are_named(view, cause):
    with pytest.raises(ConfigError, match=cause):
        make_view(view)
