"""metrics.csv and the TensorBoard events, both of which a resume winds back to its checkpoint."""

import csv
import io
import os
from contextlib import suppress
from typing import Any

from PIL import Image
from tensorboard.compat.proto.summary_pb2 import Summary
from torch.utils.tensorboard import SummaryWriter
from torch.utils.tensorboard.summary import hparams

from rltrain.base.files import write_text
from rltrain.base.spec import Metrics
from rltrain.base.state import State
from rltrain.config.keys import flatten_keys
from rltrain.config.schema import Config
from rltrain.runs.folder import EVENTS, RunFolder

BEGINNING: State = {"rows": 0, "env_steps": -1, "events": {}}


class MetricsLog:
    def __init__(self, folder: RunFolder, config: Config, mark: State = BEGINNING) -> None:
        """Drops whatever was logged after `mark`."""
        self.folder, self.rows, self.env_steps = folder, mark["rows"], mark["env_steps"]
        self.columns: list[str] = []
        self._rewrite(self._read()[: self.rows])
        for file in folder.path.glob(EVENTS):
            if file.name in mark["events"]:
                os.truncate(file, min(file.stat().st_size, mark["events"][file.name]))
            else:
                file.unlink()
        # A TensorBoard that is already open learns of the step back from `purge_step`.
        self.writer = SummaryWriter(str(folder.path), purge_step=self.env_steps + 1)
        self._describe(config)

    def add(self, row: Metrics) -> None:
        self.rows, self.env_steps = self.rows + 1, row["env_steps"]
        if row.keys() <= set(self.columns):
            with self.folder.metrics_file.open("a", encoding="utf-8", newline="") as file:
                csv.DictWriter(file, self.columns).writerow(row)
        else:
            self._rewrite([*self._read(), row])
        for tag, value in row.items():
            if "/" in tag:
                self.writer.add_scalar(tag, value, self.env_steps)
        self.writer.flush()

    def add_video(self, gif: bytes) -> None:
        """TensorBoard plays a GIF that it is given as an image."""
        width, height = Image.open(io.BytesIO(gif)).size
        image = Summary.Image(height=height, width=width, colorspace=3, encoded_image_string=gif)
        summary = Summary(value=[Summary.Value(tag="eval/video", image=image)])
        self.writer._get_file_writer().add_summary(summary, self.env_steps)
        self.writer.flush()

    def mark(self) -> State:
        """Everything so far, safely on disk."""
        self.writer.flush()
        events = list(self.folder.path.glob(EVENTS))
        for path in (self.folder.metrics_file, *events):
            with path.open("ab") as file:
                os.fsync(file.fileno())
        return {
            "rows": self.rows,
            "env_steps": self.env_steps,
            "events": {path.name: path.stat().st_size for path in events},
        }

    def close(self) -> None:
        with suppress(OSError):  # a full disk is already being reported
            self.writer.close()

    def _read(self) -> list[dict[str, Any]]:
        if not self.folder.metrics_file.exists():
            return []
        with self.folder.metrics_file.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            return [
                {name: cell for name, cell in row.items() if name and cell} for row in csv.DictReader(file)
            ]

    def _rewrite(self, rows: list[dict[str, Any]]) -> None:
        self.columns = list(dict.fromkeys(["epoch", "env_steps", *(name for row in rows for name in row)]))
        text = io.StringIO()
        writer = csv.DictWriter(text, self.columns)
        writer.writeheader()
        writer.writerows(rows)
        write_text(self.folder.metrics_file, text.getvalue())

    def _describe(self, config: Config) -> None:
        settings = {
            key: value if type(value) in (int, float) else str(value)
            for key, value in flatten_keys(config.plain()).items()
            if value is not None and not key.endswith(("_target_", "code_paths"))
        }
        settings |= {"agent": config.agent.name, "env": config.env.label}  # so that they sort first
        # Without an experiment's own list of columns, TensorBoard shows those of all runs together.
        _, session, _ = hparams(settings, {})
        self.writer._get_file_writer().add_summary(session, self.env_steps + 1)
        text = "".join(f"    {line}\n" for line in self.folder.config_file.read_text("utf-8").splitlines())
        self.writer.add_text("config", text, self.env_steps + 1)
