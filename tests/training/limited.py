"""Envs whose reward pulls straight against a limit."""

from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Heater(gym.Env):
    """Pays for heat, which raises the temperature. Under a limit of 360, the best heat is 0.6."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    ACTIONS: ClassVar = {
        "continuous": spaces.Box(0, 1, (1,)),
        "discrete": spaces.Discrete(5),
        "many-part": spaces.MultiDiscrete([3, 3]),
    }

    def __init__(self, actions="continuous", noise=0.0, length=20):
        self.action_space, self.noise, self.length = self.ACTIONS[actions], noise, length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.temperature, self.peak = 0, self.np_random.uniform(330, 350), 0.0
        return np.float32([self.temperature]), {}

    def step(self, action):
        heat = float(np.sum(action)) / (1 if isinstance(self.action_space, spaces.Box) else 4)
        self.temperature += 0.3 * (300 + 100 * heat - self.temperature) + self.noise * self.np_random.normal()
        self.t, self.peak = self.t + 1, max(self.peak, self.temperature)
        info = {
            "T": self.temperature,
            "peak": self.peak,
            "is_hot": self.temperature > 360,
            "fuel": {"litres": 0.001 * heat, "with_idling": 10 + heat},
            "wear": heat**2,
        }
        return np.float32([self.temperature]), heat, False, self.t == self.length, info
