"""The files of metrics, and summary.json."""

import csv
from contextlib import suppress

from rltrain.base import files
from rltrain.base.notices import notify
from rltrain.base.spec import Metrics
from rltrain.base.state import State
from rltrain.runs.console import Summary
from rltrain.runs.metrics import columns_of, csv_text, json_line, read_rows
from rltrain.runs.observers.base import Observer
from rltrain.runs.run import Run


class MetricsFiles(Observer):
    """A spreadsheet may lock metrics.csv, or save it in its own way. metrics.jsonl has the rows meanwhile."""

    key = "metrics"

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.rows: list[Metrics] = []
        self.csv_file, self.columns = run.folder.metrics_file, list[str]()
        self.stamp: tuple[int, int] | None = None  # the CSV's size and time after our last write
        self.is_behind = False  # whether the CSV lacks rows

    def state_dict(self) -> State:
        files.sync(self.run.folder.rows_file)
        loop = self.run.loop
        return {"rows": loop.progress.epochs - 1 if loop.row else loop.progress.epochs}

    def rewind(self, state: State) -> None:
        found = read_rows(self.run.folder)
        if self.csv_file.exists() and self._csv_is_made_of(found):
            self.stamp = self._stamp()
        self.rows = [row for row in found if row["epoch"] <= state.get("rows", 0)]
        files.write_text(self.run.folder.rows_file, "".join(map(json_line, self.rows)))
        self._write_csv()

    def on_epoch(self, row: Metrics) -> None:
        self.rows.append(row)
        with self.run.folder.rows_file.open("a", encoding="utf-8", newline="") as file:
            file.write(json_line(row))
        self._write_csv(row)

    def close(self, summary: Summary | None) -> None:
        if self.is_behind:
            self._write_csv()
        if self.is_behind and summary and summary["status"] == "finished":
            files.write_text(self.csv_file.with_stem("metrics-complete"), csv_text(self.rows))
            notify("metrics.csv still cannot be written. All rows are in metrics-complete.csv.")

    def _write_csv(self, new: Metrics | None = None) -> None:
        is_ours = self.stamp is not None and self.stamp == self._stamp()
        try:
            if new and is_ours and not self.is_behind and new.keys() <= set(self.columns):
                with self.csv_file.open("a", encoding="utf-8", newline="") as file:
                    csv.DictWriter(file, self.columns).writerow(new)
            else:
                if not is_ours and self.csv_file.exists() and not self._csv_is_made_of(self.rows):
                    copy = files.keep_copy(self.csv_file, "edited")
                    notify(f"Another program saved metrics.csv. Its version is kept as {copy.name}.")
                files.write_text(self.csv_file, csv_text(self.rows))
                self.columns = columns_of(self.rows)
        except PermissionError:
            self.is_behind = True
            notify("metrics.csv is locked or read-only. It gets the new rows once it can be written.")
        else:
            self.stamp, self.is_behind = self._stamp(), False

    def _csv_is_made_of(self, rows: list[Metrics]) -> bool:
        """Whether it is what we write for the first of these rows. A kill may have cut its last line."""
        with suppress(PermissionError):
            content = self.csv_file.read_bytes()
            return csv_text(rows[: content.rstrip().count(b"\n")]).encode().startswith(content)
        return False

    def _stamp(self) -> tuple[int, int] | None:
        if not self.csv_file.exists():
            return None
        status = self.csv_file.stat()
        return status.st_size, status.st_mtime_ns


class SummaryFile(Observer):
    def on_start(self) -> None:
        self._update()

    def on_epoch(self, row: Metrics) -> None:
        self._update()

    def on_save(self, state: State) -> None:
        self._update()

    def close(self, summary: Summary | None) -> None:
        if summary:
            self.run.folder.write_summary(summary)

    def _update(self) -> None:
        self.run.folder.write_summary(self.run.summary())
