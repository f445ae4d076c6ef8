"""Envs whose observations are lists."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Sequence


class Nearest(gym.Env):
    """Take the offer that is nearest to a wish, for a noisy reward. The last choice takes none."""

    def __init__(self, most=5):
        offer = Dict(place=Box(0, 100, ()), colour=Discrete(2, start=3))
        self.observation_space = Dict(wish=Box(0, 100, ()), offers=Sequence(offer))
        self.action_space, self.most = Discrete(most + 1), most

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        if action == self.most:
            reward = -1.0
        else:
            reward = -abs(self.obs["offers"][action]["place"] - self.obs["wish"]) / 100
        self.steps += 1
        return (
            self.observe(),
            reward + self.np_random.normal(0, 0.05),
            self.steps == 3,
            False,
            {"waits": action == self.most},
        )

    def observe(self):
        draw = self.np_random
        wish, *places = draw.uniform(0, 100, draw.integers(self.most + 1) + 1).astype(np.float32)
        offers = tuple({"place": np.array(place), "colour": draw.integers(3, 5)} for place in places)
        self.obs = {"wish": np.array(wish), "offers": offers}
        return self.obs


def nearest(obs, most=5):
    gaps = [abs(offer["place"] - obs["wish"]) for offer in obs["offers"]]
    return int(np.argmin(gaps)) if gaps else most


class Table(gym.Env):
    """A padded Box, with a mask in the observation that forbids the first row. Each step takes a row away."""

    def __init__(self, rows=4):
        self.observation_space = Dict(rows=Box(0, 9, (rows, 2)), action_mask=Box(0, 1, (rows,)))
        self.action_space, self.is_open = Discrete(rows), np.arange(rows) > 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.rows = self.np_random.uniform(1, 9, (self.action_space.n, 2)).astype(np.float32)
        return self.observe(), {}

    def step(self, action):
        assert action and self.rows[action].any()
        reward = float(self.rows[action, 0])
        self.rows = np.vstack([np.delete(self.rows, action, axis=0), np.zeros(2, np.float32)])
        return self.observe(), reward, not self.rows[1].any(), False, {}

    def observe(self):
        return {"rows": self.rows, "action_mask": np.float32(self.rows.any(axis=1) * self.is_open)}


class OftenEmpty(gym.Env):
    observation_space, action_space = Sequence(Box(0, 1, (1,)), stack=True), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.items = self.np_random.random((self.np_random.integers(3), 1), np.float32)
        return self.items, {}

    def step(self, action):
        reward = float(self.items[action : action + 1].sum())
        return self.reset()[0], reward, self.np_random.random() < 0.2, False, {}


class Crew:
    """A PettingZoo env, in which each member has offers of its own."""

    possible_agents = ("a", "b")

    def __init__(self):
        self.envs = {name: Nearest() for name in self.possible_agents}

    def observation_space(self, name):
        return self.envs[name].observation_space

    def action_space(self, name):
        return self.envs[name].action_space

    def reset(self, seed=None):
        self.agents = list(self.envs)
        return {name: env.reset(seed=(seed or 0) + ord(name))[0] for name, env in self.envs.items()}, {}

    def step(self, actions):
        results = [self.envs[name].step(action) for name, action in actions.items()]
        columns = [dict(zip(actions, column, strict=True)) for column in zip(*results, strict=True)]
        self.agents = [name for name in actions if not columns[2][name]]
        return tuple(columns)


def copies(num_envs=2, mode="SameStep"):
    return gym.vector.SyncVectorEnv([Nearest] * num_envs, autoreset_mode=mode)


class Traffic(gym.Env):
    """Up to six cars in the first rows, or else a grid in which any row may be empty."""

    observation_space, action_space = Box(0, 1, (6, 2)), Box(-1, 1, ())

    def __init__(self, is_grid=False):
        self.is_grid = is_grid

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        rows = self.np_random.random((6, 2), np.float32)
        rows[self.np_random.integers(7) :] = 0
        return self.np_random.permutation(rows) if self.is_grid else rows, {}

    def step(self, action):
        return self.reset()[0], float(action), True, False, {}
