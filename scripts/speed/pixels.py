"""What a run learns from images within its budget, on unseen episodes. Needs a quiet machine."""

import argparse
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pixel_tasks import STEPS, TASKS, Dot, Task
from target_tasks import FIRST_EPISODE_SEED
from targets import FIRST_SEED

from rltrain.runs.folder import RunFolder
from rltrain.runs.scoring import open_player


def ours(task: Task, seed: int, seconds: float | None, episodes: range) -> tuple[float, int]:
    """The best checkpoint's score, and the steps of the whole run."""
    with tempfile.TemporaryDirectory() as root:
        folder = Path(root, "run")
        keys = [*task.keys, f"seed={seed}", f"hydra.run.dir='{folder}'"]
        if seconds:
            keys.append(f"train.max_seconds={seconds}")
        subprocess.run([sys.executable, "-m", "rltrain", *keys], check=True, stdout=subprocess.DEVNULL)
        with open_player(folder) as player:
            score = statistics.fmean(episode.score for episode in player.play(episodes))
        return score, RunFolder.existing(folder).read_summary()["env_steps"]


def dot_score(act: Callable[[Dot], Any], episodes: range) -> float:
    env, total = Dot(), 0.0
    env.action_space.seed(0)
    for seed in episodes:
        env.reset(seed=seed)
        total += sum(env.step(act(env))[1] for _ in range(STEPS))
    return total / len(episodes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", help=f"any of {', '.join(TASKS)} (default: all)")
    parser.add_argument("--seeds", type=int, default=1, help="training seeds (default: %(default)s)")
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED, help="default: %(default)s")
    parser.add_argument("--minutes", type=float, help="for each run, in place of the task's")
    arguments = parser.parse_args()
    if unknown := set(arguments.tasks) - set(TASKS):
        parser.error(f"unknown task {unknown.pop()}")
    print("| task | seed | trainer | score | steps |\n|---|---|---|---|---|")
    for name in arguments.tasks or TASKS:
        task = TASKS[name]
        episodes = range(FIRST_EPISODE_SEED, FIRST_EPISODE_SEED + task.episodes)
        seconds = 60 * (arguments.minutes or task.minutes or 0)
        if name == "dot":
            print(f"| `dot` | | knowing the state | {dot_score(Dot.best_action, episodes):.4g} | |")
            print(
                f"| `dot` | | chance | {dot_score(lambda env: env.action_space.sample(), episodes):.4g} | |"
            )
        for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds):
            score, steps = ours(task, seed, seconds, episodes)
            print(f"| `{name}` | {seed} | rltrain | {score:.4g} | {steps:,} |", flush=True)
            if task.has_peer:
                from pixel_peer import peer_score

                score, steps = peer_score(name, seed, seconds, episodes)
                print(f"| `{name}` | {seed} | Stable-Baselines3 | {score:.4g} | {steps:,} |", flush=True)


if __name__ == "__main__":
    main()
