"""A sound env, and one for each way to spoil it."""

import itertools
import time

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Sound(gym.Env):
    observation_space = spaces.Box(-20, 20, (2,))
    action_space = spaces.Discrete(3)

    def __init__(self, length=10):
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t = self.np_random.uniform(-1, 1), 0
        return self.observe(), self.info()

    def step(self, action):
        self.x, self.t = float(np.clip(self.x + action - 1, -15, 15)), self.t + 1
        return self.observe(), self.reward(), False, self.t == self.length, self.info()

    def observe(self):
        return np.float32([self.x, self.t % 10])

    def reward(self):
        return -abs(self.x)

    def info(self):
        return {}


class Outside(Sound):
    observation_space = spaces.Box(np.float32([-20, 0]), np.float32([20, 8]))


class Unstable(Sound):
    observation_space = spaces.Box(-np.inf, np.inf, (2,))

    def step(self, action):
        self.x, self.t = 1.2 * self.x + action - 1, self.t + 1
        return self.observe(), self.reward(), False, self.t == 60, {}


class NotFinite(Sound):
    def reward(self):
        return np.nan if self.t == 4 else super().reward()


class Raises(Sound):
    def reward(self):
        return 1 / (self.t - 7)


class Hangs(Sound):
    def reward(self):
        return time.sleep(60)


class Leaks(Sound):
    wear = 0

    def reward(self):
        self.wear += 1
        return super().reward() - self.wear


class Curriculum(Leaks):
    def state_dict(self):
        return {"wear": self.wear, "x": self.x, "t": self.t}

    def load_state_dict(self, state):
        vars(self).update(state)


class Forgets(Sound):
    def state_dict(self):
        return {"x": self.x}

    load_state_dict = Curriculum.load_state_dict


class Unsavable(Forgets):
    def state_dict(self):
        return {"x": {self.x}}


class OwnGenerator(Sound):
    def __init__(self):
        super().__init__()
        self.rng = np.random.default_rng()

    def reward(self):
        return super().reward() + self.rng.normal()


class UnusedGenerator(OwnGenerator):
    reward = Sound.reward


class Shared(Sound):
    calls = itertools.count()

    def reward(self):
        return super().reward() + next(self.calls)


class Rewinds(Sound):
    day = 0

    def reset(self, *, seed=None, options=None):
        self.day = 0 if seed is not None else self.day + 1
        return super().reset(seed=seed)

    def info(self):
        return {"day": self.day}


class Deaf(Sound):
    def reward(self):
        return self.np_random.normal()


class NeverPays(Sound):
    def reward(self):
        return 0.0


class RarelyPays(Sound):
    def reward(self):
        return float(self.x > 7)


class Survival(Sound):
    def step(self, action):
        obs, _, _, truncated, info = super().step(action)
        return obs, 1.0, abs(self.x) > 3, truncated, info


class Blind(Sound):
    def observe(self):
        return np.zeros(2, np.float32)


class DeadSensor(Sound):
    def observe(self):
        return np.float32([self.x, 1])


class Masked(Sound):
    def info(self):
        return {"action_mask": np.array([True, self.t % 2, True], bool)}


class Goals(NeverPays):
    observation_space = spaces.Dict(dict.fromkeys(("achieved_goal", "desired_goal"), Sound.observation_space))

    def observe(self):
        return {"achieved_goal": super().observe(), "desired_goal": -super().observe()}


def deaf_copies():
    return gym.vector.SyncVectorEnv([Deaf] * 3)


class LeakyCrew:
    """A PettingZoo env."""

    possible_agents, wear = ("pilot", "cook"), 0

    def observation_space(self, name):
        return spaces.Discrete(4)

    def action_space(self, name):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.t = list(self.possible_agents), 0
        return dict.fromkeys(self.agents, 0), {}

    def step(self, actions):
        self.t, self.wear = self.t + 1, self.wear + 1
        obs, ended = dict.fromkeys(actions, self.t), dict.fromkeys(actions, self.t == 3)
        self.agents *= self.t < 3
        return obs, {name: action - self.wear for name, action in actions.items()}, ended, {}, {}


class Rivals(LeakyCrew):
    def step(self, actions):
        obs, _, *rest = super().step(actions)
        lead = actions["pilot"] - actions["cook"]
        return obs, {"pilot": lead, "cook": -lead}, *rest


class JointMasks(Sound):
    action_space = spaces.MultiDiscrete([3, 2])

    def step(self, action):
        return super().step(action[0])

    def info(self):
        return {"action_mask": [1, 0] * 3}


class OldGym(Sound):
    def reset(self):
        return super().reset()[0]

    def step(self, action):
        obs, reward, _, done, info = super().step(action)
        return obs, reward, done, info


class Loose(Sound):
    """Gives float64, and prints."""

    def observe(self):
        print("observing")
        return super().observe().astype(float)


class RaisesAtOnce(Sound):
    def step(self, action):
        raise IndexError


class CannotStartOver(Sound):
    has_stepped = False

    def reset(self, **arguments):
        assert not self.has_stepped
        return super().reset(**arguments)

    def step(self, action):
        self.has_stepped = True
        return super().step(action)
