"""Seconds from the command to a policy that holds a target on unseen episodes. Needs a quiet machine."""

import argparse
import csv
import math
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from target_tasks import TASKS, Task

import rltrain

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
PEERS = {"Stable-Baselines3": "stable_baselines3", "SBX": "sbx"}
FIRST_SEED = 1001  # tune on lower ones


@contextmanager
def frozen(pid: int) -> Iterator[None]:
    parent = psutil.Process(pid)
    processes = [parent, *parent.children(recursive=True)]
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.suspend()
    try:
        yield
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.resume()


def steps_taken(folder: Path) -> int:
    metrics = folder / "metrics.csv"
    lines = metrics.read_text("utf-8").splitlines() if metrics.exists() else []
    return max((int(row["env_steps"] or 0) for row in csv.DictReader(lines)), default=0)


def ours(
    task: Task, seed: int, folder: Path, cap: float, most_steps: float = math.inf, checkout: Path = ROOT
) -> tuple[float, float]:
    """Seconds and steps. The run stands still while a new best.pt is scored."""
    keys = task.keys or ("agent=auto", f"env={task.env}")
    if task.is_slow:
        keys = ("agent=auto", f"env='{HERE}/target_tasks.py:Slow'", f"env.kwargs.name={task.env}")
    command = [sys.executable, "-m", "rltrain", *keys, f"seed={seed}", f"hydra.run.dir='{folder}'"]
    best, scored, began = folder / "checkpoints/best.pt", None, time.time()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd=checkout) as process:
        try:
            while process.poll() is None and (seconds := time.time() - began) <= cap:
                if best.exists() and (saved := best.stat().st_mtime_ns) != scored:
                    with frozen(process.pid):
                        policy = rltrain.load_policy(folder)
                        if policy.env_steps <= most_steps and task.is_held_by(policy, policy.reset):
                            return seconds, policy.env_steps
                    scored, began = saved, time.time() - seconds
                elif steps_taken(folder) > most_steps:
                    break
                time.sleep(0.05)
            if process.returncode:
                sys.exit(f"rltrain failed on {task.env}.")
        finally:
            process.terminate()
    return math.inf, math.inf


def theirs(library: str, name: str, seed: int, cap: float) -> float:
    """With the quickest of the task's recipes."""
    best = math.inf
    for number in range(len(TASKS[name].recipes)):
        arguments = map(str, (library, name, number, seed, time.time(), min(cap, best)))
        printed = subprocess.check_output([sys.executable, HERE / "target_peer.py", *arguments])
        best = min(best, float(printed.split()[-1]))
    return best


def ratio(own: list[float], peer: list[float], cap: float) -> tuple[float, str]:
    """Of the medians, and whether that is only a bound. A miss of our own counts as 0."""
    mine, other = statistics.median(own), statistics.median(peer)
    if math.isinf(mine):
        return 0, ""
    return min(other, cap) / mine, "over " if math.isinf(other) else ""


def cell(seconds: list[float]) -> str:
    return "; ".join("missed" if math.isinf(each) else f"{each:.1f}" for each in seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", help=f"any of {', '.join(TASKS)} (default: all)")
    parser.add_argument("--seeds", type=int, default=3, help="training seeds (default: %(default)s)")
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED, help="default: %(default)s")
    parser.add_argument("--cap", type=float, default=600, help="seconds for a run (default: %(default)s)")
    arguments = parser.parse_args()
    if unknown := set(arguments.tasks) - set(TASKS):
        parser.error(f"unknown task {unknown.pop()}")
    seeds, cap = range(arguments.first_seed, arguments.first_seed + arguments.seeds), arguments.cap
    print(f"| task | target | rltrain, s | {' | '.join(PEERS)} | × each |\n{'|---' * 6}|")
    ratios: dict[str, list[tuple[float, str]]] = {peer: [] for peer in PEERS}
    for name in arguments.tasks or TASKS:
        with tempfile.TemporaryDirectory() as root:
            own = [ours(TASKS[name], seed, Path(root, str(seed)), cap)[0] for seed in seeds]
        cells = [cell(own)]
        for peer, library in PEERS.items():
            seconds = [theirs(library, name, seed, cap) for seed in seeds]
            cells.append(cell(seconds))
            ratios[peer].append(ratio(own, seconds, cap))
        shown = ", ".join(f"{bound}{value:.1f}" for *_, (value, bound) in ratios.values())
        print(f"| `{name}` | {TASKS[name].target:,g} | {' | '.join(cells)} | {shown} |", flush=True)
    for peer, found in ratios.items():
        values, bounds = zip(*found, strict=True)
        print(f"Geometric mean against {peer}: {max(bounds)}{math.prod(values) ** (1 / len(values)):.1f}")


if __name__ == "__main__":
    main()
