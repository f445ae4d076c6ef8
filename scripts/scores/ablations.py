"""Train agent=auto with one thing changed, and compare with the scoreboard's runs on the same seeds."""

import argparse
import csv
import statistics
import sys
from contextlib import chdir
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from outside_tasks import TASKS
from scoreboard import ROOT, trained
from scoreboard_auto import arguments_for, number
from scoreboard_rows import TUNED_ON

EVALUATIONS = 3  # the last ones, whose mean is a run's score
QUICK = "eval.confirm_episodes=0 eval.test_episodes=0"


class Change(NamedTuple):
    overrides: str
    task: str
    steps: int


class OtherUnits(gym.wrappers.TransformObservation[Any, Any, Any]):
    """Gives features units from 1e-4 to 1e4, and offsets of 100 units."""

    def __init__(self, env: gym.Env) -> None:
        shape = env.observation_space.shape or ()
        unit = np.logspace(-4, 4, shape[0])
        space = gym.spaces.Box(-np.inf, np.inf, shape, np.float64)
        super().__init__(env, lambda obs: unit * (obs + 100.0), space)


UNITS = "env.wrappers=[./scripts/scores/ablations.py:OtherUnits]"
CHANGES = {
    "bursts": Change("noise.after=1000000", "MountainCarContinuous", 25_000),
    "random_steps": Change("train.random_steps=0", "HalfCheetah", 25_000),
    "fast_horizon": Change("agent.fast_horizon=1000", "HalfCheetah", 25_000),
    "n_step": Change("agent.n_step=1", "LunarLander", 75_000),
    "horizon": Change("agent.longest_horizon=200", "Swimmer", 120_000),
    "layer_norm": Change("agent.layer_norm=false", "HalfCheetah", 25_000),
    "critics": Change("agent.critics=1", "Hopper", 60_000),
    "pessimism": Change("agent.pessimism=0", "Hopper", 60_000),
    "weight_decay": Change("agent.weight_decay=0", "HalfCheetah", 50_000),
    "recency": Change("buffer.recency=0", "Swimmer", 120_000),
    "average": Change("eval.average_steps=null", "Hopper", 60_000),
    "ends_returns": Change("noise.ends_returns=false", "FrozenLake", 30_000),
    "critic_clock": Change("agent.critic_clock=false", "cstr", 20_000),
    "tail": Change("agent.tail_hidden=null", "uncertain_cstr", 20_000),
    "horizon_doubling": Change("agent.horizon_doubling=null", "motor", 30_000),
    "most_temperature": Change("agent.most_temperature=null", "motor", 30_000),
    "centre_on_best": Change("agent.centre_on_best=false", "shelves", 30_000),
    "choice_smoothing": Change("agent.choice_smoothing=0", "shelves", 30_000),
    "parts_decay": Change("agent.weight_decay=0.03", "shelves", 30_000),
    "robust_features": Change("agent.robust_features=false", "Ant", 100_000),
    "large_rewards": Change("env.reward_scale=1e6", "Acrobot", 40_000),
    "small_rewards": Change("env.reward_scale=1e-6", "Pendulum", 20_000),
    "discrete_units": Change(UNITS, "Acrobot", 40_000),
    "continuous_units": Change(UNITS, "HalfCheetah", 25_000),
}


def score(run: Path, steps: int) -> float:
    with (run / "metrics.csv").open(encoding="utf-8", newline="") as file:
        returns = [
            float(row["eval/return"]) for row in csv.DictReader(file) if int(row["env_steps"]) <= steps
        ]
    return statistics.fmean(returns[-EVALUATIONS:])


def line(name: str, seeds: int, runs: Path) -> str:
    """A run's first steps do not depend on its length, so the scoreboard's serve as they are."""
    change, changed = CHANGES[name], []
    board, task = ("outside", TASKS[change.task]) if change.task in TASKS else ("auto", TUNED_ON[change.task])
    wholes = sorted(summary.parent for summary in runs.glob(f"{board}_{change.task}/*/summary.json"))
    if not wholes:
        sys.exit(f"Run scripts/scores/scoreboard_{board}.py {change.task} first.")
    usual = [number(score(whole, change.steps)) for whole in wholes]
    arguments = [*arguments_for(task.env, change.steps), *QUICK.split(), *change.overrides.split()]
    for whole in wholes[:seeds]:
        trained([*arguments, f"seed={whole.name}"], short := runs / f"ablation_{name}/{whole.name}")
        changed.append(number(score(short, change.steps)))
    cells = (
        f"`{change.overrides}`",
        change.task,
        f"{change.steps // 1000}k",
        "; ".join(usual),
        "; ".join(changed),
    )
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("changes", nargs="*", help=f"any of {', '.join(CHANGES)} (default: all)")
    parser.add_argument("--seeds", type=int, default=3, help="training seeds (default: %(default)s)")
    parser.add_argument("--runs", type=Path, default=ROOT / "runs/scoreboard", help="where runs are kept")
    arguments = parser.parse_args()
    if unknown := set(arguments.changes) - set(CHANGES):
        parser.error(f"unknown change {unknown.pop()}")
    runs = arguments.runs.absolute()
    with chdir(ROOT):
        lines = [line(name, arguments.seeds, runs) for name in arguments.changes or CHANGES]
    print(*lines, sep="\n")


if __name__ == "__main__":
    main()
