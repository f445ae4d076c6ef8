"""Sends a tracker what it lacks. The run's folder is the queue, so an outage loses nothing."""

import hashlib
import json
import os
import re
import threading
from contextlib import nullcontext, suppress
from dataclasses import asdict, dataclass, field
from importlib.util import find_spec
from pathlib import Path

from rltrain.base import secrets
from rltrain.base.errors import ConfigError, install_hint
from rltrain.base.files import write_text
from rltrain.base.locks import locked
from rltrain.base.redaction import redacted
from rltrain.base.spec import Metrics
from rltrain.config.keys import flatten_keys
from rltrain.config.schema import TrackerConfig
from rltrain.runs.folder import RunFolder
from rltrain.runs.metrics import read_rows
from rltrain.runs.trackers.services import (
    DEFAULTS,
    PROJECT_VARIABLES,
    SERVICES,
    CannotContinue,
    Destination,
    Service,
)

POLL_SECONDS = 2.0
CLOCK_COLUMNS = ("seconds", "speed/steps_per_second")  # which differ even in an exact resume


@dataclass
class Receipt:
    """tracker.json: which tracked run this is, and how much of it has arrived."""

    tracker: dict[str, str | None]
    project: str | None = None  # kept, since a resume's shell may lack the variable that named it
    id: str | None = None
    folder: str | None = None  # that it was sent from
    epochs: int = 0  # the rows that may have arrived
    digest: str = ""  # of those rows
    env_steps: int = 0  # of the last row that has arrived for sure
    complete: bool = False
    error: str = ""
    notes: list[str] = field(default_factory=list)  # for the trainer to show

    @classmethod
    def read(cls, folder: RunFolder, tracker: TrackerConfig) -> "Receipt":
        """A new one if the run has not been sent to this tracker."""
        return _load(folder.path, tracker) or cls(tracker.model_dump())

    def write(self, folder: RunFolder) -> None:
        write_text(folder.path / "tracker.json", json.dumps(asdict(self), indent=2) + "\n", durable=False)


def _load(folder: Path, tracker: TrackerConfig) -> Receipt | None:
    with suppress(OSError, ValueError, TypeError):
        stored = Receipt(**json.loads((folder / "tracker.json").read_bytes()))
        stored.tracker = secrets.hidden(stored.tracker)  # an earlier release stored the password
        if secrets.blanked(stored.tracker) == secrets.blanked(tracker.model_dump()):
            return stored
    return None


def lacks_rows(folder: RunFolder, tracker: TrackerConfig) -> bool:
    if tracker.name == "none":
        return False
    receipt = Receipt.read(folder, tracker)
    return not receipt.complete or receipt.env_steps < folder.read_summary().get("env_steps", 0)


def check_usable(tracker: TrackerConfig) -> None:
    if tracker.name == "none":
        return
    spec = find_spec(tracker.name)
    if not (spec and spec.origin):  # a mere folder of that name has no origin
        raise ConfigError(f"tracker={tracker.name} needs its extra. {install_hint(tracker.name)}")
    project = str(secrets.resolved(_project(tracker), "tracker.project"))
    if tracker.name == "wandb" and (sign := re.search(r"[/\\#?%:]", project)):
        raise ConfigError(f"A W&B project's name cannot hold {sign[0]}. A team goes in WANDB_ENTITY.")


def _project(tracker: TrackerConfig) -> str:
    return tracker.project or os.environ.get(PROJECT_VARIABLES[tracker.name]) or "rltrain"


def _digest(rows: list[Metrics]) -> str:
    values = [sorted(item for item in row.items() if item[0] not in CLOCK_COLUMNS) for row in rows]
    return hashlib.sha256(repr(values).encode()).hexdigest()


