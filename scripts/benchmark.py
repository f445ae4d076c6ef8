"""rltrain, Stable-Baselines3 and SBX side by side, on the same cores. Needs Linux and a quiet machine."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmark_work import WORK

TRAINERS = ("rltrain", "sb3", "sbx")


def measure(trainer: str, row: str, threads: int) -> tuple[list[float], float]:
    """Steps a second in each steady window, and the rest of the process's time: its start-up."""
    cores = sorted(os.sched_getaffinity(0))[-threads:]
    command = [sys.executable, str(Path(__file__).with_name("benchmark_work.py")), trainer, row, str(threads)]
    began = time.time()
    done = subprocess.run(
        command, capture_output=True, text=True, preexec_fn=lambda: os.sched_setaffinity(0, cores)
    )
    if done.returncode:
        sys.exit(f"{trainer} failed on {row}:\n{done.stderr}")
    result = json.loads(done.stdout.splitlines()[-1])
    return result["rates"], result["ended"] - began - result["steps"] / statistics.median(result["rates"])


def compare(row: str, rounds: int) -> str:
    """The trainers take turns. Each is given its better number of threads."""
    work = WORK[row]
    settings = [(name, threads) for name in work.cycles for threads in range(1, work.cores + 1)]
    runs = [{setting: measure(setting[0], row, setting[1]) for setting in settings} for _ in range(rounds)]
    best: dict[str, tuple[float, float]] = {}
    for setting in settings:
        rate = statistics.median(rate for run in runs for rate in run[setting][0])
        best[setting[0]] = max(best.get(setting[0], (0, 0)), (rate, min(run[setting][1] for run in runs)))
    rates = [f"{best[name][0]:,.0f}" if name in best else "-" for name in TRAINERS]
    ratios = [f"{best['rltrain'][0] / best[name][0]:.1f}" if name in best else "-" for name in TRAINERS[1:]]
    startups = ", ".join(f"{startup:.1f}" for _, startup in best.values())
    return (
        "| "
        + " | ".join([f"{work.title}, batch {work.batch}", str(work.cores), *rates, *ratios, startups])
        + " |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    choices = [*WORK, "update"]
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(choices)} (default: all)")
    parser.add_argument("--rounds", type=int, default=2, help="turns of each trainer (default: 2)")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(choices):
        parser.error(f"unknown row {unknown.pop()}")
    rows = [row for row in arguments.rows or WORK if row in WORK]
    if rows:
        print(
            "| work | cores | rltrain, steps/s | SB3 | SBX | × SB3 | × SBX | start-up of each, s |\n"
            + "|---" * 8
            + "|"
        )
    for row in rows:
        print(compare(row, arguments.rounds), flush=True)
    if "update" in (arguments.rows or choices):
        import benchmark_update

        benchmark_update.report()


if __name__ == "__main__":
    main()
