"""One tracked run in each service. Their libraries are imported only in the sender's process."""

import hashlib
import json
import os
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

from rltrain.config.schema import TrackerConfig

TIMEOUT_SECONDS = 10


class Service(Protocol):
    id: str

    def configure(self, settings: dict[str, Any]) -> None: ...
    def log(self, row: dict[str, float], step: int) -> None: ...
    def finish(self, summary: dict[str, Any]) -> None: ...


class MLflow:
    """A sweep is a parent run, and its jobs are nested in it."""

    def __init__(self, tracker: TrackerConfig, folder: Path, sweep: Path | None, run_id: str | None) -> None:
        # Its own defaults retry for minutes. The sender tries again by itself.
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", str(TIMEOUT_SECONDS))
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        from mlflow import MlflowClient

        self.client = client = MlflowClient(tracker.uri)
        if run_id:
            client.update_run(run_id, "RUNNING")
        else:
            found = client.get_experiment_by_name(tracker.project)
            experiment = found.experiment_id if found else client.create_experiment(tracker.project)
            tags = {"mlflow.source.name": str(folder)} | (self._group(experiment, sweep) if sweep else {})
            run_id = client.create_run(experiment, tags=tags, run_name=folder.name).info.run_id
        self.id = str(run_id)

    def configure(self, settings: dict[str, Any]) -> None:
        """A parameter can never change, so one that a resume changed becomes a tag."""
        from mlflow.entities import Param, RunTag

        known = self.client.get_run(self.id).data.params
        texts = {_legal(key): _text(value) for key, value in settings.items()}
        new = [Param(key, text) for key, text in texts.items() if key not in known]
        changed = [
            RunTag(f"resumed.{key}", text) for key, text in texts.items() if known.get(key, text) != text
        ]
        self.client.log_batch(self.id, params=new, tags=changed)

    def log(self, row: dict[str, float], step: int) -> None:
        from mlflow.entities import Metric

        now = round(1000 * time.time())
        self.client.log_batch(
            self.id, [Metric(_legal(name), value, now, step) for name, value in row.items()]
        )

    def finish(self, summary: dict[str, Any]) -> None:
        from mlflow.entities import RunTag

        numbers = {name: value for name, value in summary.items() if isinstance(value, int | float)}
        self.log(numbers, summary.get("env_steps", 0))
        tags = [RunTag(_legal(name), _text(value)) for name, value in summary.items() if name not in numbers]
        self.client.log_batch(self.id, tags=tags)
        status = {"finished": "FINISHED", "failed": "FAILED"}.get(summary.get("status", ""), "KILLED")
        self.client.set_terminated(self.id, status)

    def _group(self, experiment: str, sweep: Path) -> dict[str, str]:
        key = hashlib.sha256(os.fsencode(sweep)).hexdigest()[:16]
        parents = list(self.client.search_runs([experiment], f"tags.sweep_key = '{key}'"))
        if not parents:
            parents.append(self.client.create_run(experiment, tags={"sweep_key": key}, run_name=sweep.name))
            self.client.set_terminated(parents[0].info.run_id)  # no job knows that it is the last
        return {"mlflow.parentRunId": parents[0].info.run_id, "group": sweep.name}


class WandB:
    def __init__(self, tracker: TrackerConfig, folder: Path, sweep: Path | None, run_id: str | None) -> None:
        import wandb

        self.run = wandb.init(
            project=tracker.project,
            name=folder.name,
            group=sweep.name if sweep else None,
            id=run_id,
            resume="allow",
            dir=folder,
            settings=wandb.Settings(
                console="off", init_timeout=3 * TIMEOUT_SECONDS, finish_timeout=3 * TIMEOUT_SECONDS
            ),
        )
        self.id = self.run.id

    def configure(self, settings: dict[str, Any]) -> None:
        self.run.config.update(settings, allow_val_change=True)

    def log(self, row: dict[str, float], step: int) -> None:
        self.run.log(row, step, commit=True)

    def finish(self, summary: dict[str, Any]) -> None:
        self.run.summary.update(summary)
        self.run.finish(exit_code=int(summary.get("status") != "finished"))


SERVICES: dict[str, Callable[[TrackerConfig, Path, Path | None, str | None], Service]] = {
    "mlflow": MLflow,
    "wandb": WandB,
}


def _legal(name: str) -> str:
    """MLflow refuses a whole batch for one name with other characters, or one that reads as an odd path."""
    parts = re.sub(r"[^\w./ -]", "_", name[:240]).split("/")
    return "/".join(part.strip(". ") or "_" for part in parts)


def _text(value: Any) -> str:
    return (value if isinstance(value, str) else json.dumps(value, default=str))[:6000]
