"""The rows of a run of format 1, which has no metrics.jsonl."""

import csv
import json
from contextlib import suppress
from pathlib import Path

from rltrain.base.spec import Metrics


def rows_of_format_1(run: Path) -> list[Metrics]:
    """If another program has changed its CSV, TensorBoard's copy serves."""
    try:
        with (run / "metrics.csv").open(encoding="utf-8-sig", newline="") as file:
            lines = [line for line in csv.DictReader(file) if None not in line.values()]  # a kill may cut one
        rows = [{name: float(cell) for name, cell in line.items() if cell} for line in lines]
        rows.sort(key=lambda row: row["env_steps"])
    except (OSError, ValueError, TypeError, KeyError, csv.Error):
        rows = _rows_of_events(run)
    rows += _held_up(run, len(rows))
    return [{"epoch": epoch} | row for epoch, row in enumerate(rows, 1)]


def _held_up(run: Path, written: int) -> list[Metrics]:
    """While a spreadsheet locked the CSV, new rows waited in the checkpoints."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        if json.loads((run / "summary.json").read_bytes())["epoch"] <= written:
            return []
    by_epoch: dict[int, Metrics] = {}
    for name in ("previous", "last", "next"):
        if (file := run / f"checkpoints/{name}.pt").exists():
            from rltrain.base import archive  # late, since it loads PyTorch

            with suppress(archive.Damaged):
                by_epoch |= {row["epoch"]: row for row in archive.read(file)["metrics"].get("waiting", [])}
    return [by_epoch[epoch] for epoch in sorted(by_epoch) if epoch > written]


def _rows_of_events(run: Path) -> list[Metrics]:
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(run), size_guidance={"scalars": 0}).Reload()
    by_step: dict[int, Metrics] = {}
    for name in events.Tags()["scalars"]:
        for point in events.Scalars(name):
            by_step.setdefault(point.step, {"env_steps": point.step})[name] = point.value
    return [by_step[step] for step in sorted(by_step)]
