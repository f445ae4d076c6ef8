"""An Optuna study that proposes a sweep's jobs, a round at a time."""

import shutil
import warnings
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path

import optuna
from omegaconf import OmegaConf
from optuna.exceptions import OptunaError
from optuna.storages import RDBStorage
from optuna.trial import TrialState
from sqlalchemy import URL, make_url
from sqlalchemy.exc import SQLAlchemyError

from rltrain.base.errors import ConfigError, RunError
from rltrain.base.files import write_text
from rltrain.config.arguments import parse
from rltrain.sweeps import space
from rltrain.sweeps.folder import Job, Plan, Sweep
from rltrain.sweeps.jobs import make_job


def run(sweep: Sweep, launch: Callable[[list[Job]], None], may_continue: Callable[[], bool]) -> None:
    """Add trials until there are `n_trials`. Those that an earlier launch left have been run by now."""
    plan = sweep.plan()
    assert plan.search
    try:
        study = _open_study(sweep, plan)
        _tell(study, sweep)
        while may_continue() and all(job.has_ended for job in sweep.jobs()):
            first = len(sweep.jobs())
            last = min(first + plan.search["n_jobs"], plan.search["n_trials"])
            if first >= last:
                break
            jobs = [_ask(study, plan, number) for number in range(first, last)]
            for job in jobs:
                sweep.write(job)
            if waiting := [job for job in jobs if job.status == "waiting"]:
                launch(waiting)
            _tell(study, sweep)
            _check_failures(sweep.jobs(first), plan.search["max_failure_rate"])
    except (SQLAlchemyError, OptunaError, ImportError) as error:
        raise RunError(f"Cannot use the study's storage: {_root_cause(error)}") from None


def _ask(study: optuna.Study, plan: Plan, number: int) -> Job:
    values, name = study.ask(space.distributions(plan.overrides)).params, f"trial={number:03}"
    overrides = space.filled(plan.overrides, values)
    try:
        with chdir(plan.directory()):
            return make_job(number, name, overrides, parse(plan.flags))
    except ConfigError as error:
        return Job(number, name, overrides, status="failed", error=str(error))


def _tell(study: optuna.Study, sweep: Sweep) -> None:
    """Close each open trial whose job has ended. A job is known by its values."""
    newest_first, scores = sweep.jobs()[::-1], sweep.scores()
    for trial in reversed(study.get_trials(states=[TrialState.RUNNING])):
        chosen = {f"{key}={value}" for key, value in trial.params.items()}
        job = next((job for job in newest_first if chosen and chosen <= set(job.overrides)), None)
        if job is None:  # of another search that shares the storage
            continue
        newest_first.remove(job)  # two trials may have the same values
        if job.has_ended:
            score = scores.get(job.name)
            study.tell(trial.number, score, TrialState.FAIL if score is None else TrialState.COMPLETE)
    if study.get_trials(deepcopy=False, states=[TrialState.COMPLETE]):
        best = {"name": "optuna", "best_params": study.best_params, "best_value": study.best_value}
        write_text(sweep.path / "optimization_results.yaml", OmegaConf.to_yaml(best))


def _check_failures(jobs: list[Job], limit: float) -> None:
    errors = [job.error for job in jobs if job.status == "failed"]
    if limit and len(errors) / len(jobs) > limit:
        raise RunError(
            f"More trials of a round failed than hydra.sweeper.max_failure_rate allows: {errors[0]}"
        )


def _open_study(sweep: Sweep, plan: Plan) -> optuna.Study:
    assert plan.search
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    with chdir(plan.directory()):
        storage = _open_storage(plan.search["storage"] or _sqlite(sweep.path / "study.db"))
    name = plan.search["study_name"] or "rltrain"
    study = optuna.create_study(storage=storage, study_name=name, direction="maximize", load_if_exists=True)
    study.sampler = space.sampler(plan.search["sampler"], trials=len(study.trials))
    return study


def _open_storage(url: str) -> RDBStorage:
    try:
        return RDBStorage(url)
    except RuntimeError as error:  # its tables are those of another version of Optuna
        file = Path(make_url(url).database or "")
        if not (url.startswith("sqlite") and file.is_file()):  # others may need a server's as they are
            raise RunError(str(error)) from None
    # On a copy, so that an upgrade that is cut short spoils nothing.
    copy = Path(shutil.copy(file, f"{file}.partial"))
    old = RDBStorage(_sqlite(copy), skip_compatibility_check=True)
    with warnings.catch_warnings(action="ignore"):  # that the old distributions are deprecated
        old.upgrade()
    old.remove_session()
    old.engine.dispose()
    shutil.copy(file, f"{file}.old")
    copy.replace(file)
    return RDBStorage(url)


def _sqlite(file: Path) -> str:
    return URL.create("sqlite", database=str(file)).render_as_string()


def _root_cause(error: BaseException) -> str:
    return _root_cause(error.__cause__) if error.__cause__ else str(error)
