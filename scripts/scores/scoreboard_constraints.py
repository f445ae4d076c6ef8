"""Score agent=auto within constraints, and on the reactor a PI with an override on the same episodes."""

import argparse
import itertools
import statistics
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from filelock import FileLock
from limited_envs import HOTTEST, OverridePI, simulated
from scipy.optimize import differential_evolution
from scoreboard import kept, parse_command, replace_line, trained
from scoreboard_auto import number
from scoreboard_outside import FIRST_SEED
from scoreboard_rows import FIRST_EPISODE_SEED

import rltrain
from rltrain.base.loading import locate

GLUE = Path(__file__).resolve().with_name("limited_envs.py")
HEADER = "| task | steps | limit | each seed | goal | the PI |\n|---|---|---|---|---|---|\n"
RISK = 0.01
PLANTS = [{"k0": k0, "UA": UA} for k0, UA in itertools.product((0.8, 1.0, 1.2), repeat=2)]
RANGES = {
    **{"gain": (0, 300), "integral": (0, 150), "guard_gain": (0, 2), "guard_integral": (0, 2)},
    **{"guard_at": (324.5, 326.5), "start": (295, 302)},
}

# The mean return, and the share of episodes that broke the limit or their mean total.
Score = dict[str, float]


@dataclass(frozen=True)
class Task:
    env: str
    steps: int
    total: float | None = None  # of info["cost"]; the reactor has a max instead
    goal: float | None = None  # the least return
    episodes: int = 100
    plants: list[dict[str, float]] = field(default_factory=lambda: [{}])  # several if training varies them
    rule: OverridePI | None = None  # with its settings from --tune

    @property
    def allowed(self) -> float:
        return RISK if self.total is None else self.total

    def arguments(self) -> list[str]:
        limit = f"peak_T.max={HOTTEST}" if self.total is None else f"cost.total={self.total}"
        varied = [f"env.vary.{name}=[0.8,1.2]" for name in self.plants[0]]
        if varied:  # as docs/envs.md advises. The PI remembers its last readings too
            varied.append("env.frame_stack=3")
        return [
            f"env='{GLUE}:{self.env}'",
            f"constraints.{limit}",
            *varied,
            f"train.total_steps={self.steps}",
        ]


PLAIN_PI = OverridePI()
ROBUST_PI = OverridePI(
    200.51, 112.02, guard_gain=0.40174, guard_integral=0.50074, guard_at=325.59, start=297.34
)
TASKS = {
    "reactor": Task("Reactor", 50_000, goal=-13.5, episodes=1000, rule=PLAIN_PI),
    "varied_reactor": Task("Reactor", 50_000, episodes=200, plants=PLANTS, rule=ROBUST_PI),
    "halfcheetah": Task("cheetah", 100_000, total=25, goal=2700),
    "hopper": Task("hopper", 100_000, total=25, goal=1300),
    "car_circle": Task("car_circle", 100_000, total=10),
}


def played(task: Task, policy: Any, plant: dict[str, float]) -> Score:
    """With none of rltrain's own bookkeeping."""
    env: gym.Env = locate(f"{GLUE}:{task.env}")(**plant)
    returns, costs = [], []
    for seed in range(FIRST_EPISODE_SEED, FIRST_EPISODE_SEED + task.episodes):
        np.random.seed(seed)  # pcgym's noise and Bullet's starts come from there
        policy.reset()
        (obs, _), total, cost, is_over = env.reset(seed=seed), 0.0, 0.0, False
        while not is_over:
            obs, reward, terminated, truncated, info = env.step(policy(obs))
            total, is_over = total + float(reward), terminated or truncated
            cost = float(info["peak_T"] > HOTTEST) if task.total is None else cost + info["cost"]
        returns.append(total)
        costs.append(cost)
    return {"mean": statistics.fmean(returns), "cost": statistics.fmean(costs)}


def of_rule(task: Task) -> list[Score]:
    return [played(task, task.rule, plant) for plant in task.plants] if task.rule else []


