"""What the ragdoll senses, and what it is paid for."""

import math
from typing import Any

import gymnasium as gym
import numpy as np
from Box2D import b2World
from gymnasium.utils import EzPickle

from rltrain.base.errors import ConfigError
from rltrain.base.spec import Array
from rltrain.envs.ragdoll.body import HIGH, LOW, MOTORS, Humanoid, corners
from rltrain.envs.ragdoll.drawing import draw
from rltrain.envs.ragdoll.scene import GRAVITY, Balls, Ground

TICK, TICKS_A_STEP, COLLAPSE_TICKS = 1 / 60, 4, 400
ITERATIONS = (30, 50)  # of Box2D's solver, for velocities and positions
STRIDE = 16  # steps; the clock's period, in which each foot should lead once
PAID_SPEED, PAID_LEAD = 1.2, 0.3  # m/s and m
GAIT_WEIGHT = 3  # with less, it skips: letting a foot pass the other is the hard part
FALLEN, KNEELING, UPRIGHT, TALL = 1.0, 1.3, 1.5, 1.6  # heights of the head
HIPS = 0.9  # paid for the head's height alone, it sits
AHEAD = np.array([0, 0.5, 1.0, 1.5, 2.0])  # where it sees the ground's height
FEET, HANDS = ("left foot", "right foot"), ("left hand", "right hand")
OBSERVED = 2 * len(MOTORS) + len(AHEAD) + 16


