"""The tasks of targets.py, with the settings that RL Baselines3 Zoo has tuned for each."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np

FIRST_EPISODE_SEED = 1_000_000
FEWEST = 0.03  # of a task's episodes, before a policy is given up
SLOW_STEP = 0.02  # seconds


@dataclass(frozen=True)
class Recipe:
    algorithm: str
    steps: int
    settings: dict[str, Any]
    envs: int = 1
    normalize: bool = False
    fading: dict[str, float] = field(default_factory=dict)  # settings that fall to 0 over `steps`

    def schedules(self) -> dict[str, Any]:
        from stable_baselines3.common.utils import LinearSchedule  # here, since rltrain's runs load this file

        return {name: LinearSchedule(start, 0, 1) for name, start in self.fading.items()}


@dataclass(frozen=True)
class Task:
    env: str
    target: float
    recipes: list[Recipe]
    is_slow: bool = False
    episodes: int = 100
    keys: tuple[str, ...] = ()  # of rltrain's command, if not just the env

    def is_held_by(self, act: Callable[[Any, Any], Any], reset: Callable[[], None] = lambda: None) -> bool:
        """On unseen episodes. Most policies are far from it, and are given up after a few."""
        env, returns = gym.make(self.env), list[float]()
        for seed in range(FIRST_EPISODE_SEED, FIRST_EPISODE_SEED + self.episodes):
            (obs, info), total, is_over = env.reset(seed=seed), 0.0, False
            reset()
            while not is_over:
                obs, reward, terminated, truncated, info = env.step(act(obs, info.get("action_mask")))
                total, is_over = total + float(reward), terminated or truncated
            returns.append(total)
            if len(returns) >= max(3, FEWEST * self.episodes) and is_hopeless(returns, self.target):
                return False
        return statistics.fmean(returns) >= self.target


def is_hopeless(returns: list[float], target: float) -> bool:
    from scipy.special import stdtrit  # here, so that its import is not on a trainer's clock

    error = np.std(returns, ddof=1) / len(returns) ** 0.5
    return bool(np.mean(returns) + stdtrit(len(returns) - 1, 0.999) * error < target)


class Slow(gym.Wrapper):
    """Computes for a while at each step."""

    def __init__(self, name: str) -> None:
        super().__init__(gym.make(name))

    def step(self, action: Any) -> Any:
        end = time.thread_time() + SLOW_STEP
        while time.thread_time() < end:
            pass
        return self.env.step(action)


CARTPOLE = Recipe(
    "PPO",
    100_000,
    {"n_steps": 32, "batch_size": 256, "gae_lambda": 0.8, "gamma": 0.98, "n_epochs": 20},
    envs=8,
    fading={"learning_rate": 1e-3, "clip_range": 0.2},
)
ACROBOT = Recipe(
    "PPO", 1_000_000, {"n_steps": 256, "gae_lambda": 0.94, "n_epochs": 4}, envs=16, normalize=True
)
LANDER = Recipe(
    "PPO",
    1_000_000,
    {"n_steps": 1024, "gae_lambda": 0.98, "gamma": 0.999, "n_epochs": 4, "ent_coef": 0.01},
    envs=16,
)
LANDER_BY_SAC = Recipe(
    "SAC",
    500_000,
    {"tau": 0.01, "learning_starts": 10_000, "policy_kwargs": {"net_arch": [400, 300]}},
    fading={"learning_rate": 7.3e-4},
)
PENDULUM = Recipe("SAC", 20_000, {"learning_rate": 1e-3})
HILL = Recipe(
    "SAC",
    50_000,
    {"buffer_size": 50_000, "batch_size": 512, "ent_coef": 0.1, "train_freq": 32, "gradient_steps": 32}
    | {"gamma": 0.9999, "tau": 0.01, "learning_starts": 0, "use_sde": True}
    | {"policy_kwargs": {"log_std_init": -3.67, "net_arch": [64, 64]}},
)
ROBOT = Recipe("SAC", 1_000_000, {"learning_starts": 10_000})

TASKS = {
    "cartpole": Task("CartPole-v1", 475, [CARTPOLE]),
    "acrobot": Task("Acrobot-v1", -85, [ACROBOT]),
    "lander": Task("LunarLander-v3", 200, [LANDER]),
    "pendulum": Task("Pendulum-v1", -175, [PENDULUM]),
    "hill": Task("MountainCarContinuous-v0", 90, [HILL]),
    "continuous_lander": Task("LunarLanderContinuous-v3", 200, [LANDER, LANDER_BY_SAC]),
    "halfcheetah": Task("HalfCheetah-v5", 4000, [ROBOT]),
    "slow_pendulum": Task("Pendulum-v1", -175, [PENDULUM], is_slow=True),
}
