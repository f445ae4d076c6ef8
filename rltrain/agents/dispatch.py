"""The elevator benchmark's rule: an auction of the hall calls, held anew each step."""

import numpy as np

from rltrain.base.jit import compiler
from rltrain.envs.elevator.layout import (
    DOWN,
    VELOCITY_BINS,
    block_size,
    block_start,
    call_place,
    clear_action,
    offsets,
    row_size,
)

njit = compiler("agents/dispatch.py", "envs/elevator/layout.py")

NOBODY = -1
STOP_BONUS = 5.0  # floors
STANDING_PENALTY = 5.0
SLACK = 1e-4  # floors; observations are float32


def dispatch(obs: np.ndarray, floors: int, cars: int) -> np.ndarray:
    """An action for each row [B, features] of the plain env, decided from that row alone."""
    rows = np.ascontiguousarray(obs, np.float32)
    if rows.ndim != 2 or rows.shape[1] != row_size(floors, cars):
        raise ValueError(
            f"The rule needs rows of {row_size(floors, cars)} features, those of the plain elevator with "
            f"{floors} floors and {cars} cars, but got shape {rows.shape}."
        )
    actions = np.empty(len(rows), np.int64)
    decide(rows, floors, cars, actions)
    return actions


@njit
def decide(rows: np.ndarray, floors: int, cars: int, actions: np.ndarray) -> None:
    ids = cars * block_size(floors)
    for index in range(len(rows)):
        row = rows[index]
        viewer = round(centre(row[ids : ids + cars]))
        holders = auction(row, viewer, floors, cars)
        actions[index] = clear_action(floors)
        for call in range(2 * floors):
            if holders[call] == viewer:
                actions[index] = call


@njit
def centre(one_hot: np.ndarray) -> float:
    total = 0.0
    for place in range(len(one_hot)):
        total += place * one_hot[place]
    return total


@njit
def auction(row: np.ndarray, viewer: int, floors: int, cars: int) -> np.ndarray:
    """The car that holds each call in the end."""
    lit = row[len(row) - 2 * floors :]
    velocity, _, direction, _, stops, _, _ = offsets(floors)
    holders = np.full(2 * floors, NOBODY)
    prices = np.full(2 * floors, -np.inf)
    line = np.arange(cars)  # a ring of the cars that have yet to bid
    turn, end = 0, cars
    while turn < end:
        car = line[turn % cars]
        turn += 1
        block = row[block_start(car, viewer, floors) :]
        position = centre(block[:floors])
        heading = round(centre(block[direction : direction + 3])) - 1
        standing = block[velocity + VELOCITY_BINS // 2] == 1

        won, price = NOBODY, -np.inf
        for call in range(2 * floors):
            if lit[call]:
                floor, way = call_place(call, floors)
                offer = bid(floor - position, way, heading, standing, block[stops + floor] > 0)
                if offer > max(price, prices[call]):
                    won, price = call, offer
        if won == NOBODY and heading != 0:
            won = turning_call(lit, holders, heading)
            price = -abs(won % floors - position)
        if won != NOBODY:
            if holders[won] != NOBODY:
                line[end % cars] = holders[won]
                end += 1
            holders[won], prices[won] = car, price
    return holders


@njit
def bid(offset: float, way: int, heading: int, standing: bool, stops_anyway: bool) -> float:
    """A car's bid on a call `offset` floors above it."""
    offer = -abs(offset)
    if heading == 0:
        return offer
    if way != heading or offset * heading < -SLACK:
        return -np.inf
    if stops_anyway:
        offer = min(offer + STOP_BONUS, 0.0)
    return offer - STANDING_PENALTY * standing


@njit
def turning_call(lit: np.ndarray, holders: np.ndarray, heading: int) -> int:
    """For an up car the highest unclaimed down call, and the reverse."""
    floors = len(lit) // 2
    for rank in range(floors):
        call = rank if heading == DOWN else 2 * floors - 1 - rank
        if lit[call] and holders[call] == NOBODY:
            return call
    return NOBODY
