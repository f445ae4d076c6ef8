"""Which job a machine should take next. Late jobs cost money, and a change of family costs time.

rltrain env=./examples/workshop.py:Workshop env.picks=obs
"""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

FAMILIES, SET_UP = 4, 4.0  # the hours that it takes to change between families


class Workshop(gym.Env):
    """An episode works off one list of jobs."""

    def __init__(self, jobs=20):
        hours = spaces.Box(-np.inf, np.inf, ())
        job = spaces.Dict(
            duration=hours,
            due_in=hours,
            set_up=hours,  # if it is taken next
            penalty=spaces.Box(1, 5, ()),  # for each hour that it is late
            family=spaces.Discrete(FAMILIES),
        )
        self.observation_space = spaces.Sequence(job, stack=True)
        self.action_space = spaces.Discrete(jobs)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        count, draw = self.action_space.n, self.np_random
        self.jobs = {
            "duration": draw.uniform(1, 10, count),
            "due_in": draw.uniform(0, 5 * count, count),
            "penalty": draw.uniform(1, 5, count),
            "family": draw.integers(FAMILIES, size=count),
        }
        self.family = draw.integers(FAMILIES)
        return self.observe(), {}

    def step(self, action):
        jobs, family = self.jobs, self.jobs["family"][action]
        hours = jobs["duration"][action] + SET_UP * (family != self.family)
        cost = jobs["penalty"] @ np.clip(hours - jobs["due_in"], 0, hours)
        jobs["due_in"], self.family = jobs["due_in"] - hours, family
        self.jobs = {name: np.delete(column, action) for name, column in jobs.items()}
        return self.observe(), -float(cost), len(self.jobs["family"]) == 0, False, {}

    def observe(self):
        jobs = self.jobs | {"set_up": SET_UP * (self.jobs["family"] != self.family)}
        return {
            name: jobs[name].astype(space.dtype)
            for name, space in self.observation_space.feature_space.items()
        }


def rule(jobs, patience=5.0, reluctance=2.0):
    """Apparent tardiness cost with set-ups: penalty for each hour of work, less for jobs that can wait."""
    slack = np.maximum(jobs["due_in"] - jobs["duration"], 0) / jobs["duration"].mean()
    rate = jobs["penalty"] / (jobs["duration"] + jobs["set_up"])
    return int(np.argmax(np.log(rate) - slack / patience - jobs["set_up"] / (reluctance * SET_UP)))
