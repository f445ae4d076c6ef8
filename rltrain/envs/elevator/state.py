"""The benchmark's constants, and the records that the compiled core works on."""

from typing import Any

import numpy as np

from rltrain.base.jit import compiler, record

from .layout import UP

njit = compiler("envs/elevator/*.py")

Record = Any  # one element of a structured array, whose fields Numba reads as attributes

DT = 0.5  # s
FLOOR_HEIGHT = 4.0  # m
MAX_SPEED = 2.0  # m/s
MAX_ACCELERATION = 1.0  # m/s²
MAX_LOAD = 1600.0  # kg
LIGHTEST, HEAVIEST = 20.0, 100.0  # kg, a person
DOOR_TIME = 1.0  # s to open or to close
DWELL_TIME = 2.0  # s
TRANSFER_TIME = 2.0  # s to enter or to leave
DOOR_WIDTH = 2  # people at a time
OVERLOAD_PAUSE = 2.0  # s
PATIENCE_STEPS = round(300 / DT)
STEPS_PER_HOUR = round(3600 / DT)

CAR_MASS = 300.0  # kg
COUNTERWEIGHT = 600.0  # kg
GRAVITY = 9.8  # m/s²
GEARING = 0.27
EFFICIENCY = 0.8
STANDBY_POWER = 100.0  # W
DOOR_POWER = 350.0  # W

NONE = -1  # no floor, no car, no call
QUEUING, ENTERING, RIDING, LEAVING, GONE = range(5)

CAR = record(
    [
        ("height", "f8"),  # m above the lobby
        ("velocity", "f8"),
        ("direction", "i8"),  # UP, DOWN or 0: who may board. Moving does not give a car one
        ("target", "i8"),  # the dispatcher's floor, or NONE
        ("shown", "i8"),  # the direction to take there
        ("door", "f8"),  # 0 closed to 1 open
        ("door_motion", "i8"),  # 1 opening, -1 closing
        ("dwell", "f8"),  # s until the doors may close
        ("pause", "f8"),  # s until dispatch resumes after an overload
        ("load", "f8"),
        ("aboard", "i8"),  # people, those in the doorway included
        ("in_doorway", "i8"),
        # What happened in the last step:
        ("moved", "f8"),  # m
        ("energy", "f8"),  # J
        ("boarded", "i8"),
    ]
)

PERSON = record(
    [
        ("arrived", "i8"),  # step
        ("origin", "i8"),
        ("destination", "i8"),
        ("mass", "f8"),
        ("stage", "i8"),
        ("car", "i8"),
        ("timer", "f8"),  # s left in the doorway
    ]
)

TALLY = record(
    [
        ("step", "i8"),
        ("present", "i8"),  # how many of the people array are in use
        ("arrived", "i8"),
        ("delivered", "i8"),
        ("gave_up", "i8"),
        ("just_gave_up", "i8"),
        ("energy", "f8"),
        ("person_seconds", "f8"),
        ("mean_wait", "f8"),
        ("p95_wait", "f8"),
        ("waits", "i8", PATIENCE_STEPS + 1),  # a histogram by steps waited: exact, and it never grows
    ]
)


class Building:
    """Everything that changes during an episode."""

    def __init__(self, floors: int, cars: int) -> None:
        self.cars = np.zeros(cars, CAR)
        self.cars["target"] = NONE
        self.cars["direction"] = self.cars["shown"] = UP
        self.stops = np.zeros((cars, floors), np.bool_)  # the buttons in each car
        self.queues = np.zeros(2 * floors, np.int64)  # people behind each hall button
        self.people = np.zeros(64, PERSON)  # oldest first
        self.tally = np.zeros(1, TALLY)

    def admit(self, step: int, origin: int, destination: int, mass: float) -> None:
        present = self.tally["present"]
        if present[0] == len(self.people):
            self.people = np.concatenate([self.people, np.zeros_like(self.people)])
        self.people[present[0]] = (step, origin, destination, mass, QUEUING, NONE, 0.0)
        self.queues[origin + (destination < origin) * self.stops.shape[1]] += 1
        present[0] += 1
        self.tally["arrived"][0] += 1
