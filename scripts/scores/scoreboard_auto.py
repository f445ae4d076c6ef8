"""Score agent=auto beside Stable-Baselines3's defaults at the same CPU time, and write the two tables."""

import argparse
import copy
import json
import statistics
import time
from collections.abc import Callable, Iterable
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import torch
from filelock import FileLock
from scoreboard import ROOT, kept, parse_command, replace_line, scored, trained
from scoreboard_rows import FIRST_EPISODE_SEED, HELD_OUT, TUNED_ON, Row, Task

from rltrain.base.loading import locate

COLUMNS = "| env | steps | median | worst | each seed | CPU seconds | Stable-Baselines3 |"
HEADERS = {
    f"{COLUMNS} goal | RL Zoo |\n|---|---|---|---|---|---|---|---|---|\n": TUNED_ON,
    f"{COLUMNS} for comparison |\n|---|---|---|---|---|---|---|---|\n": HELD_OUT,
}
FIRST_SEED = 1001  # the configuration was chosen on lower ones
CHECKPOINTS, PICKING_SEEDS = 5, range(10_000, 10_010)  # for Stable-Baselines3's best


def make(task: Task) -> gym.Env:
    return locate(task.env)() if ":" in task.env else gym.make(task.env)


def mean_return(act: Callable[[Any], Any], env: gym.Env, seeds: Iterable[int]) -> float:
    returns = []
    for seed in seeds:
        (obs, _), total, done = env.reset(seed=seed), 0.0, False
        while not done:
            obs, reward, *ends, _ = env.step(act(obs))
            total, done = total + float(reward), any(ends)
        returns.append(total)
    return statistics.fmean(returns)


def arguments_for(env: str, steps: int) -> list[str]:
    return ["agent=auto", f"env='{env}'", f"train.total_steps={steps}", "device.threads=1"]


def auto(task: Task, steps: int, seed: int, folder: Path) -> dict[str, Any]:
    arguments = arguments_for(task.env, steps)
    row = Row(" ".join(arguments), episodes=task.episodes)
    began = time.process_time()
    trained([*arguments, f"seed={seed}"], folder)
    return {"cpu_seconds": time.process_time() - began, "env_steps": steps} | scored(row, seed, folder)


def sb3(task: Task, seed: int, cpu_seconds: float) -> dict[str, Any]:
    """It too is scored on its best checkpoint, and picking that takes none of its time."""
    from stable_baselines3 import DQN, SAC

    torch.set_num_threads(1)
    env, judge = gym.wrappers.FlattenObservation(make(task)), gym.wrappers.FlattenObservation(make(task))
    model: Any
    if isinstance(env.action_space, gym.spaces.Discrete):
        # The default exploration for a run of task.steps, in one that may go on for longer.
        model = DQN("MlpPolicy", env, seed=seed, exploration_fraction=0.001)
    else:
        model = SAC("MlpPolicy", env, seed=seed)

    def score(policy: Any, seeds: Iterable[int]) -> float:
        # [()] makes a number of a choice, which comes as an array.
        return mean_return(lambda obs: policy.predict(obs, deterministic=True)[0][()], judge, seeds)

    checkpoints: list[dict[str, Any]] = []
    began = time.process_time()

    def goes_on(*_: Any) -> bool:
        if time.process_time() - began > cpu_seconds * (len(checkpoints) + 1) / CHECKPOINTS:
            checkpoints.append(copy.deepcopy(model.policy.state_dict()))
        return len(checkpoints) < CHECKPOINTS

    def picking_score(weights: dict[str, Any]) -> float:
        model.policy.load_state_dict(weights)
        return score(model.policy, PICKING_SEEDS)

    model.learn(100 * task.steps, callback=goes_on)
    model.policy.load_state_dict(max(checkpoints, key=picking_score))
    return {"mean": score(model.policy, _unseen(task)), "env_steps": model.num_timesteps}


def _unseen(task: Task) -> range:
    return range(FIRST_EPISODE_SEED, FIRST_EPISODE_SEED + task.episodes)


def results(folder: Path, name: str) -> list[dict[str, Any]]:
    return [json.loads(file.read_text()) for file in sorted(folder.glob(f"{name}*.json"))]


def median(results: list[dict[str, Any]], key: str) -> float:
    return statistics.median(result[key] for result in results)


def measure(task: Task, steps: int, seeds: range, sb3_seeds: int, folder: Path) -> None:
    """Leaves a JSON file for each result, and keeps those that are there."""
    for seed in seeds:
        kept(folder / f"auto-{seed}.json", partial(auto, task, steps, seed, folder / str(seed)))
    for seed in seeds[:sb3_seeds]:
        cpu_seconds = median(results(folder, "auto"), "cpu_seconds")
        kept(folder / f"sb3-{seed}.json", partial(sb3, task, seed, cpu_seconds))
    if ":" in task.env:
        rule = locate(f"{task.env.partition(':')[0]}:rule")
        (folder / "rule.json").write_text(json.dumps({"mean": mean_return(rule, make(task), _unseen(task))}))


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def line(task: Task, folder: Path) -> str:
    ours, theirs, rule = (results(folder, name) for name in ("auto", "sb3", "rule"))
    steps = f"{task.steps // 1000}k"
    if ours and median(ours, "env_steps") < task.steps:
        steps = f"{median(ours, 'env_steps') / 1000:.0f}k of {steps}"
    cells = ["unmeasured", "", "", "", "unmeasured"]
    if ours:
        cells[:4] = [
            f"**{number(median(ours, 'mean'))}**",
            number(min(result["mean"] for result in ours)),
            "; ".join(number(result["mean"]) for result in ours),
            f"{median(ours, 'cpu_seconds'):.0f}",
        ]
    if theirs:
        scores = "; ".join(number(result["mean"]) for result in theirs)
        cells[4] = f"{scores} after {median(theirs, 'env_steps') / 1000:,.0f}k steps"
    if task.goal is not None:
        cells.append(number(task.goal) + (": missed" if ours and median(ours, "mean") < task.goal else ""))
    cells.append(task.published.format(number(rule[0]["mean"]) if rule else "unmeasured"))
    return f"| `{task.env}` | {steps} | {' | '.join(cells)} |\n"


def rewrite(page: Path, name: str, new: str) -> None:
    header, tasks = next((header, tasks) for header, tasks in HEADERS.items() if name in tasks)
    replace_line(page, header, new, {task.env: line(task, page / "none") for task in tasks.values()})


def main() -> None:
    tasks = TUNED_ON | HELD_OUT
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3, help="training seeds (default: %(default)s)")
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED, help="default: %(default)s")
    parser.add_argument("--steps", type=int, help="in place of each task's own")
    parser.add_argument("--sb3-seeds", type=int, default=1, help="Stable-Baselines3's (default: %(default)s)")
    arguments = parse_command(parser, tasks, "docs/scores.md")
    runs, page = arguments.runs.absolute(), arguments.page.absolute()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    for name in arguments.rows:
        task, folder = tasks[name], runs / f"auto_{name}"
        with chdir(ROOT):
            measure(task, arguments.steps or task.steps, seeds, arguments.sb3_seeds, folder)
        print(new := line(task, folder), end="", flush=True)
        with FileLock(runs / "page.lock"):  # rows may run side by side
            rewrite(page, name, new)


if __name__ == "__main__":
    main()
