"""For the learner's view: the building as one car sees it. Times are estimates, from buttons and sensors."""

import numpy as np

from .car import braking_point, is_closed
from .choices import MINE, OPEN, SHARED, USELESS, is_coming, is_on_the_way
from .layout import UP, call_place
from .state import (
    DOOR_TIME,
    DWELL_TIME,
    FLOOR_HEIGHT,
    MAX_ACCELERATION,
    MAX_LOAD,
    MAX_SPEED,
    NONE,
    Record,
    njit,
)

OWN_FEATURES, CALL_FEATURES, RIVAL_FEATURES = 12, 14, 4
LIMIT = 3.0  # every feature is clipped to ±LIMIT
SECONDS, FLOORS = 20.0, 5.0  # the units of time and distance
LEAD_SECONDS = 8.0  # a finer unit, where a second or two decide

FLOOR_TIME = FLOOR_HEIGHT / MAX_SPEED
STOP_TIME = 2 * DOOR_TIME + DWELL_TIME + MAX_SPEED / MAX_ACCELERATION
NEVER = 1e6  # s


@njit
def departure(car: Record) -> tuple[float, float]:
    """When and at what floor the car could next stand closed."""
    time = abs(car.velocity) / MAX_ACCELERATION
    if car.door_motion > 0:
        time += (2 - car.door) * DOOR_TIME + DWELL_TIME
    elif not is_closed(car):
        time += car.door * DOOR_TIME + car.dwell
    return time, braking_point(car) / FLOOR_HEIGHT


@njit
def likely_destination(floor: float, way: int, floors: int) -> float:
    return (floor + floors) / 2 if way == UP else (floor - 1) / 2


@njit
def outlook(car: Record, stops: np.ndarray, plan: Record) -> tuple[float, float]:
    """When and at what floor the car should be done with its riders and the call that it has taken."""
    floors = len(stops)
    time, place = departure(car)
    way, end, halts = car.direction, place, 0
    if plan.call != NONE:
        floor, way = call_place(plan.call, floors)
        time += abs(floor - place) * FLOOR_TIME
        place, end, halts = floor, likely_destination(floor, way, floors), 2
    elif plan.boarding and car.in_doorway + car.door_motion > 0:
        end, halts = likely_destination(place, way, floors), 1
    for floor in range(floors):
        if stops[floor]:
            halts += 1
            end = floor if (floor - end) * way > 0 else end
    return time + abs(end - place) * FLOOR_TIME + halts * STOP_TIME, end


@njit
def time_to(car: Record, stops: np.ndarray, plan: Record, call: int) -> float:
    """Seconds until the car could be at a call, if it dropped nothing that it has taken on."""
    floor, _ = call_place(call, len(stops))
    if plan.call == call or (plan.call == NONE if plan.free else is_on_the_way(car, call, len(stops))):
        time, place = departure(car)
        for between in range(len(stops)):
            time += STOP_TIME * (stops[between] and (floor - between) * car.direction > 0)
        # From a standstill, getting up to speed and braking cost time that `departure` has not counted.
        if floor != place:
            time += (MAX_SPEED - car.velocity * np.sign(floor - place)) ** 2 / (
                2 * MAX_SPEED * MAX_ACCELERATION
            )
    else:
        time, place = outlook(car, stops, plan)
    return time + abs(floor - place) * FLOOR_TIME


@njit
def offer_calls(kinds: np.ndarray, times: np.ndarray, offers: np.ndarray) -> None:
    """Fill a car's slots: its own call, then those nobody is coming to, then the rest; the nearest first."""
    for slot in range(len(offers)):
        best, best_key = NONE, np.inf
        for call in range(len(kinds)):
            if kinds[call] != USELESS:
                key = kinds[call] * NEVER + times[call]
                for earlier in offers[:slot]:
                    key = np.inf if earlier == call else key
                if key < best_key:
                    best, best_key = call, key
        offers[slot] = best


@njit
def describe_own(car: Record, stops: np.ndarray, plan: Record, kinds: np.ndarray, row: np.ndarray) -> None:
    place = car.height / FLOOR_HEIGHT
    time, end = outlook(car, stops, plan)
    row[0] = 2 * place / (len(stops) - 1) - 1
    row[1] = car.velocity / MAX_SPEED
    row[2] = car.direction
    row[3] = car.door
    row[4] = np.sqrt(car.load / MAX_LOAD)
    row[5] = plan.free
    row[6] = plan.parking != NONE
    row[7] = time / SECONDS
    row[8] = (end - place) / FLOORS
    for stop in stops:
        row[9] += stop / 3
    for kind in kinds:
        row[10] += (kind != USELESS) / 3
        row[11] += (kind == OPEN) / 3


@njit
def describe_call(
    cars: np.ndarray,
    index: int,
    stops: np.ndarray,
    plans: np.ndarray,
    call: int,
    kind: int,
    age: float,
    times: np.ndarray,
    row: np.ndarray,
) -> None:
    """`times` holds every car's time to this call."""
    car, floors = cars[index], stops.shape[1]
    floor, way = call_place(call, floors)
    offset = floor - car.height / FLOOR_HEIGHT
    best = best_free = best_coming = NEVER
    sooner = 0
    for other in range(len(cars)):
        if other != index:
            time = times[other]
            best = min(best, time)
            if plans[other].free and plans[other].call == NONE:
                best_free = min(best_free, time)
            if is_coming(cars[other], stops[other], plans[other], call):
                best_coming = min(best_coming, time)
            # Ties go by number, or cars that stand side by side could never act differently.
            sooner += time < times[index] or (time == times[index] and other < index)
    row[0] = 1
    row[1] = kind in (MINE, SHARED)
    row[2] = best_coming < NEVER
    row[3] = times[index] / SECONDS
    row[4] = sooner == 0
    row[5] = sooner / len(cars)
    row[6] = np.tanh((best - times[index]) / LEAD_SECONDS)
    row[7] = np.tanh((best_free - times[index]) / LEAD_SECONDS)
    row[8] = np.tanh((best_coming - times[index]) / LEAD_SECONDS)
    row[9] = abs(offset) / FLOORS
    row[10] = np.sign(offset) * car.velocity / MAX_SPEED
    row[11] = offset / FLOORS
    row[12] = way
    row[13] = np.log1p(age / SECONDS)


@njit
def describe_rivals(
    cars: np.ndarray, index: int, stops: np.ndarray, plans: np.ndarray, row: np.ndarray
) -> None:
    """The other cars from the lowest up, by where they will be when done, so that numbers don't matter."""
    place = cars[index].height / FLOOR_HEIGHT
    filled = 0
    for other in range(len(cars)):
        if other != index:
            time, end = outlook(cars[other], stops[other], plans[other])
            offset, start = (end - place) / FLOORS, filled
            while start > 0 and row[start - RIVAL_FEATURES] > offset:
                for feature in range(start, start + RIVAL_FEATURES):
                    row[feature] = row[feature - RIVAL_FEATURES]
                start -= RIVAL_FEATURES
            row[start] = offset
            row[start + 1] = time / SECONDS
            row[start + 2] = (cars[other].height / FLOOR_HEIGHT - place) / FLOORS
            row[start + 3] = plans[other].free and plans[other].call == NONE
            filled += RIVAL_FEATURES
