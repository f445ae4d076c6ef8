"""Where things lie in the benchmark's observations and actions. Floors count from 0 in the code.

A row is the car's own block, the other cars' blocks in order, its id, the up calls and the down calls.
Action f sends a car to floor f showing up, and floors + f showing down; then come clear and keep.
"""

from rltrain.base.jit import compiler

njit = compiler("envs/elevator/layout.py")

UP, DOWN = 1, -1
VELOCITY_BINS = 21
LOAD_BINS = 5


@njit
def offsets(floors: int) -> tuple[int, int, int, int, int, int, int]:
    """Where velocity, door, direction, load, stops, target and shown start in a block; the floor is first."""
    door = floors + VELOCITY_BINS
    direction = door + 3
    load = direction + 3
    stops = load + LOAD_BINS
    target = stops + floors
    return floors, door, direction, load, stops, target, target + floors + 1


@njit
def block_size(floors: int) -> int:
    return offsets(floors)[-1] + 1


@njit
def row_size(floors: int, cars: int) -> int:
    return cars * block_size(floors) + cars + 2 * floors


@njit
def block_start(car: int, viewer: int, floors: int) -> int:
    """Where `car`'s block starts in `viewer`'s row."""
    return 0 if car == viewer else (car + (car < viewer)) * block_size(floors)


@njit
def call_index(floor: int, way: int, floors: int) -> int:
    """A hall button's place among the calls, which is also the action that answers it."""
    return floor if way == UP else floors + floor


@njit
def call_place(call: int, floors: int) -> tuple[int, int]:
    """The floor and the way of a call."""
    return call % floors, UP if call < floors else DOWN


@njit
def clear_action(floors: int) -> int:
    return 2 * floors
