"""A run's rows of metrics. rltrain reads them from metrics.jsonl; metrics.csv is a copy for people."""

import csv
import io
import json
import math
from contextlib import suppress

from rltrain.base.spec import Metrics
from rltrain.runs.folder import RunFolder

COUNTS = ("epoch", "env_steps", "updates", "episodes")  # whole numbers


def read_rows(folder: RunFolder) -> list[Metrics]:
    if not folder.rows_file.exists():
        return _rows_of_format_1(folder)
    rows = []
    for line in folder.rows_file.read_bytes().splitlines():
        with suppress(ValueError):  # a line that is being written, or that a crash cut short
            rows.append(_typed(json.loads(line)))
    return rows


def json_line(row: Metrics) -> str:
    """JSON has no NaN or infinity, so those become text."""
    cells = {name: value if math.isfinite(value) else str(value) for name, value in row.items()}
    return json.dumps(cells) + "\n"


def csv_text(rows: list[Metrics]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, columns_of(rows))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def columns_of(rows: list[Metrics]) -> list[str]:
    return list(dict.fromkeys(["epoch", "env_steps", *(name for row in rows for name in row)]))


def _typed(cells: dict[str, str]) -> Metrics:
    return {name: int(cell) if name in COUNTS else float(cell) for name, cell in cells.items()}


def _rows_of_format_1(folder: RunFolder) -> list[Metrics]:
    """Such a run has no metrics.jsonl. If another program has changed its CSV, TensorBoard's copy serves."""
    try:
        with folder.metrics_file.open(encoding="utf-8-sig", newline="") as file:
            lines = [line for line in csv.DictReader(file) if None not in line.values()]  # a kill may cut one
        rows = [_typed({name: cell for name, cell in line.items() if cell}) for line in lines]
        rows.sort(key=lambda row: row["env_steps"])
    except (OSError, ValueError, TypeError, KeyError, csv.Error):
        rows = _rows_of_events(folder)
    return [{"epoch": epoch} | row for epoch, row in enumerate(rows, 1)]


def _rows_of_events(folder: RunFolder) -> list[Metrics]:
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(folder.path), size_guidance={"scalars": 0}).Reload()
    by_step: dict[int, Metrics] = {}
    for name in events.Tags()["scalars"]:
        for point in events.Scalars(name):
            by_step.setdefault(point.step, {"env_steps": point.step})[name] = point.value
    return [by_step[step] for step in sorted(by_step)]
