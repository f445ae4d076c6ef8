"""Seconds until auto, with no key, holds the goals of the 16 standard tasks. Needs a quiet machine."""

import argparse
import math
import statistics
import sys
import tempfile
from pathlib import Path

from target_tasks import Task
from targets import FIRST_SEED, ROOT, cell, ours

sys.path.append(str(ROOT / "scripts/scores"))
from scoreboard_rows import TUNED_ON


def runs(name: str, seeds: range, checkout: Path) -> list[tuple[float, float]]:
    """Each one's seconds and steps, which are infinite if the goal is missed within the task's steps."""
    row = TUNED_ON[name]
    assert row.goal is not None
    task = Task(row.env, row.goal, [], episodes=row.episodes)
    with tempfile.TemporaryDirectory() as root:
        return [ours(task, seed, Path(root, str(seed)), math.inf, row.steps, checkout) for seed in seeds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", help=f"any of {', '.join(TUNED_ON)} (default: all)")
    parser.add_argument("--seeds", type=int, default=3, help="training seeds (default: %(default)s)")
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED, help="default: %(default)s")
    parser.add_argument("--checkout", type=Path, default=ROOT, help="another version of rltrain, to compare")
    arguments = parser.parse_args()
    if unknown := set(arguments.tasks) - set(TUNED_ON):
        parser.error(f"unknown task {unknown.pop()}")
    print("| env | goal | seconds | steps, thousands |\n|---|---|---|---|")
    medians = []
    for name in arguments.tasks or TUNED_ON:
        row, first = TUNED_ON[name], arguments.first_seed
        seconds, steps = zip(
            *runs(name, range(first, first + arguments.seeds), arguments.checkout), strict=True
        )
        thousands = "; ".join("missed" if math.isinf(each) else f"{each / 1000:.0f}" for each in steps)
        print(f"| `{row.env}` | {row.goal:,g} | {cell(list(seconds))} | {thousands} |", flush=True)
        medians.append(statistics.median(seconds))
    print(f"Geometric mean of the medians: {math.prod(medians) ** (1 / len(medians)):.1f} s")


if __name__ == "__main__":
    main()
