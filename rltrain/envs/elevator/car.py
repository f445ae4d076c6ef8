"""One car: where it stops next, its doors, its motion and the energy they take."""

import math

import numpy as np

from .layout import DOWN, UP, call_place, clear_action
from .state import (
    CAR_MASS,
    COUNTERWEIGHT,
    DOOR_POWER,
    DOOR_TIME,
    DT,
    DWELL_TIME,
    EFFICIENCY,
    FLOOR_HEIGHT,
    GEARING,
    GRAVITY,
    MAX_ACCELERATION,
    MAX_SPEED,
    NONE,
    STANDBY_POWER,
    Record,
    njit,
)

SLACK = 1e-9  # m: rounding must not put a floor behind a car that is braking for it


@njit
def nearest_floor(car: Record) -> int:
    return int(car.height / FLOOR_HEIGHT + 0.5)


@njit
def is_at(car: Record, floor: int) -> bool:
    return car.velocity == 0 and car.height == floor * FLOOR_HEIGHT


@njit
def braking_point(car: Record) -> float:
    return car.height + car.velocity * abs(car.velocity) / (2 * MAX_ACCELERATION)


@njit
def is_ahead(car: Record, floor: int) -> bool:
    """Whether `floor` lies at or beyond the braking point. Every floor does for a car with no direction."""
    return (floor * FLOOR_HEIGHT - braking_point(car)) * car.direction >= -SLACK


@njit
def is_closed(car: Record) -> bool:
    return car.door == 0 and car.door_motion == 0


@njit
def command(car: Record, action: int, floors: int) -> None:
    if action < clear_action(floors):
        car.target, car.shown = call_place(action, floors)
    elif action == clear_action(floors):
        car.target, car.shown = NONE, UP


@njit
def next_stop(car: Record, stops: np.ndarray) -> int:
    """The nearer of the riders' floors and the dispatch target, unless that lies behind the car."""
    stop = NONE
    if car.target != NONE and car.pause == 0 and is_ahead(car, car.target):
        stop = car.target
    for floor in range(len(stops)):
        if stops[floor] and (stop == NONE or (stop - floor) * car.direction > 0):
            stop = floor
    return stop


@njit
def open_doors(car: Record, stops: np.ndarray, floor: int) -> None:
    if car.direction == 0:
        car.direction = car.shown
    if car.door < 1:
        car.door_motion = 1
    stops[floor] = False
    if car.target == floor:
        car.target = NONE


@njit
def move_doors(car: Record) -> bool:
    """Returns whether they moved."""
    if car.door_motion == 0:
        if car.door == 0:
            return False
        if car.dwell > 0 or car.in_doorway > 0:
            car.dwell = max(car.dwell - DT, 0.0)
            return False
        car.door_motion = -1
    car.door += car.door_motion * DT / DOOR_TIME
    if car.door == 0 or car.door == 1:
        car.door_motion = 0
        car.dwell = DWELL_TIME * car.door
    return True


@njit
def drive(car: Record, goal: float) -> None:
    """One step towards the height `goal`, as fast as still stops there."""
    overshoot = (braking_point(car) - goal) * np.sign(car.velocity) > SLACK
    heading = np.sign(goal - (braking_point(car) if overshoot else car.height))
    speed, distance = car.velocity * heading, (goal - car.height) * heading
    room = distance - speed * DT / 2
    if room <= SLACK and not overshoot:
        floor_height = round(goal / FLOOR_HEIGHT) * FLOOR_HEIGHT
        car.height = floor_height if abs(goal - floor_height) < 2 * SLACK else goal
        car.velocity = 0.0
        return
    change = MAX_ACCELERATION * DT
    stoppable = math.sqrt(change**2 / 4 + 2 * MAX_ACCELERATION * max(room, 0.0)) - change / 2
    if stoppable < speed:  # brake evenly over what is left
        new_speed = speed - min(speed**2 / (2 * distance) * DT, change)
    else:
        new_speed = min(stoppable, speed + change, MAX_SPEED)
    car.height += heading * (speed + new_speed) / 2 * DT
    car.velocity = heading * new_speed


@njit
def step_energy(load: float, acceleration: float, distance: float, doors_moved: bool) -> float:
    """Joules that one car takes in one step."""
    force = (CAR_MASS + load) * (GRAVITY + acceleration) - COUNTERWEIGHT * (GRAVITY - acceleration)
    return abs(force) * GEARING * distance / EFFICIENCY + (STANDBY_POWER + DOOR_POWER * doors_moved) * DT


@njit
def settle_direction(car: Record, floors: int) -> None:
    if is_at(car, 0):
        car.direction = UP
    elif is_at(car, floors - 1):
        car.direction = DOWN
    elif car.velocity == 0 and is_closed(car) and car.aboard == 0:
        car.direction = 0


@njit
def run_car(car: Record, stops: np.ndarray) -> None:
    height, velocity = car.height, car.velocity
    stop = next_stop(car, stops)
    if stop == NONE:
        drive(car, braking_point(car))  # with nowhere to go it halts, even between floors
    elif is_at(car, stop):
        open_doors(car, stops, stop)
    elif is_closed(car):
        drive(car, stop * FLOOR_HEIGHT)
    doors_moved = move_doors(car)
    settle_direction(car, len(stops))
    car.pause = max(car.pause - DT, 0.0)
    car.moved = abs(car.height - height)
    car.energy = step_energy(car.load, (car.velocity - velocity) / DT, car.moved, doors_moved)
