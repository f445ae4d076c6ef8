"""A small env of each kind. Stored runs and recorded transitions depend on them, so never edit one."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text
from gymnasium.vector import SyncVectorEnv

import rltrain


class Drift(gym.Env):
    """Push a noisy point along a line. It ends by leaving the line, or is cut off."""

    observation_space, action_space = Box(-9, 9, (2,)), Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t = self.np_random.uniform(-1, 1), 0
        return self.observe(), self.info()

    def step(self, action):
        self.x, self.t = self.x + self.push(action) + self.np_random.normal(0, 0.3), self.t + 1
        return self.observe(), float(-abs(self.x)), bool(abs(self.x) > 2), self.t == 7, self.info()

    def push(self, action):
        return float(action[0])

    def observe(self):
        return np.float32([self.x, self.t])

    def info(self):
        return {"x": self.x, "lives": 3 - self.t // 3}


class Saving(Drift):
    def state_dict(self):
        return {"x": self.x, "t": self.t}

    def load_state_dict(self, state):
        vars(self).update(state)


class Careless(Drift):
    def push(self, action):
        return float(action[0]) + np.random.normal()


class Windy(Drift):
    wind = 0.0

    def blow(self, more):
        self.wind += more

    def push(self, action):
        return float(action[0]) + self.wind


class Gusts(rltrain.Callback):
    def on_epoch(self, run, metrics):
        run.call_envs("blow", 0.1)


class Masked(Drift):
    action_space = MultiDiscrete([3, 2])
    observation_space = Dict(at=Drift.observation_space, mission=Text(5), odd=Discrete(2))

    def push(self, action):
        return int(action[0]) - int(action[1]) - 0.5

    def observe(self):
        return {"at": super().observe(), "mission": "go", "odd": self.t % 2}

    def info(self):
        return super().info() | {"action_mask": (np.int8([1, self.t % 2, 1]), np.int8([1, 1]))}


class Old:
    observation_space, action_space = Box(-9, 9, (1,)), Discrete(2)

    def seed(self, seed):
        self.rng = np.random.RandomState(seed)

    def reset(self):
        self.x = self.rng.uniform(-1, 1)
        return [self.x]

    def step(self, action):
        self.x += action - 0.5 + self.rng.normal(0, 0.3)
        return [self.x], self.x, abs(self.x) > 1.5, {"TimeLimit.truncated": self.x > 1.5}


class Pair(Drift):
    """A team of two, for env.team=true. The second decides on every other step."""

    observation_space, action_space = Box(-9, 9, (2, 2)), MultiDiscrete([3, 3])

    def push(self, action):
        return float(action.mean()) - 1

    def observe(self):
        return np.float32([[self.x, self.t], [-self.x, self.t]])

    def info(self):
        mask = [[1, 1, self.t % 2], [1, 1, 1]]
        return {"reward": np.array([self.x, 1]), "active": [True, self.t % 2 == 0], "action_mask": mask}


class Crew:
    """A PettingZoo ParallelEnv. The scout leaves, the cook joins, and a mask lies in an observation."""

    possible_agents, metadata = ("pilot", "scout", "cook"), {"name": "crew"}

    def observation_space(self, name):
        return Dict(action_mask=MultiBinary(3), at=Box(-9, 9, (2,))) if name == "scout" else Box(-9, 9, (2,))

    def action_space(self, name):
        return Discrete(4 if name == "pilot" else 3)

    def reset(self, seed=None, options=None):
        self.agents, self.t, self.rng = ["pilot", "scout"], 0, np.random.default_rng(seed)
        return self.show(self.agents)

    def show(self, names):
        obs = {name: np.float32([self.t, self.rng.random()]) for name in names}
        if "scout" in obs:
            obs["scout"] = {"action_mask": np.int8([0, 1, 1]), "at": obs["scout"]}
        return obs, {name: {"load": len(name)} for name in names}

    def step(self, actions):
        self.t += 1
        names = [*self.agents, "cook"] if self.t == 2 else self.agents
        terminated = {name: name == "scout" and self.t == 3 for name in names}
        self.agents = [name for name in names if not terminated[name] and self.t < 7]
        obs, infos = self.show(names)
        rewards = {name: action + self.rng.random() for name, action in actions.items()}
        return obs, rewards, terminated, dict.fromkeys(names, self.t == 7), infos


class Standardize(gym.ObservationWrapper):
    """A normalising wrapper of a user's own."""

    running_statistics = ("mean", "var", "count")

    def __init__(self, env):
        super().__init__(env)
        self.count, self.mean, self.var = 0, np.zeros(2), np.ones(2)

    def observation(self, obs):
        self.count += 1
        offset = obs - self.mean
        self.mean = self.mean + offset / self.count
        self.var = self.var + (offset * (obs - self.mean) - self.var) / self.count
        return (obs - self.mean) / np.sqrt(self.var + 1e-8)


class Undeclared(Standardize):
    """The same, from before wrappers had to declare their statistics."""

    running_statistics = None


def normalized():
    return gym.wrappers.NormalizeReward(gym.wrappers.NormalizeObservation(Saving()))


def copies(kind=Drift, mode="NextStep"):
    return SyncVectorEnv([kind] * 3, autoreset_mode=mode)


def standardized():
    return Undeclared(Drift())


def masked_copies(mode):
    return copies(Masked, mode)


def normalized_copies():
    return copies(normalized)
