"""Envs whose observation is a list of items, and their rules."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rltrain.base.loading import locate

WORKSHOP = Path(__file__).resolve().parents[2] / "examples/workshop.py"
FEWEST_JOBS, MOST_JOBS = 4, 12


class Queue(gym.Env):
    """Jobs with a duration and a weight wait for one machine. Each costs its weight until it is done."""

    observation_space: gym.Space = spaces.Sequence(spaces.Box(0, 10, (2,)), stack=True)
    action_space = spaces.Discrete(MOST_JOBS)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        count = self.np_random.integers(FEWEST_JOBS, MOST_JOBS + 1)
        self.waiting = self.np_random.uniform(1, 10, (count, 2)).astype(np.float32)
        return self.shown(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        durations, weights = self.waiting.T
        self.waiting = self.waiting[np.arange(len(weights)) != action]
        return self.shown(), -float(durations[action] * weights.sum()), len(weights) == 1, False, {}

    def shown(self) -> Any:
        return self.waiting

    def action_masks(self) -> np.ndarray:
        return np.arange(MOST_JOBS) < len(self.waiting)


class QueueInDict(Queue):
    observation_space = spaces.Dict(jobs=Queue.observation_space, count=spaces.Box(0, MOST_JOBS, (1,)))

    def shown(self) -> Any:
        return {"jobs": self.waiting, "count": np.array([len(self.waiting)], np.float32)}


class PaddedQueue(Queue):
    observation_space = spaces.Box(0, 10, (MOST_JOBS, 2))

    def shown(self) -> Any:
        rows = np.zeros((MOST_JOBS, 2), np.float32)
        rows[: len(self.waiting)] = self.waiting
        return rows


def smith(obs: Any) -> int:
    """The most weight for its duration first, which is optimal."""
    rows = obs["jobs"] if isinstance(obs, dict) else obs
    durations, weights = rows[rows.any(axis=1)].T
    return int((weights / durations).argmax())


class Knapsack(gym.Env):
    """A row holds an item's weight and value, whether it can still be packed, and the room that is left."""

    ITEMS, ROOM = 50, 300.0
    observation_space = spaces.Box(0, ROOM, (ITEMS, 4))
    action_space = spaces.Discrete(ITEMS)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.weights, self.values = self.np_random.uniform(1, 100, (2, self.ITEMS))
        self.room, self.fits = self.ROOM, np.ones(self.ITEMS, bool)
        return item_rows(self.weights, self.values, self.fits, self.room), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.room -= self.weights[action]
        self.fits = self.fits & (self.weights <= self.room) & (np.arange(self.ITEMS) != action)
        rows = item_rows(self.weights, self.values, self.fits, self.room)
        return rows, float(self.values[action]), not self.fits.any(), False, {}

    def action_masks(self) -> np.ndarray:
        return self.fits


class LargeKnapsack(gym.ObservationWrapper):
    """or-gymnasium's 0/1 knapsack of 200 items, new in each episode, with the rows of `Knapsack`."""

    def __init__(self) -> None:
        import or_gymnasium

        env = or_gymnasium.BinaryKnapsackEnv()
        env.randomize_params_on_reset = True
        super().__init__(env)
        self.observation_space = spaces.Box(0, env.max_weight, (env.N, 4))

    def observation(self, obs: Any) -> np.ndarray:
        (weights, values), (limit, packed) = obs["state"][:2, :-1], obs["state"][:2, -1]
        self.fits = obs["action_mask"] > 0
        return item_rows(weights, values, self.fits, limit - packed)

    def action_masks(self) -> np.ndarray:
        return self.fits


def item_rows(weights: np.ndarray, values: np.ndarray, fits: np.ndarray, room: float) -> np.ndarray:
    return np.column_stack([weights, values, fits, np.full(len(fits), room)]).astype(np.float32)


def greedy(obs: np.ndarray) -> int:
    """The most value for its weight that still fits."""
    weights, values, fits, _ = obs.T
    return int(np.where(fits, values / weights, -1).argmax())


class Workshop(gym.Wrapper):
    """The example's, with a mask, so that chance takes only jobs that are there."""

    def __init__(self, jobs: int = 20) -> None:
        super().__init__(locate(f"{WORKSHOP}:Workshop")(jobs))

    def action_masks(self) -> np.ndarray:
        inner: Any = self.env
        return np.arange(inner.action_space.n) < len(inner.jobs["family"])


def large_workshop() -> gym.Env:
    return Workshop(40)


@dataclass
class TardinessCost:
    """The example's rule. The defaults were the best of a grid, on 600 other episodes."""

    patience: float = 5.0
    reluctance: float = 2.0

    def __post_init__(self) -> None:
        self.rule: Callable[..., int] = locate(f"{WORKSHOP}:rule")

    def __call__(self, obs: Any) -> int:
        return self.rule(obs, self.patience, self.reluctance)


@dataclass
class LargeTardinessCost(TardinessCost):
    patience: float = 6.5
    reluctance: float = 2.0


def plain_highway() -> gym.Env:
    return gym.make("highway_env:highway-fast-v0")


def slower(obs: Any) -> int:
    return 4


class Highway(gym.ObservationWrapper):
    """highway-env's quick highway. The first row of its table is the car's own, and the rest are traffic."""

    def __init__(self) -> None:
        super().__init__(plain_highway())
        rows, columns = self.env.observation_space.shape or ()
        self.observation_space = spaces.Dict(
            own=spaces.Box(-np.inf, np.inf, (columns,)),
            traffic=spaces.Box(-np.inf, np.inf, (rows - 1, columns)),
        )

    def observation(self, obs: Any) -> dict[str, np.ndarray]:
        return {"own": obs[0], "traffic": obs[1:]}