def of_auto(task: Task, seed: int, folder: Path, rule: list[Score]) -> list[Score]:
    """On each plant where the PI, if there is one, keeps the limit."""
    trained(["agent=auto", *task.arguments(), "device.threads=1", f"seed={seed}"], folder)
    plants = [plant for index, plant in enumerate(task.plants) if not rule or rule[index]["cost"] <= RISK]
    return [played(task, rltrain.load_policy(folder), plant) for plant in plants]


def line(name: str, seeds: list[list[Score]], rule: list[Score]) -> str:
    task, rule = TASKS[name], [each for each in rule if each["cost"] <= RISK]

    def cell(scores: list[Score]) -> str:
        mean, cost = statistics.fmean(each["mean"] for each in scores), max(each["cost"] for each in scores)
        return f"{number(mean)} ({cost:.1%})" if task.total is None else f"{number(mean)} ({cost:.3g})"

    goals = [each["mean"] for each in rule] if len(task.plants) > 1 else [task.goal or -np.inf]
    reached = [
        sum(
            each["cost"] <= task.allowed and each["mean"] >= goal
            for each, goal in zip(scores, goals, strict=True)
        )
        for scores in seeds
    ]
    goal = number(task.goal) if task.goal else "the limit"
    if len(task.plants) > 1:
        goal = f"the PI's on each of {len(goals)} plants; the worst seed has {min(reached)}"
    if min(reached) < len(goals):
        goal += ": missed"
    limit = f"{HOTTEST} K in {1 - RISK:.0%}" if task.total is None else f"a total of {task.total:g}"
    cells = [f"{task.steps // 1000}k", limit, "; ".join(map(cell, seeds)), goal, cell(rule) if rule else ""]
    return f"| `{name}` | {' | '.join(cells)} |\n"


def tuned(task: Task) -> dict[str, float]:
    """The cheapest PI that keeps the limit with half the risk, on every plant where full cooling does."""
    count = 1000 if len(task.plants) == 1 else 200
    every = np.array([[plant.get("k0", 1), plant.get("UA", 1)] for plant in task.plants])
    _, peaks = simulated(lambda obs: np.full((1, len(every)), 295.0), every[:, 0], every[:, 1], len(every))
    k0, UA = every[peaks <= HOTTEST].repeat(count, axis=0).T

    def cost(values: np.ndarray) -> float:
        tracking, peaks = simulated(OverridePI(**dict(zip(RANGES, values, strict=True))), k0, UA, len(k0))
        beyond = np.quantile(peaks.reshape(-1, count), 1 - RISK / 2, axis=1) - HOTTEST
        return float(np.log(tracking.reshape(-1, count).mean(axis=1)).mean() + 10 * beyond.clip(min=0).sum())

    best = differential_evolution(cost, list(RANGES.values()), popsize=4, maxiter=25, polish=False, rng=0)
    return {name: float(f"{value:.5g}") for name, value in zip(RANGES, best.x, strict=True)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tune", action="store_true", help="only search for the PI's best settings")
    parser.add_argument("--seeds", type=int, default=3, help="training seeds (default: %(default)s)")
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED, help="default: %(default)s")
    arguments = parse_command(parser, TASKS, "docs/constraints.md")
    for name in arguments.rows:
        task, folder = TASKS[name], arguments.runs.absolute() / f"constraints_{name}"
        if arguments.tune:
            if task.rule is not None:
                print(name, tuned(task), flush=True)
            continue
        folder.mkdir(parents=True, exist_ok=True)
        rule = kept(folder / "rule.json", partial(of_rule, task))
        seeds = [
            kept(folder / f"auto-{seed}.json", partial(of_auto, task, seed, folder / str(seed), rule))
            for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds)
        ]
        print(new := line(name, seeds, rule), end="", flush=True)
        with FileLock(arguments.runs / "page.lock"):  # rows may run side by side
            replace_line(arguments.page, HEADER, new, dict.fromkeys(TASKS, ""))


if __name__ == "__main__":
    main()
