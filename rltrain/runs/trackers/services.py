"""One tracked run in each service. Their libraries are imported only in the sender's process."""

import hashlib
import math
import os
import re
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rltrain.base.json_text import to_json
from rltrain.base.spec import Metrics
from rltrain.runs.metrics import COUNTS

TIMEOUT_SECONDS = 10
# Each applies unless the user has set the variable.
DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "WANDB_ERROR_REPORTING": "false",
    "MLFLOW_TRACKING_URI": "sqlite:///mlflow.db",  # MLflow would prefer an old ./mlruns, and then refuse it
    # MLflow would retry for minutes, and the sender tries again by itself.
    "MLFLOW_HTTP_REQUEST_TIMEOUT": str(TIMEOUT_SECONDS),
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",  # it would print the password too
}
PROJECT_VARIABLES = {"mlflow": "MLFLOW_EXPERIMENT_NAME", "wandb": "WANDB_PROJECT"}


@dataclass
class Destination:
    uri: str | None
    project: str
    folder: Path
    sweep: Path | None
    id: str | None  # of the tracked run to continue
    epochs: int  # that this folder has sent to it, or 0 if that is unknown


class CannotContinue(Exception):
    """Says why the tracked run must be replaced by a new one."""


class MLflow:
    """A sweep is a parent run, and its jobs are nested in it."""

    queues = False  # whether a row may not have arrived until `finish` returns

    def __init__(self, to: Destination) -> None:
        from mlflow import MlflowClient

        self.client = MlflowClient(to.uri)
        self.refused: set[str] = set()  # the names whose values the server would not take
        if to.id:
            run = self._existing(to.id)
            if 0 < to.epochs < run.data.metrics.get("epoch", 0):
                raise CannotContinue("another copy of the folder has continued the earlier one")
            self.client.update_run(to.id, "RUNNING")
        else:
            experiment, tags = self._experiment(to.project), {"mlflow.source.name": str(to.folder)}
            if to.sweep:
                tags |= self._group(experiment, to.sweep)
            run = self.client.create_run(experiment, tags=tags, run_name=to.folder.name)
        self.id, self.began = str(run.info.run_id), run.info.start_time

    def configure(self, settings: dict[str, Any]) -> None:
        """A parameter can never change, so one that a resume changed becomes a tag."""
        from mlflow.entities import Param, RunTag

        known = self.client.get_run(self.id).data.params
        texts = {_legal(key): _text(value) for key, value in settings.items()}
        self._log("params", [Param(key, text) for key, text in texts.items() if key not in known])
        changed = {key: text for key, text in texts.items() if known.get(key, text) != text}
        self._log("tags", [RunTag(f"resumed.{key}", text) for key, text in changed.items()])

    def log(self, row: Metrics) -> None:
        self._log_numbers(row, row)

    def finish(self, summary: dict[str, Any]) -> None:
        from mlflow.entities import RunTag

        numbers = {
            name: value
            for name, value in summary.items()
            if isinstance(value, int | float) and name not in (*COUNTS, "seconds")  # the rows have those
        }
        self._log_numbers(numbers, summary)
        others = {name: value for name, value in summary.items() if name not in numbers}
        self._log("tags", [RunTag(_legal(name), _text(value)) for name, value in others.items()])
        status = {"finished": "FINISHED", "failed": "FAILED"}.get(summary.get("status", ""), "KILLED")
        self.client.set_terminated(self.id, status)

    def _log_numbers(self, numbers: Metrics, at: Metrics) -> None:
        """The time is the run's own, so that MLflow knows a row that it gets twice, and keeps one."""
        from mlflow.entities import Metric

        time, step = self.began + math.ceil(1000 * at.get("seconds", 0)), int(at.get("env_steps", 0))
        self._log(
            "metrics", [Metric(_legal(name), float(value), time, step) for name, value in numbers.items()]
        )

    def _log(self, kind: str, items: list[Any]) -> None:
        """A server refuses a whole batch for one item, so the halves are tried until that is found."""
        from mlflow.exceptions import MlflowException

        if not items:
            return
        try:
            batch: dict[str, Any] = {kind: items}
            self.client.log_batch(self.id, **batch)
        except MlflowException as error:
            if error.get_http_status_code() != 400:
                raise
            self._existing(self.id)  # a deleted run refuses everything
            if len(items) == 1:
                self.refused.add(items[0].key)
            else:
                self._log(kind, items[: len(items) // 2])
                self._log(kind, items[len(items) // 2 :])

    def _existing(self, run_id: str) -> Any:
        from mlflow.exceptions import MlflowException

        try:
            run = self.client.get_run(run_id)
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            raise CannotContinue("it no longer has the earlier one") from None
        if run.info.lifecycle_stage != "active":
            raise CannotContinue("the earlier one was deleted")
        return run

    def _experiment(self, name: str) -> str:
        found = self.client.get_experiment_by_name(name)
        if found is None:
            return self.client.create_experiment(name)
        if found.lifecycle_stage == "deleted":
            raise ValueError(f"the experiment {name} was deleted. Restore it, or set tracker.project")
        return found.experiment_id

    def _group(self, experiment: str, sweep: Path) -> dict[str, str]:
        key = hashlib.sha256(os.fsencode(sweep)).hexdigest()[:16]
        parents = list(self.client.search_runs([experiment], f"tags.sweep_key = '{key}'"))
        if not parents:
            parents.append(self.client.create_run(experiment, tags={"sweep_key": key}, run_name=sweep.name))
            self.client.set_terminated(parents[0].info.run_id)  # no job knows that it is the last
        return {"mlflow.parentRunId": parents[0].info.run_id, "group": sweep.name}


class WandB:
    queues = True

    def __init__(self, to: Destination) -> None:
        import wandb

        self.id = to.id or uuid.uuid4().hex[:12]  # or WANDB_RUN_ID would put all runs into one
        self.refused: set[str] = set()
        seconds = 3 * TIMEOUT_SECONDS
        self.run = wandb.init(
            project=to.project,
            name=to.folder.name,
            group=to.sweep.name if to.sweep else None,
            id=self.id,
            resume="allow",
            reinit="finish_previous",
            dir=to.folder,
            settings=wandb.Settings(
                console="off", init_timeout=seconds, finish_timeout=seconds, finish_timeout_raises=True
            ),
        )

    def configure(self, settings: dict[str, Any]) -> None:
        self.run.config.update(settings, allow_val_change=True)

    def log(self, row: Metrics) -> None:
        """W&B ignores a step that it already has."""
        self.run.log(row, int(row["env_steps"]), commit=True)

    def finish(self, summary: dict[str, Any]) -> None:
        self.run.summary.update(summary)
        self.run.finish(exit_code=int(summary.get("status") != "finished"))


Service = MLflow | WandB
SERVICES: dict[str, type[Service]] = {"mlflow": MLflow, "wandb": WandB}


def _legal(name: str) -> str:
    """MLflow takes few signs, and no name that reads as an odd path. A hash keeps changed names apart."""
    parts = re.sub(r"[^\w./ -]", "_", name[:230]).split("/")
    legal = "/".join(part.strip(". ") or "_" for part in parts)
    if legal == name:
        return name
    return f"{legal}-{hashlib.sha256(name.encode(errors='backslashreplace')).hexdigest()[:6]}"


def _text(value: Any) -> str:
    return (value if isinstance(value, str) else to_json(value, default=str))[:6000]
