"""Stable-Baselines3 with VecNormalize. Each algorithm that suits a task gets its steps, or `CPU_SECONDS`."""

import copy
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from outside_tasks import Act, Player, Task, mask_of, mean_return
from sb3_contrib import MaskablePPO
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

CHECKPOINTS = 5
CPU_SECONDS = 360  # for each algorithm, at the most


class Adapted(gym.Wrapper):
    """Flat observations, actions from -1 to 1, and the mask in a method."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (gym.spaces.flatdim(env.observation_space),))
        if isinstance(env.action_space, gym.spaces.Box):
            self.action_space = gym.spaces.Box(-1, 1, env.action_space.shape)

    def flat(self, obs: Any) -> np.ndarray:
        return np.asarray(gym.spaces.flatten(self.env.observation_space, obs), np.float32)

    def native(self, action: Any) -> Any:
        space = self.env.action_space
        if not isinstance(space, gym.spaces.Box):
            return action[()]  # a single choice comes as an array
        scaled = space.low + (action + 1) / 2 * (space.high - space.low)
        return (scaled if space.dtype.kind == "f" else scaled.round()).astype(space.dtype)

    def action_masks(self) -> Any:
        return mask_of(self.env, self.obs)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.obs, _ = self.env.reset(seed=seed)
        return self.flat(self.obs), {}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        self.obs, reward, terminated, truncated, _ = self.env.step(self.native(action))
        return self.flat(self.obs), reward, terminated, truncated, {}


def algorithms(env: Adapted) -> list[Any]:
    env.reset(seed=0)
    if env.action_masks() is not None:
        return [MaskablePPO]
    if isinstance(env.action_space, gym.spaces.Box):
        return [SAC, PPO]
    return [DQN, PPO] if isinstance(env.action_space, gym.spaces.Discrete) else [PPO]


def checkpoints(task: Task, algorithm: Any, seed: int) -> Iterator[tuple[Player, int]]:
    """Each with the steps of the whole run."""
    env = Adapted(task.make())
    normalizer = VecNormalize(DummyVecEnv([lambda: env]))
    model = algorithm("MlpPolicy", normalizer, seed=seed, device="cpu")
    saved: list[tuple[Any, Any]] = []
    began = time.process_time()

    def goes_on(*_: Any) -> bool:
        spent = max(model.num_timesteps / task.steps, (time.process_time() - began) / CPU_SECONDS)
        if spent >= (len(saved) + 1) / CHECKPOINTS:
            saved.append(copy.deepcopy((model.policy.state_dict(), normalizer.obs_rms)))
        return len(saved) < CHECKPOINTS

    def act(obs: Any, mask: Any) -> Any:
        masks = {} if mask is None else {"action_masks": mask}
        action, _ = model.predict(normalizer.normalize_obs(env.flat(obs)), deterministic=True, **masks)
        return env.native(action)

    def restored(weights: Any, moments: Any) -> Act:
        model.policy.load_state_dict(weights)
        normalizer.obs_rms = moments
        return act

    model.learn(task.steps, callback=goes_on)
    for weights, moments in saved:
        yield partial(restored, weights, moments), model.num_timesteps


def best_of_peer(task: Task, seed: int) -> dict[str, Any]:
    torch.set_num_threads(1)
    judge = task.make()
    found = [
        (algorithm.__name__, player, steps)
        for algorithm in algorithms(Adapted(judge))
        for player, steps in checkpoints(task, algorithm, seed)
    ]
    name, best, steps = max(found, key=lambda each: mean_return(each[1], judge, task.seen()))
    return {"mean": mean_return(best, judge, task.unseen()), "algorithm": name, "env_steps": steps}
