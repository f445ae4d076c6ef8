"""One run of Stable-Baselines3 or SBX for targets.py. Prints its seconds to the target, or inf."""

import importlib
import math
import sys
import time
from functools import partial
from typing import Any

import gymnasium as gym
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from target_tasks import TASKS, Recipe, Slow, Task

GROWTH = 1.05  # of the time, from one look at the policy to the next


def seconds_to_target(library: str, task: Task, recipe: Recipe, seed: int, began: float, cap: float) -> float:
    env: Any = DummyVecEnv([partial(Slow if task.is_slow else gym.make, task.env)] * recipe.envs)
    if recipe.normalize:
        env = VecNormalize(env)
    algorithm = getattr(importlib.import_module(library), recipe.algorithm)
    model = algorithm("MlpPolicy", env, seed=seed, device="cpu", **recipe.settings, **recipe.schedules())
    found, next_look = math.inf, 0.0

    def act(obs: Any, mask: None) -> Any:
        obs = env.normalize_obs(obs) if recipe.normalize else obs
        return model.predict(obs, deterministic=True)[0][()]  # a choice comes as an array

    def goes_on(*_: Any) -> bool:
        nonlocal began, found, next_look
        seconds = time.time() - began
        if model.num_timesteps and found == math.inf and next_look <= seconds <= cap:
            if task.is_held_by(act):
                found = seconds
            began, next_look = time.time() - seconds, GROWTH * seconds
        return found == math.inf and seconds <= cap

    while goes_on():  # beyond the recipe's steps too, so that a miss has had the whole cap
        model.learn(recipe.steps, callback=goes_on, reset_num_timesteps=not model.num_timesteps)
    return found


if __name__ == "__main__":
    library, name, number, seed, began, cap = sys.argv[1:]
    task = TASKS[name]
    print(seconds_to_target(library, task, task.recipes[int(number)], int(seed), float(began), float(cap)))
