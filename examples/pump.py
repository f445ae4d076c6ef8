"""When to service a pump, judged from noisy sensors. A breakdown is rare, and costs 40 days' earnings.

rltrain agent=auto env=./examples/pump.py:Pump
"""

import gymnasium as gym
import numpy as np

FULL, GENTLE, SERVICE = range(3)


class Pump(gym.Env):
    """A day a step, for a year."""

    # Vibration in m/s, the bearing's temperature in K, and the hours since the last service.
    observation_space = gym.spaces.Box(0, np.inf, (3,))
    action_space = gym.spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.day, self.wear, self.hours = 0, 0.0, 0
        return self.sensors(), {}

    def step(self, action):
        load = {FULL: 1.0, GENTLE: 0.7, SERVICE: 0.0}[int(action)]
        self.wear += load**2 * self.np_random.exponential(0.02)
        self.day, self.hours = self.day + 1, self.hours + 24
        breaks = self.np_random.random() < 0.05 * load * self.wear**6
        reward = -200_000 if breaks else -15_000 if action == SERVICE else 5000 * load
        if breaks or action == SERVICE:
            self.wear, self.hours = 0.0, 0
        return self.sensors(), float(reward), False, self.day == 365, {"breakdown": breaks}

    def sensors(self):
        first, second = self.wear + self.np_random.normal(0, 0.05, 2)
        return np.array([0.002 + 0.004 * first, 318 + 6 * second, self.hours], np.float32)


def rule(obs):
    """Service once the sensors show this much wear."""
    wear = ((obs[0] - 0.002) / 0.004 + (obs[1] - 318) / 6) / 2
    return SERVICE if wear > 0.6 else FULL
