"""Tunes two ordering rules on env=stock, and scores them beside trained runs on the same unseen episodes.

python scripts/scores/stock.py [RUN ...]
"""

import itertools
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import gymnasium as gym
import numpy as np

import rltrain
import rltrain.envs
from rltrain.base.spec import Array
from rltrain.envs.stock import CASE, DEMAND, LEAD_TIME, MOST_CASES

TUNING, TEST = range(20), range(500_000, 500_100)
Rule = Callable[[dict[str, Any]], Array]


def order_up_to(levels: Array, gaps: Array) -> Rule:
    """Brings stock plus open orders to the nearest case of each level, once it is `gaps` below."""

    def rule(obs: dict[str, Any]) -> Array:
        short = levels - obs["stock"] - obs["due"].sum(axis=1)
        return np.where(short >= gaps, np.rint(short / CASE).clip(0, MOST_CASES), 0).astype(int)

    return rule


def returns(rule: Rule, seeds: range) -> Array:
    env, totals = gym.make("rltrain/Stock-v0", disable_env_checker=True), np.zeros(len(seeds))
    for index, seed in enumerate(seeds):
        obs, is_over = env.reset(seed=seed)[0], False
        while not is_over:
            obs, reward, _, is_over, _ = env.step(rule(obs))
            totals[index] += float(reward)
    return totals


def tuned(start: Array, moves: Array) -> Array:
    """Levels, then gaps. Makes each move, up or down, for as long as one helps."""

    @cache
    def score(point: tuple[int, ...]) -> float:
        return returns(order_up_to(*np.split(np.array(point), 2)), TUNING).mean()

    best = start
    for size in (4, 1):
        before = None
        while before is not best:
            before = best
            for move, sign in itertools.product(moves, (size, -size)):
                while score(tuple(best + sign * move)) > score(tuple(best)):
                    best = best + sign * move
    return best


def main() -> None:
    count = len(DEMAND)
    single = np.eye(2 * count, dtype=int)
    base = tuned(np.r_[DEMAND * (LEAD_TIME + 2), np.zeros(count)].astype(int), single[:count])
    both = tuned(base + np.r_[CASE, 2 * CASE], np.r_[single, single[:count] + single[count:]])
    rules = {
        f"base stock, levels {base[:count]}": order_up_to(*np.split(base, 2)),
        f"(s, S), levels {both[:count]}, gaps {both[count:]}": order_up_to(*np.split(both, 2)),
    }
    rules |= {run: rltrain.load_policy(run) for run in sys.argv[1:]}
    for name, rule in rules.items():
        scores = returns(rule, TEST)
        print(f"{scores.mean():8.0f} ± {scores.std(ddof=1) / len(scores) ** 0.5:3.0f}  {name}")


if __name__ == "__main__":
    main()
