"""Envs that hide part of their state."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Cue(gym.Env):
    """Shows a cue once, and pays 1 for naming it when it is asked for, `delay` steps later."""

    observation_space = spaces.Box(-1, 1, (2,))
    action_space = spaces.Discrete(2)

    def __init__(self, delay=20):
        self.delay = delay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.t = int(self.np_random.integers(2)), 0
        return np.array([2 * self.cue - 1, 0], np.float32), {}

    def step(self, action):
        self.t += 1
        is_over = self.t > self.delay
        obs = np.array([0, self.t == self.delay], np.float32)
        return obs, float(is_over and action == self.cue), is_over, False, {}


class Combination(gym.Env):
    """Shows nothing. Each right digit pays 1, and the first wrong one ends the episode."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)
    digits = (1, 1, 1, 0, 0, 0, 0, 1)

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return 0, {}

    def step(self, action):
        is_right = action == self.digits[self.t]
        self.t += 1
        return 0, float(is_right), not is_right or self.t == len(self.digits), False, {}


def without_velocities(name):
    env, kept = gym.make(name), {"CartPole-v1": [0, 2], "Pendulum-v1": [0, 1]}[name]
    space = spaces.Box(env.observation_space.low[kept], env.observation_space.high[kept])
    return gym.wrappers.TransformObservation(env, lambda obs: obs[kept], space)
