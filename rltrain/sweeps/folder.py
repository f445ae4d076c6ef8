"""A sweep's folder, which is all that its processes share: on one machine, or across a cluster."""

import itertools
import json
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from filelock import Timeout

from rltrain.base import locks, secrets
from rltrain.base.errors import ConfigError
from rltrain.base.files import write_text
from rltrain.base.redaction import redacted
from rltrain.config.checks import validate
from rltrain.config.keys import hidden_override
from rltrain.migrations import FORMAT, versions_from
from rltrain.migrations.configs import upgrade_job_config
from rltrain.runs.folder import RunFolder, make_unique
from rltrain.training.constraints import misses_constraints

Status = Literal["waiting", "running", "finished", "interrupted", "failed"]


@dataclass
class Plan:
    overrides: list[str]  # as typed, and those of hydra.sweeper.params
    flags: list[str]  # those that say where config files are
    cwd: str
    launcher: dict[str, Any]  # hydra.launcher
    search: dict[str, Any] | None = None  # hydra.sweeper, if it is Optuna's
    format: int = FORMAT

    def directory(self) -> Path:
        """Where jobs run, for the sake of relative paths: where the sweep began, unless that is gone."""
        return Path(self.cwd) if Path(self.cwd).is_dir() else Path.cwd()


@dataclass
class Job:
    number: int
    name: str  # of its run folder
    overrides: list[str]
    config: dict[str, Any] = field(default_factory=dict)  # resolved, so that config files may change
    environ: dict[str, str] = field(default_factory=dict)
    status: Status = "waiting"
    error: str = ""
    changes: list[str] = field(default_factory=list)  # overrides for its run's next resume

    @property
    def has_ended(self) -> bool:
        return self.status in ("finished", "failed")

    @property
    def has_stopped(self) -> bool:
        return self.has_ended or self.status == "interrupted"


