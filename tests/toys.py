"""Small envs, as users write them."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Counter(gym.Env):
    """Observes its step count, pays 1 a step, and is cut off after `length` steps."""

    observation_space = spaces.Box(0, 1000, (1,))
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, length=10):
        self.length, self.t, self.total = length, 0, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        self.t += 1
        self.total += 1
        return self.observe(), self.reward(), False, self.t == self.length, self.info()

    def observe(self):
        return np.array([self.t], np.float32)

    def reward(self):
        return 1.0

    def info(self):
        return {}


def with_spaces(observation_space=Counter.observation_space, action_space=Counter.action_space):
    """An env class that shows random observations, insists on valid actions, and lists them in `seen`."""

    class Strict(Counter):
        def reset(self, *, seed=None, options=None):
            self.observation_space.seed(seed)
            return super().reset(seed=seed)

        def step(self, action):
            assert self.action_space.contains(action), action
            self.seen.append(action)
            return super().step(action)

        def observe(self):
            return self.observation_space.sample()

    Strict.observation_space, Strict.action_space, Strict.seen = observation_space, action_space, []
    return Strict


def lean(obs):
    """A teacher for Pendulum, or for CartPole."""
    return -obs[2:] if len(obs) == 3 else int(obs[2] + obs[3] > 0)
