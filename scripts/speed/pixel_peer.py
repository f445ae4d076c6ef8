"""Stable-Baselines3's PPO for pixels.py, with the wrappers and settings of RL Baselines3 Zoo."""

import copy
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize
from target_tasks import Recipe

CHECKPOINTS = 5
PICKING_SEEDS = range(10_000, 10_005)


class Peer(NamedTuple):
    make: Callable[[bool], gym.Env]  # for training, or for the true score
    frames: int
    is_greedy: bool  # when it is scored
    recipe: Recipe


def breakout(is_training: bool) -> gym.Env:
    env = gym.make("ale_py:BreakoutNoFrameskip-v4")
    return AtariWrapper(env, terminal_on_life_loss=is_training, clip_reward=is_training)


def car_racing(is_training: bool) -> gym.Env:
    env = gym.wrappers.ResizeObservation(TwoSteps(gym.make("CarRacing-v3")), (64, 64))
    return gym.wrappers.GrayscaleObservation(env, keep_dim=True)


class TwoSteps(gym.Wrapper):
    def step(self, action: Any) -> Any:
        obs, first, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            return obs, first, terminated, truncated, info
        obs, second, terminated, truncated, info = self.env.step(action)
        return obs, float(first) + float(second), terminated, truncated, info


ATARI = Recipe(
    "PPO",
    10_000_000,
    {"n_steps": 128, "n_epochs": 4, "batch_size": 256, "ent_coef": 0.01},
    envs=8,
    fading={"learning_rate": 2.5e-4, "clip_range": 0.1},
)
DRIVER = {"log_std_init": -2, "ortho_init": False, "activation_fn": torch.nn.GELU, "net_arch": [256]}
CAR = Recipe(
    "PPO",
    4_000_000,
    {"n_steps": 512, "batch_size": 128, "use_sde": True, "sde_sample_freq": 4, "policy_kwargs": DRIVER},
    envs=8,
    normalize=True,
    fading={"learning_rate": 1e-4},
)
PEERS = {"breakout": Peer(breakout, 4, False, ATARI), "car_racing": Peer(car_racing, 2, True, CAR)}


def mean_return(model: PPO, peer: Peer, seeds: range) -> float:
    env, returns = VecFrameStack(DummyVecEnv([partial(peer.make, False)]), peer.frames), []
    for seed in seeds:
        env.seed(seed)
        obs: Any = env.reset()
        total, is_over = 0.0, False
        while not is_over:
            obs, (reward,), (is_over,), _ = env.step(model.predict(obs, deterministic=peer.is_greedy)[0])
            total += float(reward)
        returns.append(total)
    return statistics.fmean(returns)


def peer_score(name: str, seed: int, seconds: float, episodes: range) -> tuple[float, int]:
    """Of the best of its checkpoints, which is picked off the clock, and the steps of the whole run."""
    peer, began = PEERS[name], time.time()
    recipe = peer.recipe
    env: Any = VecFrameStack(DummyVecEnv([partial(peer.make, True)] * recipe.envs), peer.frames)
    if recipe.normalize:
        env = VecNormalize(env, norm_obs=False)
    model = PPO("CnnPolicy", env, seed=seed, device="cpu", **recipe.settings, **recipe.schedules())
    saved: list[dict[str, torch.Tensor]] = []

    def goes_on(*_: Any) -> bool:
        if time.time() - began >= seconds * (len(saved) + 1) / CHECKPOINTS:
            saved.append(copy.deepcopy(model.policy.state_dict()))
        return len(saved) < CHECKPOINTS

    def score(weights: dict[str, torch.Tensor], seeds: range = PICKING_SEEDS) -> float:
        model.policy.load_state_dict(weights)
        return mean_return(model, peer, seeds)

    model.learn(recipe.steps, callback=goes_on)
    return score(max(saved, key=score), episodes), model.num_timesteps
