"""Seconds from `rltrain agent=dqn env=pong` to +18 over ten unseen games. Needs a quiet machine."""

import argparse
import math
import tempfile
from pathlib import Path

from target_tasks import Task
from targets import FIRST_SEED, ours

import rltrain.envs  # noqa: F401 (registers our envs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("keys", nargs="*", metavar="KEY=VALUE", help="added to the command")
    parser.add_argument("--seeds", type=int, default=3, help="training seeds (default: %(default)s)")
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED, help="default: %(default)s")
    arguments = parser.parse_args()
    task = Task("rltrain/Atari-v0", 18, [], episodes=10, keys=("agent=dqn", "env=pong", *arguments.keys))
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds):
        with tempfile.TemporaryDirectory() as root:
            seconds, steps = ours(task, seed, Path(root, "run"), math.inf)
        result = "missed" if math.isinf(seconds) else f"{seconds / 60:.1f} minutes, {steps:,} steps"
        print(f"Seed {seed}: {result}", flush=True)


if __name__ == "__main__":
    main()
