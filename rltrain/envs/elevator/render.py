"""A picture of the building: queues on the left, then a shaft for each car."""

import numpy as np

from .layout import DOWN, UP
from .state import FLOOR_HEIGHT, NONE, PATIENCE_STEPS, QUEUING, Building

STOREY, SHAFT, HALL, MARGIN = 48, 64, 208, 16  # pixels; multiples of 16 suit video codecs
QUEUE_SHOWN = 22
RIDERS_SHOWN = (3, 7)  # rows, columns

Colour = tuple[int, int, int]
WALL, SLAB, WELL = (244, 242, 236), (150, 150, 150), (218, 220, 224)
CABIN, DOOR, RIDER = (255, 248, 214), (134, 152, 176), (30, 34, 44)
UNLIT, STOP, ANGRY = (212, 210, 204), (240, 160, 20), (214, 40, 40)
WAY = {UP: (30, 150, 90), DOWN: (50, 100, 220)}


def box(frame: np.ndarray, x: int, y: int, width: int, height: int, colour: Colour) -> None:
    frame[y : y + height, x : x + width] = colour


def arrow(frame: np.ndarray, x: int, y: int, way: int, colour: Colour) -> None:
    for row in range(6):
        half = row if way == UP else 5 - row
        box(frame, x - half, y + row, 2 * half + 1, 1, colour)


def draw(building: Building) -> np.ndarray:
    cars, floors = building.stops.shape
    frame = np.full((floors * STOREY + 2 * MARGIN, HALL + cars * SHAFT + MARGIN, 3), WALL, np.uint8)

    def ceiling(floor: float) -> int:
        return MARGIN + round((floors - 1 - floor) * STOREY)

    people = building.people[: building.tally["present"][0]]
    queuing = people[people["stage"] == QUEUING]
    for floor in range(floors):
        box(frame, MARGIN, ceiling(floor) + STOREY - 1, HALL + cars * SHAFT - MARGIN, 2, SLAB)
        here = queuing[queuing["origin"] == floor]
        for way, y in ((UP, ceiling(floor) + 6), (DOWN, ceiling(floor) + 27)):
            queue = here[np.sign(here["destination"] - floor) == way]
            draw_queue(frame, y, way, building.tally["step"][0] - queue["arrived"])

    for index, car in enumerate(building.cars):
        x = HALL + index * SHAFT
        box(frame, x, MARGIN, SHAFT - 6, floors * STOREY, WELL)
        for stop in np.flatnonzero(building.stops[index]).tolist():
            box(frame, x + 1, ceiling(stop) + STOREY // 2 - 4, 4, 8, STOP)
        if car["target"] != NONE:
            arrow(frame, x + 29, ceiling(car["target"]) + STOREY // 2 - 3, car["shown"], WAY[car["shown"]])
        draw_car(frame, x + 6, ceiling(car["height"] / FLOOR_HEIGHT), car)
    return frame


def draw_queue(frame: np.ndarray, y: int, way: int, waited: np.ndarray) -> None:
    """The hall button, then its people, who redden as their patience runs out."""
    arrow(frame, HALL - 12, y + 5, way, WAY[way] if len(waited) else UNLIT)
    for place, steps in enumerate(waited[:QUEUE_SHOWN]):
        share = steps / PATIENCE_STEPS
        colour = (1 - share) * np.array(WAY[way]) + share * np.array(ANGRY)
        box(frame, HALL - 29 - 8 * place, y, 4, 4, tuple(colour))
        box(frame, HALL - 30 - 8 * place, y + 5, 6, 11, tuple(colour))


def draw_car(frame: np.ndarray, x: int, y: int, car: np.void) -> None:
    box(frame, x, y + 2, 46, STOREY - 3, RIDER)
    box(frame, x + 1, y + 3, 44, 10, WALL)
    box(frame, x + 1, y + 14, 44, 32, DOOR)
    gap = round(20 * car["door"])
    box(frame, x + 23 - gap, y + 14, 2 * gap, 32, CABIN)
    if car["direction"]:
        arrow(frame, x + 23, y + 5, car["direction"], WAY[car["direction"]])
    rows, columns = RIDERS_SHOWN
    for rider in range(min(car["aboard"], rows * columns)):
        box(frame, x + 3 + 6 * (rider % columns), y + 37 - 10 * (rider // columns), 4, 8, RIDER)