class Sweep:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().absolute()
        self.plan_file, self.log_file = self.path / "sweep.json", self.path / "sweep.log"
        self.records = self.path / ".jobs"
        self.is_trusted = False  # whether it may run all that it names, as sweeps/trust.py decides

    @classmethod
    def create(cls, path: str | None, plan: Plan, jobs: list[Job]) -> "Sweep":
        """At `path`, or with a name of its own."""
        stem = f"{'search' if plan.search else 'sweep'}_{datetime.now():%Y-%m-%d_%H-%M-%S}"
        if path:
            for job in jobs:
                cls(path).run(job).check_unused()
        try:
            sweep = cls(path or make_unique(Path("runs", stem)))
            sweep.records.mkdir(parents=True)
        except OSError as error:
            raise ConfigError(f"Cannot make the folder {error.filename}: {error.strerror}.") from None
        try:
            for job in jobs:
                sweep.write(job)
            sweep.write_plan(plan)
        except OSError:
            shutil.rmtree(sweep.records)  # or the same command would find its folder taken
            raise
        return sweep

    def exists(self) -> bool:
        return self.plan_file.is_file()

    def check_unused(self) -> None:
        if self.exists() or RunFolder(self.path).holds_run:
            raise ConfigError(
                f"{self.path} already holds a {'sweep' if self.exists() else 'run'}. "
                "Continue it with `rltrain resume`, or choose another folder."
            )
        for file in (self.log_file, self.path / "optimization_results.yaml"):
            if file.exists():
                raise ConfigError(f"A sweep would overwrite {file}. Choose another folder.")

    def plan(self) -> Plan:
        data = _read(self.plan_file)
        versions_from(data.get("format"), self.plan_file)  # its keys have not changed so far
        if not self.is_trusted:
            data["cwd"] = "."  # or its jobs would import from a folder that a stranger chose
        return replace(Plan(**data), format=FORMAT)

    def write_plan(self, plan: Plan) -> None:
        write_text(self.plan_file, json.dumps(_without_secrets(asdict(plan)), indent=2) + "\n")

    def jobs(self, first: int = 0) -> list[Job]:
        numbers = itertools.takewhile(lambda number: self._record(number).exists(), itertools.count(first))
        return [self.job(number) for number in numbers]

    def job(self, number: int) -> Job:
        job = Job(**_read(self._record(number)))
        if job.config:
            job.config = upgrade_job_config(job.config, self._record(number))
        return job

    def write(self, job: Job) -> None:
        write_text(self._record(job.number), json.dumps(_without_secrets(asdict(job))))

    def mark(self, job: Job, status: Status, error: str = "") -> None:
        job.status, job.error = status, redacted(error)
        self.write(job)

    def fail(self, job: Job, error: str) -> None:
        """Also in the run's own summary, where the job could not say it itself."""
        folder = self.run(job)
        with suppress(OSError, ConfigError):
            summary = folder.read_summary() or _begin_run(folder, job)
            if summary.get("status") in ("running", "failed"):
                folder.write_summary(summary | {"status": "failed", "error": error})
        self.mark(job, "failed", error)

    def interrupt(self, job: Job, cause: str = "") -> None:
        """For a job that was stopped from outside, perhaps before it could say so in its run's summary."""
        folder = self.run(job)
        with suppress(OSError):
            if (summary := folder.read_summary()).get("status") == "running":
                folder.write_summary(summary | {"status": "interrupted"})
        self.mark(job, "interrupted", cause)

    def scores(self) -> dict[str, float]:
        """What a search maximises, by the finished jobs' names. One that misses its constraints has none."""
        key = self.score_name()
        return {
            name: summary[key]
            for name, summary in self._summaries().items()
            if summary.get(key) is not None and not misses_constraints(summary)
        }

    def score_name(self) -> str:
        """The held-out score, unless a job has none: scores of two kinds cannot be compared."""
        tested = all("test_return" in each for each in self._summaries().values())
        return "test_return" if tested else "best_return"

    def side_by_side(self) -> int:
        """How many jobs could run together, if the launcher had room."""
        search = self.plan().search
        return search["n_jobs"] if search else len(self.jobs())

    def run(self, job: Job) -> RunFolder:
        return RunFolder(self.path / job.name)

    def output_file(self, job: Job) -> Path:
        """For whatever the job's code prints."""
        return self.path / job.name / "output.log"

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.plan()  # refuses a newer format before anything is written
        try:
            with locks.locked(self.records / "lock"):
                yield
        except Timeout:
            raise ConfigError(f"Another process is running the sweep in {self.path}.") from None

    @contextmanager
    def permit(self) -> Iterator[Path]:
        """A file without which a cluster's jobs save and stop. Those of an earlier launch never start."""
        for stale in self.records.glob("*.permit"):
            stale.unlink()
        permit = self.records / f"{uuid.uuid4().hex}.permit"
        permit.touch()
        try:
            yield permit
        finally:
            permit.unlink(missing_ok=True)

    def _summaries(self) -> dict[str, dict[str, Any]]:
        return {job.name: self.run(job).read_summary() for job in self.jobs() if job.status == "finished"}

    def _record(self, number: int) -> Path:
        return self.records / f"{number}.json"


def _begin_run(folder: RunFolder, job: Job) -> dict[str, Any]:
    """The summary of a job that failed before its first step, which a report would otherwise miss."""
    config = validate(job.config)
    if not folder.holds_run:
        folder.check_unused()
        folder.path.mkdir(parents=True, exist_ok=True)
        folder.write_config(config)
    about = {"status": "failed", "agent": config.agent.name, "env": config.env.label, "seed": config.seed}
    nothing = dict.fromkeys(("env_steps", "updates", "seconds", "train_seconds"), 0)
    unknown = dict.fromkeys(("best_return", "final_return", "engine"))
    return about | nothing | unknown | {"total_steps": config.total_steps}


def _without_secrets(record: dict[str, Any]) -> dict[str, Any]:
    """Those of an earlier release's sweep, or of a setting that a resume changed."""
    return secrets.hidden(record | {"overrides": list(map(hidden_override, record["overrides"]))})


def _read(file: Path) -> dict[str, Any]:
    try:
        return json.loads(file.read_bytes())
    except (OSError, ValueError) as error:
        raise ConfigError(f"Cannot read {file}: {error}") from None
