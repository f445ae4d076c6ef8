"""People's way through the building: queue, doorway, car, doorway; or giving up."""

import numpy as np

from .car import is_at, nearest_floor
from .layout import DOWN, UP, call_index, call_place
from .state import (
    DOOR_WIDTH,
    DT,
    ENTERING,
    GONE,
    LEAVING,
    MAX_LOAD,
    OVERLOAD_PAUSE,
    PATIENCE_STEPS,
    QUEUING,
    RIDING,
    TRANSFER_TIME,
    Record,
    njit,
)


@njit
def way_of(person: Record) -> int:
    return UP if person.destination > person.origin else DOWN


@njit
def is_lit(call: int, queues: np.ndarray, cars: np.ndarray) -> bool:
    """A hall button is lit while people wait behind it, unless a car stands open for them."""
    if queues[call] == 0:
        return False
    floor, way = call_place(call, len(queues) // 2)
    for car in cars:  # noqa: SIM110 (Numba has no generator expressions)
        if car.door == 1 and car.direction == way and is_at(car, floor):
            return False
    return True


@njit
def leave_queue(person: Record, queues: np.ndarray, tally: Record) -> None:
    queues[call_index(person.origin, way_of(person), len(queues) // 2)] -= 1
    tally.waits[tally.step - person.arrived] += 1
    count = total = 0
    for steps in range(PATIENCE_STEPS + 1):
        count += tally.waits[steps]
        total += tally.waits[steps] * steps
    tally.mean_wait = DT * total / count
    steps, covered = 0, tally.waits[0]
    while 100 * covered < 95 * count:
        steps += 1
        covered += tally.waits[steps]
    tally.p95_wait = DT * steps


@njit
def use_doorway(car: Record, index: int, people: np.ndarray, queues: np.ndarray, tally: Record) -> None:
    """Start people through a car's open doors: leavers; once the way is free, the oldest who go its way."""
    floor = nearest_floor(car)
    for person in people:
        leaves = person.stage == RIDING and person.car == index and person.destination == floor
        if leaves and car.in_doorway < DOOR_WIDTH:
            person.stage, person.timer = LEAVING, TRANSFER_TIME
            car.in_doorway += 1
    if car.in_doorway > 0:
        return
    for person in people:
        enters = person.stage == QUEUING and person.origin == floor and way_of(person) == car.direction
        if enters and car.in_doorway < DOOR_WIDTH:
            if car.load + person.mass > MAX_LOAD:
                car.pause = OVERLOAD_PAUSE
                return
            leave_queue(person, queues, tally)
            person.stage, person.timer, person.car = ENTERING, TRANSFER_TIME, index
            car.in_doorway += 1
            car.aboard += 1
            car.boarded += 1
            car.load += person.mass


@njit
def finish_transfer(person: Record, car: Record, stops: np.ndarray, tally: Record) -> None:
    car.in_doorway -= 1
    if person.stage == ENTERING:
        person.stage = RIDING
        stops[person.destination] = True
    else:
        person.stage = GONE
        car.aboard -= 1
        car.load = car.load - person.mass if car.aboard else 0.0
        tally.delivered += 1


@njit
def run_people(
    cars: np.ndarray, stops: np.ndarray, queues: np.ndarray, people: np.ndarray, tally: Record
) -> None:
    tally.just_gave_up = kept = 0
    for index in range(tally.present):
        person = people[index]
        if person.stage in (ENTERING, LEAVING):
            person.timer -= DT
            if person.timer <= 0:
                finish_transfer(person, cars[person.car], stops[person.car], tally)
        elif person.stage == QUEUING and tally.step - person.arrived >= PATIENCE_STEPS:
            leave_queue(person, queues, tally)
            person.stage = GONE
            tally.just_gave_up += 1
        if person.stage != GONE:
            people[kept] = person
            kept += 1
    tally.present = kept
    tally.gave_up += tally.just_gave_up
    for index in range(len(cars)):
        cars[index].boarded = 0
        if cars[index].door == 1:
            use_doorway(cars[index], index, people[:kept], queues, tally)
