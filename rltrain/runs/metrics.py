"""metrics.csv as rltrain wrote it, or as a spreadsheet has saved it again."""

import codecs
import csv
import io
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

COUNTS = ("epoch", "env_steps", "updates", "episodes")  # whole numbers, in which any mark groups thousands
GROUPED = r"-?[1-9]\d{0,2}([%s' \xa0\u202f]\d{3})+"
DECIMAL_COMMA = re.compile(r"-?[\d.]+,(\d{1,2}|\d{4,})([eE][-+]?\d+)?|-?0,\d+")

Row = dict[str, Any]


@dataclass
class Table:
    columns: list[str]
    rows: list[Row]  # without empty cells; numbers are text that `float` reads

    @classmethod
    def read(cls, path: Path) -> "Table":
        data = path.read_bytes() if path.exists() else b""
        wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = data.decode("utf-16" if wide else "utf-8-sig", "replace").replace("\0", "")
        text = re.sub(r"\Asep=.\s+", "", text)
        delimiter = max(",;\t", key=text.partition("\n")[0].count)
        reader = csv.DictReader(io.StringIO(text, newline=""), delimiter=delimiter)
        try:
            rows = [{name: cell for name, cell in row.items() if name and cell} for row in reader]
        except csv.Error:
            return cls(["?"], [])
        cells = (cell for row in rows for name, cell in row.items() if "," in cell and _is_metric(name))
        comma = any(delimiter == ";" or DECIMAL_COMMA.fullmatch(cell) for cell in cells)
        rows = [{name: _plain(name, cell, comma) for name, cell in row.items()} for row in rows]
        columns = list(reader.fieldnames or ())
        if "env_steps" in columns and "epoch" not in columns:
            columns, rows = ["epoch", *columns], [{"epoch": str(n)} | row for n, row in enumerate(rows, 1)]
        return cls(columns, rows)

    def up_to(self, epoch: float) -> list[Row]:
        """The rows of these epochs, in their order."""
        rows = [row for row in self.rows if number(row.get("epoch")) <= epoch]
        return sorted(rows, key=lambda row: number(row["epoch"]))

    def fault(self) -> str:
        """A sentence on the first thing that cannot be read, if there is any."""
        if self.columns and "env_steps" not in self.columns:
            return "metrics.csv has no column named env_steps."
        for row in self.up_to(math.inf):
            for name, cell in row.items():
                if _is_metric(name) and math.isnan(number(cell)) and cell != "nan":
                    return f"metrics.csv has {cell!r} for {name} in epoch {row['epoch']}: that is no number."
        return ""

    def text(self) -> str:
        text = io.StringIO()
        writer = csv.DictWriter(text, self.columns)
        writer.writeheader()
        writer.writerows(self.rows)
        return text.getvalue()


def number(cell: str | None) -> float:
    try:
        return float(cell or "nan")
    except ValueError:
        return math.nan


def _is_metric(name: str) -> bool:
    return "/" in name or name == "seconds"


def _plain(name: str, cell: str, comma: bool) -> str:
    """A number without grouping and with a decimal point. Other text stays as it is."""
    if name in COUNTS and re.fullmatch(GROUPED % ".,", cell):
        return re.sub(r"\D", "", cell)
    if not comma and not math.isnan(number(cell)):
        return cell
    if cell.count(".") > 1 and "," not in cell:
        return cell  # most likely a decimal point that was taken for grouping, and its place is lost
    whole, mark, fraction = cell.partition("," if comma else ".")
    if re.fullmatch(GROUPED % ("." if comma else ","), whole):
        whole = re.sub(r"[^-\d]", "", whole)
    plain = f"{whole}.{fraction}" if mark else whole
    return cell if math.isnan(number(plain)) else plain
