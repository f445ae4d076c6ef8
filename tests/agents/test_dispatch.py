"""The elevator's rule dispatcher."""

import numpy as np
import pytest

from rltrain.agents.dispatch import dispatch
from rltrain.envs.elevator import Elevator
from rltrain.envs.elevator.core import observe
from rltrain.envs.elevator.state import Building

CLEAR, DOWN_AT = 20, 10


def car(floor, direction=0, moving=True, stops=()):
    return floor, direction, 2.0 * direction * moving, stops


def decide(cars, calls):
    building = Building(10, len(cars))
    for index, (floor, direction, velocity, stops) in enumerate(cars):
        record = building.cars[index]
        record["height"], record["direction"], record["velocity"] = 4 * floor, direction, velocity
        building.stops[index, list(stops)] = True
    building.queues[calls] = 1
    obs = np.zeros((len(cars), 65 * len(cars) + 20), np.float32)
    observe(building.cars, building.stops, building.queues, obs)
    return dispatch(obs, 10, len(cars)).tolist()


CASES = {
    "no calls": ([car(3), car(5, 1)], [], [CLEAR, CLEAR]),
    "the nearest idle car": ([car(1), car(7), car(4)], [DOWN_AT + 6], [CLEAR, DOWN_AT + 6, CLEAR]),
    "a tie stays with the holder": ([car(3), car(5)], [4], [4, CLEAR]),
    "the outbid car bids again": ([car(3), car(4)], [4, 8], [8, 4]),
    "not behind a moving car": ([car(4.5, 1), car(9)], [4], [CLEAR, 4]),
    "better where it stops anyway": ([car(5), car(1.5, 1, stops=[7])], [7], [CLEAR, 7]),
    "but at most 0": ([car(7), car(6, 1, stops=[7])], [7], [7, CLEAR]),
    "worse while standing": ([car(6, 1, moving=False), car(2)], [7], [CLEAR, 7]),
    "moving down is not standing": ([car(8, -1), car(2)], [DOWN_AT + 7], [DOWN_AT + 7, CLEAR]),
    "an up car turns at the top": ([car(2, 1)], [DOWN_AT + 4, DOWN_AT + 8], [DOWN_AT + 8]),
    "a down car at the bottom": ([car(8, -1)], [2, 6], [2]),
    "only for unclaimed calls": ([car(8), car(2, 1)], [DOWN_AT + 4, DOWN_AT + 8], [DOWN_AT + 8, DOWN_AT + 4]),
}


@pytest.mark.parametrize("case", CASES)
def test_worked_auctions(case):
    cars, calls, expected = CASES[case]
    assert decide(cars, calls) == expected


def test_each_row_is_decided_alone():
    env = Elevator(floors=6, cars=3, traffic={"arrivals": 2000})
    rows, actions = [env.reset(seed=0)[0]], []
    for _ in range(200):
        actions.append(dispatch(rows[-1], 6, 3))
        rows.append(env.step(actions[-1])[0])
    order = np.random.default_rng(0).permutation(600)
    shuffled = dispatch(np.concatenate(rows)[order], 6, 3)
    np.testing.assert_array_equal(shuffled, np.concatenate(actions)[order])
    assert shuffled.dtype == np.int64 and len(set(shuffled)) > 5


@pytest.mark.parametrize(("policy", "original"), [("rule", (-0.68, 3.80)), ("random", (-7.90, 7.22))])
def test_reward_and_energy_are_near_the_original_simulators(policy, original):
    env, periods = Elevator(), 16
    obs, total = env.reset(seed=0)[0], 0.0
    for random in np.random.default_rng(0).integers(22, size=(3600 * periods, 4)):
        obs, reward, _, _, info = env.step(dispatch(obs, 10, 4) if policy == "rule" else random)
        total += reward
    assert (total / periods, info["energy"] / 1e6 / periods) == pytest.approx(original, rel=0.2)


def test_rows_of_another_shape_are_refused():
    with pytest.raises(ValueError, match="280 features"):
        dispatch(np.zeros((4, 66), np.float32), 10, 4)
