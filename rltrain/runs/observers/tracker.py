"""Starts the process that feeds a tracker, and says when it cannot."""

import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from rltrain.base.notices import notify
from rltrain.base.spec import Metrics
from rltrain.runs.console import Summary, shown
from rltrain.runs.observers.base import Observer
from rltrain.runs.run import Run
from rltrain.runs.trackers.sender import Receipt, check_usable

PATIENCE, AFTER_A_STOP = 30.0, 3.0  # seconds that the command waits for the last rows to arrive


class Tracker(Observer):
    process: subprocess.Popen[bytes] | None = None

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.config, self.has_warned = run.config.tracker, False
        check_usable(self.config)

    def on_start(self) -> None:
        if (receipt := self._receipt()).id or receipt.error:
            receipt.complete, receipt.error, receipt.notes = False, "", []
            receipt.write(self.run.folder)

    def on_cycle(self) -> None:
        """Not sooner, since a run that is refused in its first cycle leaves nothing behind."""
        if self.process is None and not self.has_warned:
            self._launch()

    def on_epoch(self, row: Metrics) -> None:
        if error := self._show_notes().error:
            self._warn(error)

    def close(self, summary: Summary | None) -> None:
        if summary is None:
            return
        self.on_cycle()
        if self.process and self.process.stdin:
            with suppress(OSError), self.process.stdin as pipe:
                pipe.write(b"\n")  # closing would not do, since forked workers hold the pipe too
            self._wait(self.process, PATIENCE if summary["status"] == "finished" else AFTER_A_STOP)
        receipt = self._show_notes()
        if summary["status"] == "finished" and not receipt.complete:
            notify(
                f"{self.config.name} does not have all of this run ({receipt.error or 'see tracker.log'}). "
                f"`rltrain resume {shown(self.run.folder.path)}` sends the rest."
            )

    def _launch(self) -> None:
        folder, project = self.run.folder.path, Path(self.run.config.env.folder or ".")
        try:
            with (folder / "tracker.log").open("ab") as log:
                self.process = subprocess.Popen(
                    [sys.executable, "-P", "-m", "rltrain.runs.trackers", str(folder)],
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    cwd=project if project.is_dir() else None,  # a relative store is the same after a resume
                    start_new_session=True,  # outlasts Ctrl-C, to report it
                )
        except OSError as error:
            self._warn(str(error))

    def _wait(self, process: subprocess.Popen[bytes], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while process.poll() is None and time.monotonic() < deadline and not self._receipt().error:
            time.sleep(0.05)
        threading.Thread(target=process.wait, daemon=True).start()  # it ends by itself

    def _warn(self, error: str) -> None:
        if not self.has_warned:
            notify(f"Cannot reach {self.config.name} ({error}). Training goes on, and its rows wait.")
        self.has_warned = True

    def _show_notes(self) -> Receipt:
        receipt = self._receipt()
        for note in receipt.notes:
            notify(note)
        return receipt

    def _receipt(self) -> Receipt:
        return Receipt.read(self.run.folder, self.config)
