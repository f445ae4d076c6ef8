"""Sends a tracker what it lacks. The run's folder is the queue, so an outage loses nothing."""

import json
import math
import threading
from contextlib import nullcontext, suppress
from dataclasses import asdict, dataclass
from importlib.util import find_spec

from rltrain.base import secrets
from rltrain.base.errors import ConfigError, install_hint
from rltrain.base.files import write_text
from rltrain.base.locks import locked
from rltrain.base.redaction import redacted
from rltrain.config.keys import flatten_keys
from rltrain.config.schema import TrackerConfig
from rltrain.runs.folder import RunFolder
from rltrain.runs.metrics import Table, number
from rltrain.runs.trackers.services import SERVICES, Service

POLL_SECONDS = 2.0


@dataclass
class Receipt:
    """tracker.json: which tracked run this is, and how much of it has arrived."""

    tracker: dict[str, str | None]
    id: str | None = None
    env_steps: int = 0
    complete: bool = False
    error: str = ""

    @classmethod
    def read(cls, folder: RunFolder, tracker: TrackerConfig) -> "Receipt":
        """A new one if the run has not been sent to this tracker."""
        with suppress(OSError, ValueError, TypeError):
            stored = cls(**json.loads((folder.path / "tracker.json").read_bytes()))
            stored.tracker = secrets.hidden(stored.tracker)  # an earlier release stored the password
            if secrets.blanked(stored.tracker) == secrets.blanked(tracker.model_dump()):
                return stored
        return cls(tracker.model_dump())

    def write(self, folder: RunFolder) -> None:
        write_text(folder.path / "tracker.json", json.dumps(asdict(self), indent=2) + "\n", durable=False)


def lacks_rows(folder: RunFolder, tracker: TrackerConfig) -> bool:
    if tracker.name == "none":
        return False
    receipt = Receipt.read(folder, tracker)
    return not receipt.complete or receipt.env_steps < folder.read_summary().get("env_steps", 0)


def check_installed(tracker: TrackerConfig) -> None:
    found = tracker.name == "none" or ((spec := find_spec(tracker.name)) and spec.origin)  # not just a folder
    if not found:
        raise ConfigError(f"tracker={tracker.name} needs its extra. {install_hint(tracker.name)}")


class Sender:
    def __init__(self, folder: RunFolder) -> None:
        self.folder, config = folder, secrets.hidden(folder.read_config())
        self.tracker = TrackerConfig.model_validate(config.pop("tracker"))
        self.settings = flatten_keys(config)
        self.sweep = next((path for path in folder.path.parents if (path / "sweep.json").is_file()), None)
        self.service: Service | None = None
        self.epoch_sent = 0

    def follow(self, ended: threading.Event) -> None:
        # The sender from before a resume may still be at work.
        with locked(self.folder.path / ".tracker.lock", wait=True):
            self.receipt = Receipt.read(self.folder, self.tracker)
            while not ended.is_set():
                self._attempt(is_last=False)
                ended.wait(POLL_SECONDS)
            self._attempt(is_last=True)

    def _attempt(self, is_last: bool) -> None:
        before = asdict(self.receipt)
        self.receipt.complete, self.receipt.error = False, ""
        try:
            self._send(is_last)
        except Exception as error:  # each library fails in many ways
            text = " ".join(redacted(f"{type(error).__name__}: {error}").split())
            self.receipt.error = (
                text if len(text) < 200 else f"{text[:80]} ... {text[-100:]}"
            )  # the cause is last
        if asdict(self.receipt) != before:
            self.receipt.write(self.folder)

    def _send(self, is_last: bool) -> None:
        receipt, service = self.receipt, self.service or self._open()
        summary = self.folder.read_summary()  # first, since the table's last line may be half written
        if summary.get("epoch", 0) > self.epoch_sent:
            for cells in Table.read(self.folder.metrics_file).up_to(summary["epoch"]):
                row = {name: number(cell) for name, cell in cells.items() if not math.isnan(number(cell))}
                if row.get("env_steps", 0) > receipt.env_steps:  # a resume may compute some rows again
                    service.log(row, int(row["env_steps"]))
                    receipt.env_steps = int(row["env_steps"])
            self.epoch_sent = summary["epoch"]
        if is_last:
            service.finish(flatten_keys(summary))
            receipt.complete = True

    def _open(self) -> Service:
        tracker = TrackerConfig(**secrets.resolved(self.tracker.model_dump(), "tracker"))
        # In turn, or a sweep's jobs would each create the store, the experiment and the group.
        with locked(self.sweep / ".tracker.lock", wait=True) if self.sweep else nullcontext():
            service = SERVICES[self.tracker.name](tracker, self.folder.path, self.sweep, self.receipt.id)
        self.receipt.id = service.id
        self.receipt.write(self.folder)
        service.configure(self.settings)
        self.service = service
        return service
