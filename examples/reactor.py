"""A cooled tank with an exothermic reaction, in kelvins and pascals. A runaway costs a million.

rltrain agent=auto env=./examples/reactor.py:Reactor
"""

import math

import gymnasium as gym
import numpy as np

STEP, SUBSTEPS = 0.05, 5  # minutes
RUNAWAY = 400.0  # K


class Reactor(gym.Env):
    """The reactant's concentration is to follow a target, at which the tank is unstable without control."""

    # The reactant's concentration, its target, the tank's and the feed's temperature, and the pressure.
    observation_space = gym.spaces.Box(-np.inf, np.inf, (5,), np.float64)
    action_space = gym.spaces.Box(270, 330, (1,))  # the coolant's temperature

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.reactant, self.feed = 0, 0.8, 350.0
        self.temperature, self.target = self.np_random.uniform(325, 335), self.np_random.uniform(0.5, 0.8)
        return self.readings(), {}

    def step(self, action):
        for _ in range(SUBSTEPS):
            rate = 7.2e10 * math.exp(-8750 / min(self.temperature, RUNAWAY)) * self.reactant
            heating = self.feed - self.temperature + 209 * rate + 2.09 * (float(action[0]) - self.temperature)
            self.reactant += (1 - self.reactant - rate) * STEP / SUBSTEPS
            self.temperature += heating * STEP / SUBSTEPS
        profit = 2000 * (1 - 5 * abs(self.reactant - self.target))
        self.time += 1
        self.feed += 0.05 * (350 - self.feed) + self.np_random.normal(0, 1)
        if self.np_random.random() < 0.01:
            self.target = self.np_random.uniform(0.5, 0.8)
        runaway = self.temperature > RUNAWAY
        return self.readings(), -1e6 if runaway else profit, runaway, self.time == 200, {"runaway": runaway}

    def readings(self):
        pressure = 101_325 + 30 * (self.temperature - 300) + self.np_random.normal(0, 100)
        return np.array([self.reactant, self.target, self.temperature, self.feed, pressure])


def rule(obs):
    """The target's steady state, from the model, with proportional feedback."""
    _, target, temperature, feed, _ = obs
    steady = 8750 / math.log(7.2e10 * target / (1 - target))
    coolant = steady - (feed - steady + 209 * (1 - target)) / 2.09
    return np.clip([coolant + 6 * (steady - temperature)], 270, 330)
