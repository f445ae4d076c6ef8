"""The plain elevator: physics, people, reward and observation."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given, settings
from hypothesis import strategies as st

from rltrain.agents.dispatch import dispatch
from rltrain.envs.elevator import Elevator
from rltrain.envs.elevator.state import ENTERING, QUEUING

CLEAR, KEEP = 20, 21


def empty(cars=1, **options):
    env = Elevator(cars=cars, traffic={"arrivals": 0}, **options)
    env.reset(seed=0)
    return env


def run(env, action, steps):
    """Send `action` once, keep it, and return the last step's result."""
    for step in range(steps):
        result = env.step([action if step == 0 else KEEP] * env.cars)
    return result


def test_passes_check_env():
    env = gym.make("rltrain/Elevator-v0", render_mode="rgb_array")
    check_env(env.unwrapped)
    assert env.observation_space.shape == (4, 280)
    assert env.action_space.nvec.tolist() == [22] * 4


@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(
    floors=st.integers(2, 12),
    cars=st.integers(1, 4),
    arrivals=st.sampled_from([300, 3000, 20_000]),
    noise=st.sampled_from([0.0, 0.1, 0.5, 1.0]),
    seed=st.integers(0, 2**32),
)
def test_physics_holds_and_people_are_conserved(floors, cars, arrivals, noise, seed):
    env = Elevator(floors, cars, {"arrivals": arrivals})
    obs, _ = env.reset(seed=seed)
    rng, building, history = np.random.default_rng(seed), env.building, []
    for _ in range(700):
        random = rng.integers(2 * floors + 2, size=cars)
        obs, _, _, _, info = env.step(np.where(rng.random(cars) < noise, random, dispatch(obs, floors, cars)))
        history.append(building.cars.copy())
        inside = building.queues.sum() + building.cars["aboard"].sum()
        assert info["arrived"] == info["delivered"] + info["gave_up"] + inside
    assert obs in env.observation_space

    log = np.array(history)
    moved = np.diff(log["height"], axis=0)
    assert np.abs(log["velocity"]).max() <= 2
    assert np.abs(moved).max() <= 1 + 1e-6
    assert np.abs(np.diff(log["velocity"], axis=0)).max() <= 0.5 + 1e-6
    assert np.abs(np.diff(moved, axis=0)).max() <= 0.25 + 1e-6
    assert -1e-9 <= log["height"].min() <= log["height"].max() <= 4 * (floors - 1) + 1e-9
    assert 0 <= log["load"].min() <= log["load"].max() <= 1600
    assert log["in_doorway"].max() <= 2
    assert (log["door"][log["in_doorway"] > 0] == 1).all()
    is_open = log["door"] > 0
    assert not moved[is_open[1:] | is_open[:-1]].any()
    assert not (log["height"][is_open] % 4).any()


def test_energy_worked_by_hand():
    env = empty()
    assert run(env, CLEAR, 1)[4]["energy"] == 50
    # Empty, from rest at 1 m/s²: |300·10.8 - 600·8.8| N over 0.125 m.
    assert run(env, 5, 1)[4]["energy"] == pytest.approx(50 + 2040 * 0.27 * 0.125 / 0.8 + 50)
    run(env, KEEP, 4)
    assert env.building.cars["energy"][0] == pytest.approx(300 * 9.8 * 0.27 * 1 / 0.8 + 50)
    assert run(empty(), 0, 1)[4]["energy"] == 50 + 175


@pytest.mark.parametrize(
    ("weights", "cost"),
    [
        ("default", 0.5 + 0.0005 * 50 + 300),
        ("economic", 0.5 + 0.01 * 50 + 100),
        ({"time": 4, "gave_up": 7}, 2 + 0.0005 * 50 + 7),
    ],
)
def test_reward_when_one_gives_up_after_300_seconds_and_one_still_waits(weights, cost):
    env = empty(weights=weights)
    env.building.admit(0, 5, 2, 70.0)
    assert run(env, CLEAR, 600)[4]["gave_up"] == 0
    env.building.admit(600, 5, 2, 70.0)
    _, reward, _, _, info = run(env, CLEAR, 1)
    assert reward == pytest.approx(-1e-4 * cost)
    assert (info["gave_up"], info["mean_wait"]) == (1, 300)


