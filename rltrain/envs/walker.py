"""Gymnasium's BipedalWalker, with episodes that can be replayed and balls to throw at it."""

import math
from collections import deque
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from Box2D import b2Body, b2Contact, b2World
from gymnasium.envs.box2d.bipedal_walker import FPS, BipedalWalker, ContactDetector
from gymnasium.utils import EzPickle, RecordConstructorArgs

from rltrain.base.errors import ConfigError
from rltrain.envs.walker_step import ground_of, quick_step

# Box2D collision category. The lidar sees only the ground's category, so it looks through balls.
BALL = 0x0002
BALL_DENSITY = 5.0  # the hull's
BALL_COLOR = (235, 110, 30)
THROW_DISTANCE = 4.0  # metres: as far as the camera sees behind the walker
THROW_ELEVATION = (math.radians(10), math.radians(60))


def renew_world(walker: BipedalWalker) -> None:
    """Give a walker that is about to reset the physics world of a newly made one.

    A used Box2D world orders contacts by its history, so the same seed and actions drift apart.
    """
    walker._destroy()
    walker.world = b2World()


class FreshWorld(gym.Wrapper, RecordConstructorArgs):
    """Makes each episode of any BipedalWalker depend on its seed and actions alone."""

    def __init__(self, env: gym.Env) -> None:
        if not isinstance(env.unwrapped, BipedalWalker):
            raise TypeError(f"FreshWorld wraps a BipedalWalker, not {type(env.unwrapped).__name__}.")
        RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)
        self._walker = env.unwrapped

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        renew_world(self._walker)
        return self.env.reset(seed=seed, options=options)


class Walker(BipedalWalker):
    """BipedalWalker-v3, bit for bit as if it were newly made for each episode.

    `info` holds `distance` (metres from the start), `speed` (m/s forward, over the last step)
    and `fell` (the hull touched the ground).

    With `ball_every` set, a ball flies at the hull every so many steps, from ahead or behind, and
    is gone `ball_lifetime` steps later. Its radius (m) and speed (m/s) are drawn from the given
    ranges. The walker feels a ball only as a push: it is no fall, no foothold and no lidar echo.
    """

    hull: b2Body

    def __init__(
        self,
        render_mode: str | None = None,
        hardcore: bool = False,
        ball_every: int | None = None,
        ball_radius: float | Sequence[float] = (0.1, 0.3),
        ball_speed: float | Sequence[float] = (6.0, 12.0),
        ball_lifetime: int = 100,
    ) -> None:
        super().__init__(render_mode, hardcore)
        EzPickle.__init__(self, render_mode, hardcore, ball_every, ball_radius, ball_speed, ball_lifetime)
        self.ball_every = None if ball_every is None else _steps("ball_every", ball_every)
        self.ball_radius = _positive_range("ball_radius", ball_radius)
        self.ball_speed = _positive_range("ball_speed", ball_speed)
        self.ball_lifetime = _steps("ball_lifetime", ball_lifetime)
        self.balls: deque[b2Body] = deque()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        self.balls.clear()
        renew_world(self)
        self._step = -1  # BipedalWalker's reset ends with a step of its own
        self._start = 0.0
        obs, _ = super().reset(seed=seed, options=options)
        self._start, self._ground = self.scroll, ground_of(self)
        if self.ball_every:
            self._admit_balls()
        return obs, {"distance": 0.0, "speed": 0.0, "fell": False}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self._step += 1
        if self.ball_every and self._step:
            self._update_balls(self.ball_every)
        # The camera's scroll follows the hull exactly, and is far cheaper to read than Box2D.
        before = self.scroll
        # Only Gymnasium's own lidar sees obstacles, and only it is drawn.
        if self._step and not (self.hardcore or self.render_mode) and _is_float32(action):
            obs, reward, terminated = quick_step(self, self._ground, action)
        else:
            obs, reward, terminated, *_ = super().step(action)
        x = self.scroll
        info = {"distance": x - self._start, "speed": (x - before) * FPS, "fell": self.game_over}
        return obs, reward, terminated, False, info

    def _admit_balls(self) -> None:
        # Box2D holds no reference to its listener.
        self._listener = _GroundContacts(self)
        self.world.contactListener = self._listener
        for body in (self.hull, *self.legs):
            body.fixtures[0].filterData.maskBits |= BALL

    def _update_balls(self, every: int) -> None:
        if self.balls and self._step >= self.balls[0].last_step:
            ball = self.balls.popleft()
            self.drawlist.remove(ball)
            self.world.DestroyBody(ball)
        if self._step % every == 0:
            ball = self._throw_ball()
            ball.last_step = self._step + self.ball_lifetime
            self.balls.append(ball)
            self.drawlist.append(ball)

    def _throw_ball(self) -> b2Body:
        rng = self.np_random
        radius, speed = rng.uniform(*self.ball_radius), rng.uniform(*self.ball_speed)
        side, elevation = rng.choice((-1, 1)), rng.uniform(*THROW_ELEVATION)
        offset = THROW_DISTANCE * np.array([side * math.cos(elevation), math.sin(elevation)])

        # Lead the hull, and aim high by as much as the ball will drop on its way.
        flight = THROW_DISTANCE / speed
        lead = np.array([self.hull.linearVelocity.x, -self.world.gravity.y * flight / 2])
        ball = self.world.CreateDynamicBody(
            position=self.hull.position + offset.tolist(),
            linearVelocity=(lead - offset / flight).tolist(),
            bullet=True,  # or a fast one would pass through a leg between two steps
        )
        ball.CreateCircleFixture(radius=radius, density=BALL_DENSITY, restitution=0.4, categoryBits=BALL)
        ball.color1 = ball.color2 = BALL_COLOR
        return ball


class WalkerBalls(Walker):
    """The walker with a ball thrown at it every two seconds, unless `ball_every` says otherwise."""

    def __init__(
        self,
        render_mode: str | None = None,
        hardcore: bool = False,
        ball_every: int | None = 100,
        **balls: Any,
    ) -> None:
        super().__init__(render_mode, hardcore, ball_every, **balls)
        EzPickle.__init__(self, render_mode, hardcore, ball_every, **balls)


class _GroundContacts(ContactDetector):
    """Hides balls from BipedalWalker's listener, which takes whatever touches it for the ground."""

    def BeginContact(self, contact: b2Contact) -> None:
        if not _has_ball(contact):
            super().BeginContact(contact)

    def EndContact(self, contact: b2Contact) -> None:
        if not _has_ball(contact):
            super().EndContact(contact)


def _is_float32(action: Any) -> bool:
    return isinstance(action, np.ndarray) and action.dtype == np.float32


def _has_ball(contact: b2Contact) -> bool:
    return BALL in (contact.fixtureA.filterData.categoryBits, contact.fixtureB.filterData.categoryBits)


def _steps(name: str, value: int) -> int:
    if not isinstance(value, int) or value < 1:
        raise ConfigError(f"{name} must be a whole number of steps, 1 or more, not {value!r}.")
    return value


def _positive_range(name: str, value: float | Sequence[float]) -> tuple[float, float]:
    match [value, value] if isinstance(value, int | float) else value:
        case [int() | float() as low, int() | float() as high] if 0 < low <= high < math.inf:
            return low, high
    raise ConfigError(f"{name} must be a positive number or a range [low, high], not {value!r}.")
