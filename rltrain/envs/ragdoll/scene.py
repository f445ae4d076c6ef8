"""The ground and the balls."""

from collections import deque
from itertools import pairwise
from typing import Any

import numpy as np
from Box2D import b2Body, b2World

GRAVITY = 10.0
EDGES = np.arange(-50.0, 251.0)  # of the one-metre tiles
FLAT_UNTIL, ROUGHEST_FROM, UNEVENNESS = 2, 100, 0.5  # metres from the start, and of height
DEPTH = 5  # thick, so that nothing passes through between two ticks
BALL_RADIUS, BALL_SPEED, BALL_DENSITY = (0.03, 0.3), 16, 40
FLIGHT, MOST_BALLS = 0.3, 3  # seconds


class Ground:
    def __init__(self, world: b2World, rough: bool, rng: np.random.Generator) -> None:
        unevenness = np.interp(np.abs(EDGES), (FLAT_UNTIL, ROUGHEST_FROM), (0, UNEVENNESS))
        self.edges = EDGES if rough else EDGES[[0, -1]]
        self.heights = unevenness * rng.uniform(-1, 1, len(EDGES)) if rough else np.zeros(2)
        self.body = world.CreateStaticBody()
        tops = list(zip(self.edges.tolist(), self.heights.tolist(), strict=True))
        for left, right in pairwise(tops):
            outline = [left, (left[0], -DEPTH), (right[0], -DEPTH), right]
            self.body.CreatePolygonFixture(vertices=outline, friction=1)

    def height(self, x: Any) -> Any:
        return np.interp(x, self.edges, self.heights)

    def touches(self, body: b2Body) -> bool:
        return any(edge.contact.touching and edge.other == self.body for edge in body.contacts)


class Balls:
    def __init__(self, world: b2World) -> None:
        self.world, self.bodies = world, deque[b2Body]()

    def throw(self, target: b2Body, rng: np.random.Generator) -> None:
        """From ahead or behind, and from no lower than the target, so as to start above the ground."""
        if len(self.bodies) == MOST_BALLS:
            self.world.DestroyBody(self.bodies.popleft())
        velocity = np.array([rng.choice((-1, 1)) * rng.uniform(4, BALL_SPEED), rng.uniform(-BALL_SPEED, 0)])
        meeting = np.array(target.position) + np.array([target.linearVelocity.x * FLIGHT, 0])
        start = meeting - velocity * FLIGHT + (0, GRAVITY * FLIGHT**2 / 2)
        ball = self.world.CreateDynamicBody(position=start.tolist(), linearVelocity=velocity.tolist())
        ball.CreateCircleFixture(radius=rng.uniform(*BALL_RADIUS), density=BALL_DENSITY, restitution=0.4)
        self.bodies.append(ball)