def test_a_trip_step_by_step():
    env = empty()
    car = env.building.cars[0]
    env.building.admit(0, 2, 1, 70.0)
    run(env, 12, 12)  # 8 m take 6 s
    assert (car["height"], car["velocity"], car["door"]) == (8, 0, 0)
    info = run(env, KEEP, 2)[4]
    assert (car["door"], car["direction"], car["target"], car["load"]) == (1, -1, -1, 70)
    assert info["mean_wait"] == 6.5
    # Dwell 2 s, close 1 s, ride 4 s, open 1 s, leave 2 s.
    assert run(env, KEEP, 19)[4]["delivered"] == 0
    info = run(env, KEEP, 1)[4]
    assert (info["delivered"], info["person_seconds"], car["load"]) == (1, 6.5 + 6, 0)
    assert {type(value) for value in info.values()} == {int, float}


def test_the_oldest_going_the_cars_way_board_two_at_a_time():
    env = empty()
    for destination in (0, 5, 6, 7):
        env.building.admit(0, 1, destination, 70.0)
    run(env, 1, 10)
    assert env.building.people["stage"][:4].tolist() == [QUEUING, ENTERING, ENTERING, QUEUING]


def test_a_full_car_refuses_and_leaves_whatever_the_dispatcher_says():
    env = empty()
    for _ in range(18):
        env.building.admit(0, 0, 9, 99.0)
    for _ in range(50):
        env.step([0])
    car = env.building.cars[0]
    assert (car["load"], env.building.queues[0]) == (16 * 99, 2)
    assert car["height"] > 0


@pytest.mark.parametrize(("steps", "stops_there"), [(8, True), (9, False)])
def test_a_target_behind_the_braking_point_is_ignored(steps, stops_there):
    env = empty()
    env.building.stops[0, 9] = True
    env.building.cars["aboard"] = 1
    run(env, CLEAR, steps)  # 6 m or 7 m up, and braking takes 2 m
    run(env, 2, 5)
    assert (env.building.cars["height"][0] == 8) == stops_there


def test_waits_are_summarised_over_everyone_who_left_a_queue():
    env = empty()
    run(env, CLEAR, 1)
    env.building.tally["waits"][0, [2, 20]] = 37, 2
    env.building.admit(-599, 5, 2, 70.0)
    info = run(env, CLEAR, 1)[4]
    assert (info["mean_wait"], info["p95_wait"]) == (pytest.approx((37 + 20 + 300) / 40), 10)


def test_observation_layout():
    env = empty(cars=2)
    env.building.admit(0, 7, 2, 70.0)
    env.building.admit(0, 7, 3, 70.0)
    for _ in range(3):
        obs = env.step([CLEAR, 14])[0]
    # 1.125 m up at 1.5 m/s, heading for floor index 4 to show down.
    moving = {0: 0.71875, 1: 0.28125, 27: 0.5, 28: 0.5, 36: 1, 37: 1, 57: 1, 63: -1}
    assert {i: value for i, value in enumerate(obs[1, :64]) if value} == moving
    np.testing.assert_array_equal(obs[0, 64:128], obs[1, :64])
    np.testing.assert_array_equal(obs[1, 64:128], obs[0, :64])
    np.testing.assert_array_equal(obs[:, 128:130], np.eye(2))
    np.testing.assert_array_equal(obs[:, 130:], np.eye(20)[[17, 17]])


def test_passengers_depend_on_the_seed_alone():
    def passengers(seed, policy):
        env, seen = Elevator(traffic="day", start_hour=12), []
        obs, _ = env.reset(seed=seed)
        admit = env.building.admit
        env.building.admit = lambda *person: (seen.append(person), admit(*person))
        for _ in range(4000):
            obs = env.step(policy(obs))[0]
        return seen

    idle = passengers(1, lambda _: [CLEAR] * 4)
    assert idle == passengers(1, lambda obs: dispatch(obs, 10, 4))
    assert idle != passengers(2, lambda _: [CLEAR] * 4)


def test_memory_holds_only_the_people_present():
    env = Elevator()
    env.reset(seed=0)
    info = run(env, CLEAR, 20_000)[4]
    assert info["arrived"] > 700
    assert len(env.building.people) == 64


@pytest.mark.parametrize("action", [[22] * 4, [-1] * 4, [0] * 3, [[0] * 4]])
def test_a_bad_action_is_refused(action):
    with pytest.raises(ValueError, match="action"):
        empty(cars=4).step(action)


def test_frames_show_queues_and_cars():
    env = empty(render_mode="rgb_array")
    first = env.render()
    env.building.admit(0, 9, 0, 70.0)
    rows, columns = np.nonzero((env.render() != first).any(axis=2))
    assert rows.max() < 64 and columns.max() < 208  # the top floor's hall
    run(env, 3, 8)
    assert (env.render() != first)[:, 208:].any()
