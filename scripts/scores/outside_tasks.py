"""The rows of scoreboard_outside.py, and how anything is scored on one."""

import math
import statistics
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import outside_lists as lists
import outside_rules as rules
from scoreboard_rows import FIRST_EPISODE_SEED

from rltrain.base.loading import locate

GLUE = Path(__file__).resolve().with_name("outside_envs.py")
LISTS = GLUE.with_name("outside_lists.py")
REACTOR = GLUE.parents[2] / "examples/reactor.py"

Act = Callable[[Any, Any], Any]  # from an observation and a mask or None
Player = Callable[[], Act]  # called for each episode


@dataclass(frozen=True)
class Task:
    env: str
    steps: int
    rule: Callable[..., Callable[[Any], Any]] | None = None
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)  # of the rule's settings, to tune
    goal: Callable[[float, float], float] = lambda rule, chance: rule
    episodes: int = 100
    keys: str = ""  # beside the budget
    trained_as: str | None = None  # the task whose runs play this one
    seconds: int | None = None  # the budget in place of `steps`, which needs a quiet machine

    def make(self) -> gym.Env:
        return locate(self.env)() if ":" in self.env else gym.make(self.env)

    def unseen(self) -> range:
        return range(FIRST_EPISODE_SEED, FIRST_EPISODE_SEED + self.episodes)

    def seen(self) -> range:
        """The episodes on which rules are tuned and Stable-Baselines3's best checkpoint is picked."""
        return range(10_000, 10_000 + self.episodes // 10)

    def following_rule(self, **settings: float) -> Act:
        assert self.rule
        rule = self.rule(**settings)
        return lambda obs, mask: rule(obs)


def mask_of(env: gym.Env, obs: Any) -> Any:
    if isinstance(obs, dict) and "action_mask" in obs:
        return obs["action_mask"] > 0
    if env.has_wrapper_attr("action_masks"):
        return env.get_wrapper_attr("action_masks")()
    return None


def mean_return(player: Player, env: gym.Env, seeds: Iterable[int]) -> float:
    returns = []
    for seed in seeds:
        np.random.seed(seed)  # pcgym's noise comes from there
        (obs, _), act, total, is_over = env.reset(seed=seed), player(), 0.0, False
        while not is_over:
            obs, reward, terminated, truncated, _ = env.step(act(obs, mask_of(env, obs)))
            total, is_over = total + float(reward), terminated or truncated
        returns.append(total)
    return statistics.fmean(returns)


JACKET = {"gain": (0, 400), "integral": (0, 500), "damping": (0, 5), "start": (295, 302)}
PUMPS = {"gain": (0, 600), "integral": (0, 150), "start": (0.1, 10)}
STAGES = {"retailer": (40, 200), "distributor": (100, 400), "factory": (0, 600)}
FLOW = {"gain": (0, 5), "integral": (0, 12), "start": (5, 100), "gas": (10, 1000)}
FIELD = {"gain_d": (0, 15), "gain_q": (0, 40), "integral": (0, 2)}
shelves = partial(Task, steps=60_000, rule=rules.OrderUpTo, goal=lambda rule, chance: 0.975 * rule)
jobs = partial(Task, steps=20_000, rule=lambda: lists.smith, goal=lambda rule, _: 1.005 * rule, episodes=300)
knapsack = partial(Task, rule=lambda: lists.greedy, keys="env.picks=obs", episodes=300)
workshop = partial(Task, steps=200_000, ranges={"patience": (1, 15), "reluctance": (0.3, 8)}, episodes=1000)
highway = partial(Task, f"{LISTS}:Highway", 3000, goal=lambda *_: math.nan, episodes=50)
slow = partial(Task, keys="env.step_seconds=0.1")
by_ppo: dict[str, Any] = {
    "keys": "agent=ppo env.picks=obs",
    "goal": lambda rule, chance: chance + 0.95 * (rule - chance),
}

TASKS = {
    "shelves": shelves(f"{GLUE}:Shelves"),
    "masked_shelves": shelves(f"{GLUE}:MaskedShelves"),
    "cstr": Task(f"{GLUE}:cstr", 20_000, rules.JacketPI, JACKET),
    "uncertain_cstr": Task(f"{GLUE}:UncertainCstr", 50_000, rules.CautiousJacketPI, JACKET, episodes=300),
    "tanks": Task(f"{GLUE}:tanks", 20_000, rules.PumpsPI, PUMPS),
    "inventory": Task(f"{GLUE}:inventory", 100_000, rules.BaseStock, STAGES, episodes=300),
    "packing": Task(f"{GLUE}:packing", 20_000, rules.BestFit),
    "motor": Task(
        f"{GLUE}:motor",
        100_000,
        rules.CurrentPI,
        {"gain": (0, 1.3), "integral": (0, 0.2)},
        goal=lambda rule, chance: chance + 0.9 * (rule - chance),
    ),
    "reactor": Task(f"{REACTOR}:Reactor", 50_000, lambda: locate(f"{REACTOR}:rule")),
    "blackjack": Task("Blackjack-v1", 100_000, rules.BasicStrategy, goal=lambda *_: -0.055, episodes=100_000),
    "extraction": Task(f"{GLUE}:extraction", 20_000, rules.FlowPI, FLOW),
    "newsvendor": Task(
        f"{GLUE}:newsvendor",
        50_000,
        rules.CriticalFractile,
        {"caution": (0.2, 4), "extra": (-2, 2)},
        episodes=500,
    ),
    "three_phase_motor": Task(f"{GLUE}:three_phase_motor", 100_000, rules.FieldOrientedPI, FIELD),
    "slow_pendulum": slow("Pendulum-v1", 2000, goal=lambda *_: -170, episodes=1000),
    "slow_hopper": slow("Hopper-v5", 25_000, goal=lambda *_: 2800),
    "slow_cstr": slow(f"{GLUE}:cstr", 5000, rules.JacketPI),
    "highway": Task(f"{LISTS}:plain_highway", 0, lambda: lists.slower, goal=lambda *_: 25, seconds=600),
    "jobs": jobs(f"{LISTS}:Queue", keys="env.picks=obs"),
    "jobs_in_dict": jobs(f"{LISTS}:QueueInDict", keys="env.picks=jobs"),
    "jobs_padded": jobs(f"{LISTS}:PaddedQueue", keys="env.picks=obs"),
    "jobs_ppo": replace(jobs(f"{LISTS}:Queue", steps=200_000), **by_ppo),
    "knapsack_50": knapsack(f"{LISTS}:Knapsack", 30_000, goal=lambda rule, chance: 0.99 * rule),
    "knapsack_50_ppo": replace(knapsack(f"{LISTS}:Knapsack", 200_000), **by_ppo),
    "knapsack_200": knapsack(f"{LISTS}:LargeKnapsack", 45_000, goal=lambda rule, chance: 0.98 * rule),
    "workshop": workshop(
        f"{LISTS}:Workshop", rule=lists.TardinessCost, goal=lambda rule, _: 0.97 * rule, keys="env.picks=obs"
    ),
    "workshop_doubled": workshop(
        f"{LISTS}:large_workshop", rule=lists.LargeTardinessCost, trained_as="workshop"
    ),
    "highway_flat": highway(keys="env.num_envs=1"),
    "highway_set": highway(keys="env.num_envs=1 env.sets=[traffic]"),
}
