"""rltrain and its peers side by side, on the same cores. Needs Linux and a quiet machine."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import updates
import whole_runs
from workloads import WIDE, WORK

TRAINERS = {"rltrain": "rltrain, steps/s", "sb3": "SB3", "sbx": "SBX", "rltools": "RLtools"}
RLTOOLS = Path(__file__).resolve().parents[2] / ".venv" / "rltools"  # its MKL clashes with PyTorch's


def measure(trainer: str, row: str, threads: int) -> tuple[list[float], float]:
    """Steps a second in each steady window, and the rest of the process's time: its start-up."""
    cores = sorted(os.sched_getaffinity(0))[-threads:]
    python, environment = sys.executable, dict(os.environ)
    if trainer == "rltools":
        python, environment["LD_LIBRARY_PATH"] = str(RLTOOLS / "bin" / "python"), str(RLTOOLS / "lib")
    command = [python, str(Path(__file__).with_name("workloads.py")), trainer, row, str(threads)]
    began = time.time()
    done = subprocess.run(
        command,
        capture_output=True,
        text=True,
        env=environment,
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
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
    peers = [name for name in best if name != "rltrain"]
    ratios = ", ".join(f"{best['rltrain'][0] / best[name][0]:.1f}" for name in peers)
    startups = ", ".join(f"{startup:.1f}" for _, startup in best.values())
    return _row(f"{work.title}, batch {work.batch}", work.cores, *rates, ratios, startups)


def wide_options(rounds: int) -> None:
    """What a second core and bfloat16 give a wide network."""
    from rltrain.engine.compiler.llvm import HAS_BFLOAT16

    rows = {name: work for name, work in WIDE.items() if HAS_BFLOAT16 or not work.overrides}
    rows = {"wide": WORK["wide"]} | rows
    runs = [
        {name: measure("rltrain", name, work.cores)[0] for name, work in rows.items()} for _ in range(rounds)
    ]
    rates = {name: statistics.median(rate for run in runs for rate in run[name]) for name in rows}
    _heading(WORK["wide"].title, "cores", "steps/s", "× the first")
    for name, work in rows.items():
        print(
            _row(
                work.overrides or "float32",
                work.cores,
                f"{rates[name]:,.0f}",
                f"{rates[name] / rates['wide']:.2f}",
            )
        )


def _row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def _heading(*cells: str) -> None:
    print(f"\n{_row(*cells)}\n{'|---' * len(cells)}|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    choices = [*WORK, "options", "update", "cnn", "memory", "goals", "start"]
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(choices)} (default: all), or gpu")
    parser.add_argument("--rounds", type=int, default=2, help="turns of each trainer (default: 2)")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - {*choices, "gpu"}:
        parser.error(f"unknown row {unknown.pop()}")
    wanted = arguments.rows or choices
    if rows := [row for row in wanted if row in WORK]:
        _heading("work", "cores", *TRAINERS.values(), "× each", "start-up of each, s")
    for row in rows:
        print(compare(row, arguments.rounds), flush=True)
    if "options" in wanted:
        wide_options(arguments.rounds)
    if "update" in wanted:
        updates.report()
    if "cnn" in wanted:
        subprocess.run([sys.executable, Path(__file__).with_name("convolutions.py")], check=True)
    for row in ("memory", "goals"):
        if row in wanted:
            subprocess.run([sys.executable, Path(__file__).with_name("tasks.py"), row], check=True)
    if "gpu" in wanted:
        updates.report_gpu()
    if "start" in wanted:
        with tempfile.TemporaryDirectory() as folder:
            whole_runs.start(Path(folder))


if __name__ == "__main__":
    main()