class Sender:
    """Neither service can take a row back. So where the tracked run cannot go on, a new one gets all rows."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder, config = folder, secrets.hidden(folder.read_config())
        self.tracker = TrackerConfig.model_validate(config.pop("tracker"))
        self.settings = flatten_keys(config)
        self.sweep = next((path for path in folder.path.parents if (path / "sweep.json").is_file()), None)
        self.service: Service | None = None
        self.env_steps = 0  # of the last row that the service was given
        self.is_configured = False
        self.epoch_seen: int | None = None

    def follow(self, ended: threading.Event) -> None:
        for name, value in DEFAULTS.items():
            os.environ.setdefault(name, value)
        # The sender from before a resume may still be at work.
        with locked(self.folder.path / ".tracker.lock", wait=True):
            self.receipt = Receipt.read(self.folder, self.tracker)
            if self._is_copy():
                self._start_over("this folder is a copy")
            while not ended.is_set():
                self._attempt(is_last=False)
                ended.wait(POLL_SECONDS)
            self._attempt(is_last=True)

    def _is_copy(self) -> bool:
        """A folder that was only moved has left nothing behind."""
        source = Path(self.receipt.folder or self.folder.path)
        original = _load(source, self.tracker)
        return (
            original is not None and original.id == self.receipt.id and not source.samefile(self.folder.path)
        )

    def _attempt(self, is_last: bool) -> None:
        self.receipt.complete, self.receipt.error = False, ""
        try:
            try:
                self._send(is_last)
            except CannotContinue as reason:
                self._start_over(str(reason))
                self._send(is_last)
        except Exception as error:  # each library fails in many ways
            text = " ".join(redacted(f"{type(error).__name__}: {error}").split())
            if len(text) > 200:
                text = f"{text[:80]} ... {text[-100:]}"  # the cause comes last
            self.receipt.error = text
        if self.receipt != Receipt.read(self.folder, self.tracker):
            self.receipt.write(self.folder)

    def _send(self, is_last: bool) -> None:
        receipt, service = self.receipt, self.service or self._open()
        summary = self.folder.read_summary()
        if summary.get("epoch") == self.epoch_seen and not is_last:
            return
        rows = read_rows(self.folder)
        if len(rows) < receipt.epochs and not is_last:
            return  # a resume is computing the last rows again, and they may come out the same
        if receipt.epochs and _digest(rows[: receipt.epochs]) != receipt.digest:
            service.finish({"status": "replaced"})
            raise CannotContinue("the earlier one has rows that a resume has dropped")
        receipt.epochs, receipt.digest = len(rows), _digest(rows)
        receipt.write(self.folder)  # first, since a row may arrive and its answer get lost
        for row in rows:
            if row["env_steps"] > self.env_steps:
                service.log(row)
                self.env_steps = int(row["env_steps"])
                if not service.queues:
                    receipt.env_steps = self.env_steps
        if not self.is_configured:
            service.configure(self.settings)
            self.is_configured = True
        if is_last:
            service.finish(flatten_keys(summary))
            receipt.env_steps, receipt.complete = self.env_steps, True
        if service.refused:
            self._note(f"{self.tracker.name} refused, and lacks, {', '.join(sorted(service.refused))}.")
        self.epoch_seen = summary.get("epoch")

    def _open(self) -> Service:
        receipt, path = self.receipt, self.folder.path
        receipt.project = receipt.project or _project(self.tracker)
        uri, project = secrets.resolved([self.tracker.uri, receipt.project], "tracker")
        to = Destination(uri, project, path, self.sweep, receipt.id, receipt.epochs)
        # In turn, or a sweep's jobs would each create the store, the experiment and the group.
        with locked(self.sweep / ".tracker.lock", wait=True) if self.sweep else nullcontext():
            self.service = SERVICES[self.tracker.name](to)
        receipt.id, receipt.folder = self.service.id, str(path)
        receipt.write(self.folder)
        self.env_steps, self.is_configured, self.epoch_seen = receipt.env_steps, False, None
        return self.service

    def _start_over(self, reason: str) -> None:
        self.service, old = None, self.receipt
        self.receipt = Receipt(old.tracker, old.project, notes=old.notes)
        self._note(f"{self.tracker.name} gets all rows in a new run, since {reason}.")

    def _note(self, text: str) -> None:
        if text not in self.receipt.notes:
            self.receipt.notes.append(text)
