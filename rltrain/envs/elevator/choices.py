"""For the learner's view: which calls a car could answer, and when that is worth a decision.

Nothing here reads a queue's length or a waiting person: only buttons, the cars' sensors and their past.
"""

import numpy as np

from rltrain.base.jit import record

from .car import is_ahead, is_at, is_closed, nearest_floor
from .layout import UP, call_index, call_place, clear_action
from .people import is_lit
from .state import DT, HEAVIEST, MAX_LOAD, NONE, Record, njit

# What a hall call is to one car.
USELESS, MINE, SHARED, OPEN, TAKEN = range(5)
DARK = -1.0  # the age of a button that is not lit

PLAN = record(
    [
        ("call", "i8"),  # the call that the car has taken, or NONE
        ("parking", "i8"),  # the floor that it is sent to wait at, or NONE
        ("boarding", "?"),  # it is picking people up, whose floors may not be known yet
        ("free", "?"),  # nobody needs it to go anywhere
        ("news", "?"),  # something has changed that it should decide on
        ("quiet", "f8"),  # s since it last decided
    ]
)


@njit
def watch_buttons(cars: np.ndarray, queues: np.ndarray, ages: np.ndarray) -> None:
    for call in range(len(ages)):
        ages[call] = max(ages[call] + DT, 0.0) if is_lit(call, queues, cars) else DARK


@njit
def is_opening_for(car: Record, call: int, floors: int) -> bool:
    floor, way = call_place(call, floors)
    return car.door_motion > 0 and car.direction == way and is_at(car, floor)


@njit
def is_on_the_way(car: Record, call: int, floors: int) -> bool:
    floor, way = call_place(call, floors)
    return way == car.direction and is_ahead(car, floor)


@njit
def stops_anyway(car: Record, stops: np.ndarray, call: int) -> bool:
    floor, way = call_place(call, len(stops))
    turns_there = floor in (0, len(stops) - 1)
    return stops[floor] and (way == car.direction or turns_there)


@njit
def can_answer(cars: np.ndarray, index: int, stops: np.ndarray, plan: Record, call: int) -> bool:
    """Whether sending this car to a lit call would do anything."""
    car, floors = cars[index], len(stops)
    for other in cars:
        if is_opening_for(other, call, floors):
            return False
    has_room = car.load + HEAVIEST <= MAX_LOAD
    return plan.free or (has_room and is_on_the_way(car, call, floors) and not stops_anyway(car, stops, call))


@njit
def update_plan(cars: np.ndarray, index: int, stops: np.ndarray, plan: Record, ages: np.ndarray) -> None:
    car, floors = cars[index], len(stops)
    if is_closed(car):
        plan.boarding = False
    elif car.boarded or (
        car.door_motion > 0 and ages[call_index(nearest_floor(car), car.direction, floors)] >= 0
    ):
        plan.boarding = True
    free = not plan.boarding
    for stop in stops:
        free &= not stop
    plan.news = free and not plan.free
    plan.free = free
    plan.quiet += DT
    if plan.call != NONE and (ages[plan.call] == DARK or not can_answer(cars, index, stops, plan, plan.call)):
        plan.call, plan.news = NONE, True
    if plan.parking != NONE and (is_at(car, plan.parking) or not free):
        plan.parking = NONE


@njit
def is_coming(car: Record, stops: np.ndarray, plan: Record, call: int) -> bool:
    return plan.call == call or stops_anyway(car, stops, call)


@njit
def classify_calls(
    cars: np.ndarray,
    index: int,
    stops: np.ndarray,
    plans: np.ndarray,
    ages: np.ndarray,
    kinds: np.ndarray,
    retry: float,
) -> None:
    """Update what each call is to one car, and whether it has news."""
    plan = plans[index]
    for call in range(len(ages)):
        before, kind = kinds[call], USELESS
        if ages[call] != DARK and can_answer(cars, index, stops[index], plan, call):
            covered = False
            for other in range(len(cars)):
                covered |= other != index and is_coming(cars[other], stops[other], plans[other], call)
            kind = (SHARED if covered else MINE) if plan.call == call else (TAKEN if covered else OPEN)
            changed = before == USELESS or (kind != before and kind in (SHARED, OPEN))
            neglected = kind == OPEN and plan.call == NONE and plan.quiet >= retry
            plan.news |= changed or neglected
        kinds[call] = kind


@njit
def order_for(car: Record, plan: Record, floors: int) -> int:
    """The plain env's action that carries out a plan."""
    if plan.parking != NONE:
        return call_index(plan.parking, UP, floors)
    if plan.call == NONE:
        return clear_action(floors)
    floor, way = call_place(plan.call, floors)
    # A target here would hold the doors open, and the car turns only once they have closed.
    must_turn = is_at(car, floor) and not is_closed(car) and way != car.direction
    return clear_action(floors) if must_turn else plan.call


@njit
def adopt(
    cars: np.ndarray,
    plans: np.ndarray,
    offers: np.ndarray,
    parking: np.ndarray,
    actions: np.ndarray,
    orders: np.ndarray,
    floors: int,
) -> None:
    """Turn the deciding cars' actions into plans, and all plans into orders. A masked action is action 0."""
    slots = offers.shape[1]
    for index in range(len(cars)):
        plan, action = plans[index], actions[index]
        if plan.news:
            if not 0 <= action <= slots + len(parking):
                raise ValueError(
                    "An action of the learner's view must lie between 0 and calls + len(parking)."
                )
            plan.call = offers[index, action - 1] if 0 < action <= slots else NONE
            plan.parking = NONE
            if action > slots and can_park(cars[index], plan, parking[action - slots - 1]):
                plan.parking = parking[action - slots - 1]
            plan.quiet = 0.0
        orders[index] = order_for(cars[index], plan, floors)


@njit
def can_park(car: Record, plan: Record, floor: int) -> bool:
    return plan.free and not is_at(car, floor)
