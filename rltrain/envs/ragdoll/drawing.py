"""A picture of the ragdoll, from a camera that follows its chest."""

import numpy as np
from PIL import Image, ImageDraw

from rltrain.base.spec import Array
from rltrain.envs.ragdoll.body import Humanoid, corners
from rltrain.envs.ragdoll.scene import DEPTH, Balls, Ground

WIDTH, HEIGHT, METRE, HORIZON = 480, 288, 96, 240  # pixels
FINER = 2  # it is drawn larger and then reduced, for smooth edges
SKY, BALL, TILES = (226, 236, 246), (235, 110, 30), ((104, 152, 92), (124, 170, 106))
COLORS = {"left": (52, 84, 140), "": (78, 120, 190), "right": (126, 164, 222)}  # from far to near


def draw(humanoid: Humanoid, ground: Ground, balls: Balls) -> Array:
    image = Image.new("RGB", (FINER * WIDTH, FINER * HEIGHT), SKY)
    pen, camera = ImageDraw.Draw(image), humanoid.bodies["chest"].position.x

    def pixels(*points: tuple[float, float]) -> list[tuple[float, float]]:
        return [
            (FINER * (WIDTH / 2 + METRE * (x - camera)), FINER * (HORIZON - METRE * y)) for x, y in points
        ]

    for x in range(int(camera) - 4, int(camera) + 4):
        tops = [(edge, float(ground.height(edge))) for edge in (x, x + 1)]
        pen.polygon(pixels(*tops, (x + 1, -DEPTH), (x, -DEPTH)), TILES[x % 2])
    for side, color in COLORS.items():
        for name, body in humanoid.bodies.items():
            if name.partition(" ")[0] == side or not (side or " " in name):
                pen.polygon(pixels(*corners(body)), color, outline=COLORS["left"], width=FINER)
    for ball in balls.bodies:
        (x, y), radius = ball.position, ball.fixtures[0].shape.radius
        pen.ellipse(pixels((x - radius, y + radius), (x + radius, y - radius)), BALL)
    return np.array(image.reduce(FINER))
