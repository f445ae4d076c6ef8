"""A run's rows of metrics. rltrain reads them from metrics.jsonl; metrics.csv is a copy for people."""

import csv
import io
import json
import math
from contextlib import suppress
from typing import Any

from rltrain.base.spec import Metrics
from rltrain.migrations.metrics import rows_of_format_1
from rltrain.runs.folder import RunFolder

COUNTS = ("epoch", "env_steps", "updates", "episodes")  # whole numbers


def read_rows(folder: RunFolder) -> list[Metrics]:
    if not folder.rows_file.exists():
        return [_typed(row) for row in rows_of_format_1(folder.path)]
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


def _typed(cells: dict[str, Any]) -> Metrics:
    return {name: int(cell) if name in COUNTS else float(cell) for name, cell in cells.items()}
