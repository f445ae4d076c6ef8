"""A home battery beside solar panels, in watts and watt-hours. It is paid in millions of euros.

rltrain agent=auto env=./examples/battery.py:Battery
"""

import math

import gymnasium as gym
import numpy as np

CAPACITY, POWER, EFFICIENCY = 10_000.0, 4_000.0, 0.95  # Wh, W, each way
FEED_IN = 0.06  # euros a kWh


class Battery(gym.Env):
    """An hour a step, for a week. One hour in a hundred has ten times the price."""

    observation_space = gym.spaces.Dict(
        hour=gym.spaces.Discrete(24),
        charge=gym.spaces.Box(0, CAPACITY, ()),
        demand=gym.spaces.Box(-np.inf, np.inf, ()),  # less what the panels give
        price=gym.spaces.Box(0, np.inf, ()),
    )
    action_space = gym.spaces.Box(-POWER, POWER, (1,))  # positive charges

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.charge, self.sunshine = 0, 0.0, 0.5
        return self.next_hour(), {}

    def step(self, action):
        room, held = (CAPACITY - self.charge) / EFFICIENCY, self.charge * EFFICIENCY
        power = min(max(float(action[0]), -held), room)
        self.charge += power * EFFICIENCY if power > 0 else power / EFFICIENCY
        bought = (self.demand + power) / 1000
        euros = bought * (self.price if bought > 0 else FEED_IN)
        self.time += 1
        return self.next_hour(), -euros / 1e6, False, self.time == 168, {"euros": euros}

    def next_hour(self):
        hour, rng = self.time % 24, self.np_random
        if hour == 0:
            self.sunshine = rng.uniform(0.05, 1)
        solar = 3500 * self.sunshine * max(0, math.sin(math.pi * (hour - 6) / 12))
        evening = 17 <= hour < 22
        self.demand = (2000 if evening else 600) * rng.uniform(0.6, 1.4) - solar
        self.price = (0.45 if evening else 0.15 if hour < 6 else 0.28) * (10 if rng.random() < 0.01 else 1)
        readings = {"charge": min(max(self.charge, 0), CAPACITY), "demand": self.demand, "price": self.price}
        return {"hour": hour} | {name: np.array(value, np.float32) for name, value in readings.items()}


def rule(obs):
    """What an inverter does: it stores the surplus, and covers the demand."""
    return np.clip([-obs["demand"]], -POWER, POWER)
