"""metrics.csv and summary.json."""

import csv
from contextlib import suppress

from rltrain.base import files
from rltrain.base.notices import notify
from rltrain.base.spec import Metrics
from rltrain.base.state import State
from rltrain.runs.console import Summary
from rltrain.runs.metrics import Table
from rltrain.runs.observers.base import Observer
from rltrain.runs.run import Run


class MetricsFile(Observer):
    """On Windows a spreadsheet locks the file that it shows. New rows wait meanwhile, in checkpoints too."""

    key = "metrics"

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.path, self.epochs = run.folder.metrics_file, 0  # those in the file
        self.waiting: list[Metrics] = []
        self.stamp = (0, 0)  # the file's size and time after our last write

    def state_dict(self) -> State:
        with suppress(PermissionError):
            files.sync(self.path)
        return {"rows": self.epochs} | ({"waiting": self.waiting} if self.waiting else {})

    def rewind(self, state: State) -> None:
        self.epochs, table = state.get("rows", 0), Table.read(self.path)
        kept = table.up_to(self.epochs)
        as_written = Table(table.columns, kept).text().encode()
        if table.columns and not self.path.read_bytes().startswith(as_written):
            copy = files.keep_copy(self.path, "edited")
            notify(f"Another program saved metrics.csv. Its version is kept as {copy.name}.")
            if fault := table.fault():
                notify(fault)
        self._rewrite([*kept, *state.get("waiting", [])])
        self.epochs += len(state.get("waiting", []))

    def on_epoch(self, row: Metrics) -> None:
        self.waiting.append(row)
        try:
            self._write_waiting()
        except PermissionError:
            notify("metrics.csv is locked or read-only. New rows wait until it can be written.")

    def close(self, summary: Summary | None) -> None:
        if self.waiting:
            self._write_waiting()

    def _write_waiting(self) -> None:
        fits = all(row.keys() <= set(self.columns) for row in self.waiting)
        if fits and self.path.exists() and self._stamp() == self.stamp:
            with self.path.open("a", encoding="utf-8", newline="") as file:
                csv.DictWriter(file, self.columns).writerows(self.waiting)
            self.stamp = self._stamp()
        else:  # a new column, or another program has saved the file meanwhile
            self._rewrite([*Table.read(self.path).up_to(self.epochs), *self.waiting])
        self.epochs, self.waiting = self.waiting[-1]["epoch"], []

    def _rewrite(self, rows: list[Metrics]) -> None:
        self.columns = list(dict.fromkeys(["epoch", "env_steps", *(name for row in rows for name in row)]))
        files.write_text(self.path, Table(self.columns, rows).text())
        self.stamp = self._stamp()

    def _stamp(self) -> tuple[int, int]:
        status = self.path.stat()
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
