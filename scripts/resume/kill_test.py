"""Kill a short walker run with SIGKILL again and again, resume it, and compare it with an unbroken run.

    python scripts/resume/kill_test.py [--kills 50] [--seed 0] [key=value ...]

Each attempt is forked from this process, which has the imports and kernels loaded. Needs Linux.
"""

import argparse
import csv
import os
import random
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
from tensorboard.compat.proto.event_pb2 import Event

import rltrain
from rltrain.base import archive
from rltrain.runs import checkpoints
from rltrain.runs.folder import EVENTS, RunFolder
from rltrain.runs.recorder import Recorder

RUN = (
    "agent=ddpg env=walker preset=none train.cycles=4 train.overlap=true train.warmup_steps=500 "
    "train.random_steps=500 buffer.capacity=2000 env.max_episode_steps=170 eval.episodes=1 "
    "eval.confirm_episodes=1 eval.max_steps=60 eval.average_steps=300 checkpoint.every_seconds=0"
)
MOST_MARKS = 12  # an attempt averages under an epoch, so that every kill finds the run unfinished


def outcome(run: Path) -> dict[str, Any]:
    """All that an exact resume must reproduce, by name: everything but the clock's values."""
    store = checkpoints.Checkpoints(run)
    last, best = checkpoints.read(store.last), store.policy("best")
    with (run / "metrics.csv").open(encoding="utf-8", newline="") as file:
        rows = [{k: v for k, v in row.items() if not _is_clock(k)} for row in csv.DictReader(file)]
    summary = RunFolder(run).read_summary()
    summary["findings"] = {k: v for k, v in summary.get("findings", {}).items() if not _is_clock(k)}
    tree = {
        "last": {key: last[key] for key in ("policy", "weights", "loop")},
        "best": {key: best[key] for key in ("policy", "weights", "env_steps")},
        "replay": {name: _rows(store, name, spans, last) for name, spans in last["segments"].items()},
        "metrics": rows,
        "curves": _curves(run),
        "summary": {k: v for k, v in summary.items() if not _is_clock(k)},
    }
    return dict(_leaves(tree, ""))


def differences(first: Path, second: Path) -> list[str]:
    a, b = outcome(first), outcome(second)
    return sorted(name for name in a.keys() | b.keys() if a.get(name) != b.get(name))


def _is_clock(name: str) -> bool:
    return name.endswith("seconds") or name.startswith(("speed/", "time_in_"))


def _rows(store: checkpoints.Checkpoints, ring: str, spans: list[Any], last: Any) -> dict[str, Any]:
    """The newest rows, however they were cut into files."""
    pieces = [archive.read(store.replay / f"{ring}-{start}-{stop}.pt") for start, stop in spans]
    capacity = last["config"]["buffer"]["capacity"]
    columns = pieces[0] if pieces else ()
    return {name: np.concatenate([piece[name] for piece in pieces])[-capacity:] for name in columns}


def _curves(run: Path) -> dict[str, list[tuple[int, float]]]:
    """Every scalar in the event files, so that a stale or repeated point shows."""
    curves: dict[str, list[tuple[int, float]]] = {}
    for file in run.glob(EVENTS):
        for event in map(Event.FromString, RawEventFileLoader(str(file)).Load()):
            for value in event.summary.value:
                if value.HasField("simple_value") and not _is_clock(value.tag):
                    curves.setdefault(value.tag, []).append((event.step, value.simple_value))
    return {tag: sorted(points) for tag, points in curves.items()}


def _leaves(tree: Any, name: str) -> Iterator[tuple[str, Any]]:
    if isinstance(tree, dict | list):
        for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from _leaves(value, f"{name}/{key}")
    elif isinstance(tree, tuple):
        yield from _leaves(list(tree), name)
    elif isinstance(tree, torch.Tensor | np.ndarray):
        yield name, np.asarray(tree).tobytes()
    else:
        yield name, repr(tree)


def finish(run: Path, overrides: list[str]) -> None:
    with Path(os.devnull).open("w") as nowhere, redirect_stdout(nowhere):
        if RunFolder(run).holds_run:
            rltrain.resume(run)
        else:
            rltrain.train([*overrides, f"hydra.run.dir={run}"])


def attempt(run: Path, overrides: list[str], marks: int, delay: float) -> str:
    """Kill an attempt `delay` seconds after so many starts and ends of saves. Returns what it was doing."""
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        _announce_saves(writer)
        try:
            finish(run, overrides)
        except BaseException:
            traceback.print_exc()
        os._exit(1)
    os.close(writer)
    with os.fdopen(reader, "rb", buffering=0) as pipe:
        heard = b""
        while len(heard) < marks and (mark := pipe.read(1)):
            heard += mark
        time.sleep(delay)
        os.kill(child, signal.SIGKILL)
        if os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) != -signal.SIGKILL:
            sys.exit("An attempt ended before it was killed.")
        heard += pipe.readall()
    return "starting" if not heard else "saving" if heard.endswith(b"(") else "training or evaluating"


def _announce_saves(pipe: int) -> None:
    save = Recorder.save

    def announced(self: Recorder) -> None:
        os.write(pipe, b"(")
        save(self)
        os.write(pipe, b")")

    Recorder.save = announced  # type: ignore[method-assign]


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0, help="for the moments")
    arguments = parser.parse_args(argv)
    rng, epochs = random.Random(arguments.seed), arguments.kills + 8
    overrides = [*RUN.split(), f"train.epochs={epochs}", *arguments.overrides]

    with tempfile.TemporaryDirectory() as folder:
        unbroken, killed = Path(folder, "unbroken"), Path(folder, "killed")
        finish(unbroken, overrides)
        summary = RunFolder(unbroken).read_summary()
        between = (summary["train_seconds"] + summary["eval_seconds"]) / (4 * epochs)
        saving = summary["save_seconds"] / (4 * epochs)
        moments: Counter[str] = Counter()
        for _ in range(arguments.kills):
            marks = rng.randint(0, MOST_MARKS)
            longest = saving if marks % 2 else between if marks else 0.2
            moments[attempt(killed, overrides, marks, rng.uniform(0, longest))] += 1
        reached = RunFolder(killed).read_summary().get("env_steps", 0)
        finish(killed, overrides)
        wrong, compared = differences(unbroken, killed), len(outcome(unbroken))

    print(f"{arguments.kills} kills up to step {reached:,} of {summary['env_steps']:,}: {dict(moments)}")
    print(f"{len(wrong)} of {compared:,} values and arrays differ from the unbroken run's.", *wrong[:20])
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
