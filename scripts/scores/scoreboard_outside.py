"""Score agent=auto, a tuned rule and Stable-Baselines3 on the same episodes of outside simulators."""

import argparse
import math
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from filelock import FileLock
from outside_tasks import TASKS, Act, Task, mean_return
from scipy.optimize import differential_evolution
from scoreboard import kept, parse_command, replace_line, trained
from scoreboard_auto import arguments_for, median, number, results

import rltrain

HEADER = (
    "| task | steps | worst | median | each seed | goal | rule | chance | Stable-Baselines3 |\n"
    "|---|---|---|---|---|---|---|---|---|\n"
)
FIRST_SEED = 1001  # tune on lower ones


def auto(task: Task, seed: int, folder: Path) -> dict[str, Any]:
    source, env = task, task.make()
    if task.trained_as:
        source, folder = (
            TASKS[task.trained_as],
            folder.parents[1] / f"outside_{task.trained_as}" / folder.name,
        )
    is_new, began = not folder.exists(), cpu_seconds()
    arguments = arguments_for(source.env, source.steps)
    if source.seconds:
        arguments = ["agent=auto", f"env='{source.env}'", f"train.max_seconds={source.seconds}"]
    trained([*arguments, *source.keys.split(), f"seed={seed}"], folder)
    cost = {"cpu_seconds": cpu_seconds() - began} if is_new else {}
    policy = rltrain.load_policy(folder)
    if task.trained_as:
        policy.resize(env.observation_space, env.action_space)

    def player() -> Act:
        policy.reset()
        return policy

    return {"mean": mean_return(player, env, task.unseen())} | cost


def cpu_seconds() -> float:
    """With those of the processes that have ended."""
    return sum(os.times()[:4])


def peer(task: Task, seed: int) -> dict[str, Any]:
    from outside_peer import best_of_peer

    return best_of_peer(task, seed)


def by_chance(space: gym.Space, obs: Any, mask: Any) -> Any:
    if mask is None:
        return space.sample()
    if isinstance(space, gym.spaces.MultiDiscrete):
        return space.sample(tuple(np.split(mask.astype(np.int8), np.cumsum(space.nvec)[:-1])))
    return space.sample(mask.astype(np.int8))


def baselines(task: Task) -> dict[str, Any]:
    env = task.make()
    space = env.action_space  # held, since highway-env makes a new, unseeded one at each reset
    space.seed(0)
    chance = mean_return(lambda: partial(by_chance, space), env, task.unseen())
    rule = mean_return(task.following_rule, env, task.unseen()) if task.rule else math.nan
    return {"rule": rule, "chance": chance}


def tuned(task: Task) -> dict[str, float]:
    """The best settings of its rule that a search finds, on episodes that it is not scored on."""
    env = task.make()

    def cost(values: np.ndarray) -> float:
        player = partial(task.following_rule, **dict(zip(task.ranges, values, strict=True)))
        return -mean_return(player, env, task.seen())

    assert task.rule
    ranges, start = list(task.ranges.values()), [getattr(task.rule(), name) for name in task.ranges]
    best = differential_evolution(cost, ranges, x0=start, popsize=5, maxiter=20, polish=False, rng=0)
    return {name: float(f"{value:.4g}") for name, value in zip(task.ranges, best.x, strict=True)}


def measure(task: Task, seeds: range, sb3_seeds: range, folder: Path) -> None:
    """Leaves a JSON file for each result, and keeps those that are there."""
    work: dict[str, Callable[[], dict[str, Any]]] = {"baselines": partial(baselines, task)}
    work |= {f"auto-{seed}": partial(auto, task, seed, folder / str(seed)) for seed in seeds}
    if task.steps and task.make().observation_space.is_np_flattenable:  # it takes no Sequence
        work |= {f"sb3-{seed}": partial(peer, task, seed) for seed in sb3_seeds}
    folder.mkdir(parents=True, exist_ok=True)
    for name, find in work.items():
        kept(folder / f"{name}.json", find)


def peer_cell(task: Task, result: dict[str, Any]) -> str:
    steps = f", {result['env_steps'] // 1000}k" if result["env_steps"] < task.steps else ""
    return f"{number(result['mean'])} ({result['algorithm']}{steps})"


def line(name: str, folder: Path) -> str:
    task, ours, (base,) = TASKS[name], results(folder, "auto"), results(folder, "baselines")
    goal, scores = task.goal(base["rule"], base["chance"]), [result["mean"] for result in ours]
    cells = ["unmeasured", "", "", "" if math.isnan(goal) else number(goal)]
    if scores:
        cells[:3] = f"**{number(min(scores))}**", number(median(ours, "mean")), "; ".join(map(number, scores))
        if min(scores) < goal:
            cells[3] += ": missed"
    cells += [number(base["rule"]) if task.rule else "", number(base["chance"])]
    cells.append("; ".join(peer_cell(task, result) for result in results(folder, "sb3")) or "unmeasured")
    budget = "none" if task.trained_as else f"{task.steps // 1000}k"
    if task.seconds:
        budget = f"{task.seconds} s"
    elif costs := [result["cpu_seconds"] for result in ours if "cpu_seconds" in result]:
        budget += f" ({max(costs):.0f} s)"
    return f"| `{name}` | {budget} | {' | '.join(cells)} |\n"


def rewrite(page: Path, new: str) -> None:
    replace_line(page, HEADER, new, {name: f"| `{name}` | | unmeasured | | | | | | |\n" for name in TASKS})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tune", action="store_true", help="only search for the rules' best settings")
    parser.add_argument("--seeds", type=int, default=3, help="training seeds (default: %(default)s)")
    parser.add_argument("--sb3-seeds", type=int, default=1, help="Stable-Baselines3's (default: %(default)s)")
    arguments = parse_command(parser, TASKS, "docs/scores.md")
    seeds = range(FIRST_SEED, FIRST_SEED + arguments.seeds)
    sb3_seeds = range(FIRST_SEED, FIRST_SEED + arguments.sb3_seeds)
    for name in arguments.rows:
        task, folder = TASKS[name], arguments.runs.absolute() / f"outside_{name}"
        if arguments.tune:
            if task.ranges:
                print(name, tuned(task), flush=True)
            continue
        measure(task, seeds, sb3_seeds, folder)
        print(new := line(name, folder), end="", flush=True)
        with FileLock(arguments.runs / "page.lock"):  # rows may run side by side
            rewrite(arguments.page, new)


if __name__ == "__main__":
    main()