class Ragdoll(gym.Env, EzPickle):
    """An action is each motor's speed, as a share of `motor_speed`, and with `grips` four more.

    A hand or a foot that touches the ground holds on to it while its grip's action is above 0.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012

    def __init__(
        self,
        render_mode: str | None = None,
        start: str = "standing",
        ball_every: int | None = None,
        rough: bool = False,
        grips: bool = False,
        motor_speed: float = 4,
        reward: str = "gait",
    ) -> None:
        EzPickle.__init__(self, render_mode, start, ball_every, rough, grips, motor_speed, reward)
        for name, value, is_right, wanted in (
            ("start", start, start in ("standing", "fallen"), "standing or fallen"),
            ("reward", reward, reward in ("gait", "classic"), "gait or classic"),
            ("rough", rough, type(rough) is bool, "true or false"),
            ("grips", grips, type(grips) is bool, "true or false"),
            (
                "ball_every",
                ball_every,
                ball_every is None or _within(ball_every, 1, 1e9),
                "1 step or more, or null",
            ),
            ("motor_speed", motor_speed, _within(motor_speed, 0.1, 30), "from 0.1 to 30 rad/s"),
        ):
            if not is_right:
                raise ConfigError(f"{name} must be {wanted}, not {value!r}.")
        self.render_mode, self.start, self.ball_every = render_mode, start, ball_every and round(ball_every)
        self.rough, self.motor_speed, self.is_classic = rough, motor_speed, reward == "classic"
        self.grippers = (*HANDS, *FEET) if grips else ()
        self.action_space = gym.spaces.Box(-1, 1, (len(MOTORS) + len(self.grippers),))
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (OBSERVED,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        # A used world orders its contacts by its history, so the same seed and actions would drift apart.
        self.world = b2World(gravity=(0, -GRAVITY))
        self.world.continuousPhysics = False  # it pulls the joints 50 mm apart
        rng = self.np_random
        self.ground, self.balls = Ground(self.world, self.rough, rng), Balls(self.world)
        self.humanoid = Humanoid(self.world, np.clip(rng.uniform(-0.03, 0.03, len(MOTORS)), LOW, HIGH))
        self.bodies, self.steps = self.humanoid.bodies, 0
        self.clock = int(rng.integers(STRIDE))  # so that either foot may have to lead first
        self.grips: dict[str, Any] = {}
        if self.start == "fallen":
            self._collapse()
        self.first_x = self.x = self.bodies["chest"].position.x
        return self._sense()

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        action, before = np.clip(np.asarray(action, float), -1, 1), self.x
        self.steps += 1
        if self.ball_every and self.steps % self.ball_every == 0:
            self.balls.throw(self.bodies["chest"], self.np_random)
        speeds = action[: len(MOTORS)]
        self.humanoid.drive(self.motor_speed * speeds)
        for name, grip in zip(self.grippers, action[len(MOTORS) :], strict=True):
            self._grip(name, grip > 0)
        self._simulate(TICKS_A_STEP)
        obs, info = self._sense()
        terms = (self._classic_terms if self.is_classic else self._gait_terms)(self.x - before, speeds, info)
        has_fallen = self.start == "standing" and info["head_height"] < FALLEN
        return (
            obs,
            sum(terms.values()),
            has_fallen,
            False,
            info | {f"reward_{k}": v for k, v in terms.items()},
        )

    def render(self) -> Any:
        return draw(self.humanoid, self.ground, self.balls) if self.render_mode else None

    def _gait_terms(self, advance: float, speeds: Array, info: dict[str, float]) -> dict[str, float]:
        upright = _clip((info["head_height"] - KNEELING) / (UPRIGHT - KNEELING), 0, 1)
        hips = info["head_height"] - self.bodies["head"].position.y + self.bodies["pelvis"].position.y
        beat = math.sin(self._phase)
        # Being down counts as the wrong foot ahead, or it skips and ducks on every other beat.
        in_time = upright * beat * _clip(info["feet_apart"] / PAID_LEAD, -1, 1) - (1 - upright) * abs(beat)
        return {
            "height": (_clip(info["head_height"] / TALL, 0, 1) + _clip(hips / HIPS, 0, 1)) / 2,
            "speed": upright * min(advance / (TICK * TICKS_A_STEP), PAID_SPEED),
            "gait": GAIT_WEIGHT * in_time,
            "effort": -0.2 * float(speeds @ speeds) / len(speeds),
        }

    def _classic_terms(self, advance: float, speeds: Array, info: dict[str, float]) -> dict[str, float]:
        feet = sum(self.bodies[name].position.y for name in FEET) / 2
        lying = [self.ground.touches(body) for name, body in self.bodies.items() if name not in FEET]
        terms = {
            "speed": 200 * advance,
            "height": 500 * (self.bodies["head"].position.y - feet),
            "alive": 40,
            "effort": -10 * np.abs(speeds).mean(),
            "limits": -10 * (np.abs(self.humanoid.bends()) > 0.9).mean(),
            "lying": -10 * np.mean(lying),
        }
        return {name: float(term) / 3 for name, term in terms.items()}

    def _sense(self) -> tuple[Array, dict[str, float]]:
        chest, head = self.bodies["chest"], self.bodies["head"].position
        (self.x, y), (left, right) = chest.position, (self.bodies[name].position for name in FEET)
        floor, *ahead = self.ground.height(self.x + AHEAD).tolist()
        info = {
            "distance": self.x - self.first_x,
            "head_height": head.y - floor,
            "feet_apart": left.x - right.x,
        }
        obs = [
            *self.humanoid.bends().tolist(),
            *(motor.speed for motor in self.humanoid.motors),
            *(math.sin(chest.angle), math.cos(chest.angle), chest.angularVelocity, *chest.linearVelocity),
            *(info["head_height"], left.x - self.x, left.y - floor, right.x - self.x, right.y - floor),
            *(self.ground.touches(self.bodies[name]) for name in (*FEET, *HANDS)),
            *(math.sin(self._phase), math.cos(self._phase)),
            *(y - height for height in (floor, *ahead)),
        ]
        return np.array(obs, np.float32), info

    @property
    def _phase(self) -> float:
        return 2 * math.pi * (self.clock + self.steps) / STRIDE

    def _grip(self, name: str, holds: bool) -> None:
        body = self.bodies[name]
        if name in self.grips and not holds:
            self.world.DestroyJoint(self.grips.pop(name))
        elif name not in self.grips and holds and self.ground.touches(body):
            lowest = min(corners(body), key=lambda corner: corner[1])
            self.grips[name] = self.world.CreateRevoluteJoint(
                bodyA=self.ground.body, bodyB=body, anchor=lowest, collideConnected=True
            )

    def _collapse(self) -> None:
        for motor in self.humanoid.motors:
            motor.motorEnabled = False
        self.bodies["chest"].linearVelocity = (self.np_random.uniform(-2, 2), 0)
        self._simulate(COLLAPSE_TICKS)
        for motor in self.humanoid.motors:
            motor.motorEnabled = True

    def _simulate(self, ticks: int) -> None:
        for _ in range(ticks):
            self.world.Step(TICK, *ITERATIONS)


def _within(value: Any, low: float, high: float) -> bool:
    return type(value) in (int, float) and low <= value <= high


def _clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)
