"""The teachers of features.py, and a task that few demonstrations cannot cover."""

import math
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.box2d.lunar_lander import LunarLander, heuristic

LANDER, CONTINUOUS_LANDER = (
    LunarLander(),
    LunarLander(continuous=True),
)  # the heuristic asks only for the kind
UPPER_ARM, FOREARM = 0.1, 0.11  # of Reacher


def pilot(obs: np.ndarray) -> Any:
    return heuristic(LANDER, obs)


def continuous_pilot(obs: np.ndarray) -> Any:
    return heuristic(CONTINUOUS_LANDER, obs)


def misled_pilot(obs: np.ndarray) -> Any:
    """Takes the lander to be further right than it is."""
    misread = obs.copy()
    misread[0] += 0.3
    return continuous_pilot(misread)


def inverse_kinematics(obs: np.ndarray) -> np.ndarray:
    """Drives Reacher's joints to the angles at which its tip touches the target."""
    angles, (x, y), speeds = np.arctan2(obs[2:4], obs[0:2]), obs[4:6], obs[6:8]
    cosine = (x**2 + y**2 - UPPER_ARM**2 - FOREARM**2) / (2 * UPPER_ARM * FOREARM)
    elbow = math.acos(np.clip(cosine, -1, 1))
    shoulder = math.atan2(y, x) - math.atan2(FOREARM * math.sin(elbow), UPPER_ARM + FOREARM * math.cos(elbow))
    errors = np.array([math.remainder(shoulder - angles[0], math.tau), elbow - angles[1]])
    return np.clip(0.15 * errors - 0.02 * speeds, -1, 1)


class Reach(gym.Env):
    """Pays 1 for bringing a point close to a random goal in five dimensions, within 50 steps."""

    observation_space, action_space = gym.spaces.Box(-9, 9, (10,), np.float64), gym.spaces.Box(-1, 1, (5,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.place, self.goal = self.np_random.uniform(-1, 1, (2, 5))
        self.steps = 0
        return np.concatenate([self.place, self.goal]), {}

    def step(self, action: np.ndarray) -> Any:
        self.place, self.steps = self.place + 0.1 * action, self.steps + 1
        is_there = bool(np.linalg.norm(self.goal - self.place) < 0.1)
        return np.concatenate([self.place, self.goal]), float(is_there), is_there, self.steps == 50, {}


def straight(obs: np.ndarray) -> np.ndarray:
    way = obs[5:] - obs[:5]
    return way / max(np.abs(way).max(), 0.1)
