"""One step of the whole building, and what a controller sees of it."""

import numpy as np

from .car import command, run_car
from .layout import LOAD_BINS, VELOCITY_BINS, block_size, block_start, clear_action, offsets
from .people import is_lit, run_people
from .state import DT, FLOOR_HEIGHT, MAX_LOAD, MAX_SPEED, Record, njit


@njit
def spread(row: np.ndarray, start: int, place: float) -> None:
    """An interpolated one-hot: `place` 2.25 puts 0.75 in bin 2 and 0.25 in bin 3."""
    below = int(place)
    row[start + below] = 1 - (place - below)
    if place > below:
        row[start + below + 1] = place - below


@njit
def describe(car: Record, stops: np.ndarray, row: np.ndarray) -> None:
    velocity, door, direction, load, riders, target, shown = offsets(len(stops))
    spread(row, 0, car.height / FLOOR_HEIGHT)
    spread(row, velocity, (car.velocity / MAX_SPEED + 1) / 2 * (VELOCITY_BINS - 1))
    row[door] = car.door
    row[door + 1] = car.door_motion > 0
    row[door + 2] = car.door_motion < 0
    row[direction + 1 + car.direction] = 1
    spread(row, load, car.load / MAX_LOAD * (LOAD_BINS - 1))
    for floor in range(len(stops)):
        row[riders + floor] = stops[floor]
    row[target + 1 + car.target] = 1
    row[shown] = car.shown


@njit
def observe(cars: np.ndarray, stops: np.ndarray, queues: np.ndarray, obs: np.ndarray) -> None:
    """Fill `obs`, which must be zeros."""
    count, floors = stops.shape
    block = block_size(floors)
    for index in range(count):
        own = obs[index]
        describe(cars[index], stops[index], own)
        for viewer in range(count):
            copy = obs[viewer, block_start(index, viewer, floors) :]
            for feature in range(block):
                copy[feature] = own[feature]
        own[count * block + index] = 1
    for call in range(len(queues)):
        if is_lit(call, queues, cars):
            for viewer in range(count):
                obs[viewer, count * block + count + call] = 1


@njit
def advance(
    cars: np.ndarray,
    stops: np.ndarray,
    queues: np.ndarray,
    people: np.ndarray,
    tallies: np.ndarray,
    actions: np.ndarray,
    obs: np.ndarray,
) -> tuple[float, float, int, tuple[int, int, int, float, float, float, float]]:
    """Returns the step's person-seconds, joules and people who gave up, then the episode's statistics."""
    tally, floors = tallies[0], stops.shape[1]
    for action in actions:
        if not 0 <= action <= clear_action(floors) + 1:
            raise ValueError("An elevator action must lie between 0 and 2 * floors + 1.")
    energy = 0.0
    for index in range(len(cars)):
        command(cars[index], actions[index], floors)
        run_car(cars[index], stops[index])
        energy += cars[index].energy
    run_people(cars, stops, queues, people, tally)
    time = DT * tally.present
    for car in cars:
        time -= DT * car.in_doorway  # they neither queue nor ride
    tally.step += 1
    tally.energy += energy
    tally.person_seconds += time
    observe(cars, stops, queues, obs)
    statistics = (
        tally.arrived,
        tally.delivered,
        tally.gave_up,
        tally.mean_wait,
        tally.p95_wait,
        tally.person_seconds,
        tally.energy,
    )
    return time, energy, tally.just_gave_up, statistics
