"""The rows of a run of format 1, which has no metrics.jsonl."""

import csv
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
    return [{"epoch": epoch} | row for epoch, row in enumerate(rows, 1)]


def _rows_of_events(run: Path) -> list[Metrics]:
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(run), size_guidance={"scalars": 0}).Reload()
    by_step: dict[int, Metrics] = {}
    for name in events.Tags()["scalars"]:
        for point in events.Scalars(name):
            by_step.setdefault(point.step, {"env_steps": point.step})[name] = point.value
    return [by_step[step] for step in sorted(by_step)]
