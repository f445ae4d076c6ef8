"""BipedalWalker's step, with the same numbers in less time.

Most of Gymnasium's step goes not to physics, but to NumPy calls on single numbers and to the
lidar's Python callbacks. Every rounding here is the original's, and a test holds the two bit for bit.
"""

import math
from typing import Any

import numpy as np
from gymnasium.envs.box2d import bipedal_walker as original
from gymnasium.envs.box2d.bipedal_walker import FPS, MOTORS_TORQUE, SCALE, TERRAIN_STEP

from rltrain.base.jit import compiler
from rltrain.base.spec import Array

JOINT_SPEEDS = (original.SPEED_HIP, original.SPEED_KNEE) * 2
VIEW_WIDTH, VIEW_HEIGHT = original.VIEWPORT_W / SCALE, original.VIEWPORT_H / SCALE
FINISH = (original.TERRAIN_LENGTH - original.TERRAIN_GRASS) * TERRAIN_STEP
TORQUE_COST = np.float32(0.00035 * MOTORS_TORQUE)
BEAMS = original.LIDAR_RANGE * np.array(
    [(math.sin(1.5 * i / 10), -math.cos(1.5 * i / 10)) for i in range(10)]
)
REACH = math.ceil(original.LIDAR_RANGE / TERRAIN_STEP) + 2  # stretches of ground that a beam can span
BEFORE_LIDAR = 14


def ground_of(walker: Any) -> Array:
    """The corners of the ground, which has no obstacles, as Box2D holds them."""
    return np.array([walker.terrain_x, walker.terrain_y], np.float32).T.copy()


def quick_step(walker: Any, ground: Array, action: Array) -> tuple[Array, float, bool]:
    """The observation, the reward, and whether the episode is over. `action` is float32."""
    hull, joints, legs = walker.hull, walker.joints, walker.legs
    for joint, speed, effort in zip(joints, JOINT_SPEEDS, action.tolist(), strict=True):
        joint.motorSpeed = speed if effort > 0 else -speed if effort < 0 else 0
        joint.maxMotorTorque = MOTORS_TORQUE * min(abs(effort), 1)
    walker.world.Step(1 / FPS, 180, 60)

    position, velocity, tilt = hull.position, hull.linearVelocity, hull.angle
    x = position.x
    state = [tilt, 2 * hull.angularVelocity / FPS]
    state += 0.3 * velocity.x * VIEW_WIDTH / FPS, 0.3 * velocity.y * VIEW_HEIGHT / FPS
    for side in (0, 2):
        hip, knee = joints[side], joints[side + 1]
        state += hip.angle, hip.speed / JOINT_SPEEDS[0], knee.angle + 1, knee.speed / JOINT_SPEEDS[1]
        state.append(legs[side + 1].ground_contact)
    obs = np.empty(BEFORE_LIDAR + len(BEAMS), np.float32)
    obs[:BEFORE_LIDAR] = state

    shaping = 130 * x / SCALE - 5 * abs(tilt)
    reward = _sense(obs, ground, x, position.y, action, shaping - walker.prev_shaping)
    walker.prev_shaping, walker.scroll = shaping, x - VIEW_WIDTH / 5
    failed = walker.game_over or x < 0
    return obs, -100 if failed else reward, failed or x > FINISH


@compiler("envs/walker_step.py")
def _sense(obs: Array, ground: Array, x: float, y: float, action: Array, progress: float) -> float:
    """Writes the lidar's readings into `obs`, and returns the reward. In float32, as Box2D works."""
    one, x0, y0 = np.float32(1), np.float32(x), np.float32(y)
    first = max(0, int(x / TERRAIN_STEP) - 1)
    for beam in range(len(BEAMS)):
        obs[BEFORE_LIDAR + beam] = one
    for i in range(first, min(first + REACH + 1, len(ground) - 1)):
        left, bottom = ground[i, 0], ground[i, 1]
        run, rise = ground[i + 1, 0] - left, ground[i + 1, 1] - bottom
        square = run * run + rise * rise
        inverse = one / np.sqrt(square)
        normal_x, normal_y = rise * inverse, -run * inverse
        gap = normal_x * (left - x0) + normal_y * (bottom - y0)
        for beam in range(len(BEAMS)):
            dx, dy = np.float32(x + BEAMS[beam, 0]) - x0, np.float32(y + BEAMS[beam, 1]) - y0
            share = gap / (normal_x * dx + normal_y * dy)
            along = ((x0 + share * dx - left) * run + (y0 + share * dy - bottom) * rise) / square
            if 0 <= along <= 1 and 0 <= share < obs[BEFORE_LIDAR + beam]:
                obs[BEFORE_LIDAR + beam] = share
    reward = np.float32(progress)
    for effort in action:
        reward -= TORQUE_COST * min(abs(effort), one)
    return float(reward)
