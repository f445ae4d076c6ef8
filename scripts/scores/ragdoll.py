"""How a trained ragdoll walks: medians over unseen episodes of its own env."""

import argparse
from typing import Any

import gymnasium as gym
import numpy as np
from scoreboard_rows import FIRST_EPISODE_SEED

import rltrain
import rltrain.envs
from rltrain.runs.folder import RunFolder

UPRIGHT, AHEAD = 1.2, 0.05  # metres: the head's height, and the least lead that counts for a foot


def gait(env: gym.Env, policy: Any, seed: int) -> tuple[float, float, int]:
    """Metres, the share of the full 450 steps that were upright, and how often the leading foot changed."""
    (obs, _), infos, done = env.reset(seed=seed), [], False
    while not done:
        obs, _, terminated, truncated, info = env.step(policy(obs))
        infos.append(info)
        done = terminated or truncated
    leads = [info["feet_apart"] > 0 for info in infos if abs(info["feet_apart"]) > AHEAD]
    upright = sum(info["head_height"] > UPRIGHT for info in infos) / 450
    return infos[-1]["distance"], upright, int(np.diff(leads).sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--episodes", type=int, default=21)
    parser.add_argument("--ball-every", type=int, help="throw balls, whatever the run did")
    arguments = parser.parse_args()
    kwargs = dict(RunFolder.existing(arguments.run).read_config()["env"]["kwargs"])
    kwargs |= {"ball_every": arguments.ball_every} if arguments.ball_every else {}
    env, policy = gym.make("rltrain/Ragdoll-v0", **kwargs), rltrain.load_policy(arguments.run)
    gaits = [gait(env, policy, FIRST_EPISODE_SEED + episode) for episode in range(arguments.episodes)]
    metres, upright, changes = np.median(gaits, axis=0)
    print(
        f"{metres:.1f} m, upright for {upright:.0%} of the steps, {changes:.0f} changes of the leading foot"
    )


if __name__ == "__main__":
    main()
