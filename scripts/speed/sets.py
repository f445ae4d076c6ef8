"""How the time of an update and the memory of replay grow with the number of items in a set."""

import argparse
import statistics
import time
from contextlib import closing
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from rltrain.config import compose
from rltrain.config.arguments import parse
from rltrain.training import registry
from rltrain.training.loop import Loop

FEATURES, TURNS = 4, 5
SHORT = "train.warmup_steps=0 train.random_steps=0 train.rollout_steps=256 eval.episodes=0"


class Items(gym.Env):
    """A full list of random items, at next to no cost."""

    def __init__(self, count: int) -> None:
        self.observation_space = gym.spaces.Sequence(gym.spaces.Box(0, 1, (FEATURES,)), stack=True)
        self.action_space, self.count = gym.spaces.Discrete(count), count

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.items = self.np_random.random((self.count, FEATURES), np.float32)
        return self.items, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        reward = float(self.items[action, 0])
        return self.reset()[0], reward, self.np_random.random() < 0.1, False, {}


def measure(agent: str, count: int, overrides: list[str]) -> str:
    """A row of the table."""
    env, updates = partial(Items, count), max(2, 2000 // count // 2 * 2)
    words = f"agent={agent} env.picks=obs device.engine=fused {SHORT} train.train_steps={updates}".split()
    arguments = parse([*words, "train.total_steps=100000", *overrides], env)
    with closing(registry.build(compose.to_config(compose.compose(arguments), arguments), env)) as parts:
        loop, seconds = Loop(parts), []
        for _ in range(2):  # which compile
            loop.cycle(lambda first, second: (first(), second()))
        for _ in range(TURNS):
            began = time.process_time()
            parts.learner.learn(parts.buffer, updates)
            seconds.append((time.process_time() - began) / updates)
        obs, began = np.ones((1, parts.spec.obs_size), np.float32), 0.0
        for call in range(101):
            parts.policy.act(obs)
            began = began if call else time.process_time()
        acting = (time.process_time() - began) / 100
        capacity = parts.config.buffer.capacity
        stored = parts.buffer.bytes_needed(parts.spec, parts.config.buffer)
    replay = f"{stored / capacity / 1e3:.3g} kB | {capacity:,}" if capacity else " | "
    times = f"{1e3 * statistics.median(seconds):.3g} ms | {1e6 * acting:.0f} µs"
    return f"| `{agent}` | {count:,} | {times} | {replay} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", help="further config keys")
    parser.add_argument("--agents", nargs="+", default=["auto", "ppo", "dqn"])
    parser.add_argument("--items", nargs="+", type=int, default=[20, 200, 2000])
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    print(
        "| agent | items | an update | an action | a transition | replay holds |\n|---|---|---|---|---|---|"
    )
    for agent in arguments.agents:
        for count in arguments.items:
            print(measure(agent, count, arguments.overrides), flush=True)


if __name__ == "__main__":
    main()
