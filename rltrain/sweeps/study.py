"""Opening a search's Optuna study, which may lie in a storage that others use too."""

import hashlib
import shutil
import warnings
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path

import optuna
from optuna.distributions import check_distribution_compatibility
from optuna.exceptions import OptunaError
from optuna.storages import RDBStorage
from optuna.study import StudyDirection
from sqlalchemy import URL, make_url
from sqlalchemy.exc import SQLAlchemyError

from rltrain.base import secrets
from rltrain.base.errors import ConfigError, RunError
from rltrain.migrations.searches import upgrade_search
from rltrain.sweeps import space
from rltrain.sweeps.folder import Plan, Sweep
from rltrain.sweeps.overrides import is_hydra_setting, is_swept

ANOTHER_NAME = "Choose another hydra.sweeper.study_name."


@contextmanager
def opened(sweep: Sweep) -> Iterator[optuna.Study]:
    """Within it, a fault of the storage becomes one line."""
    plan = sweep.plan()
    assert plan.search
    with _storage_faults():
        study, storage = _open(plan, plan.search["storage"] or _sqlite(sweep.path / "study.db"))
        upgrade_search(sweep.path, study, storage)
        yield study


def label(plan: Plan, number: int) -> str:
    """What a trial's user attribute `rltrain_job` holds. It names the search and the job."""
    assert plan.search
    return f"{plan.search['id']}/{number}"


def check_shared(plan: Plan) -> None:
    """Refuses to join a study whose scores or values cannot be compared with this search's."""
    assert plan.search
    with _storage_faults():
        study, _ = _open(plan, plan.search["storage"])
        fixed = sorted(each for each in plan.overrides if not (is_swept(each) or is_hydra_setting(each)))
        task = hashlib.sha256("\n".join(fixed).encode(errors="replace")).hexdigest()[:8]
        trials = study.get_trials(deepcopy=False)
        if trials and study.user_attrs.get("rltrain_task", task) != task:
            raise ConfigError(
                f"The study {study.study_name} holds a search whose fixed settings differ. {ANOTHER_NAME}"
            )
        for key, ours in space.distributions(plan.overrides).items():
            for theirs in {trial.distributions[key] for trial in trials if key in trial.distributions}:
                try:
                    check_distribution_compatibility(theirs, ours)
                except ValueError:
                    raise ConfigError(
                        f"The study {study.study_name} has other kinds of values for {key}. {ANOTHER_NAME}"
                    ) from None
        study.set_user_attr("rltrain_task", task)


def _open(plan: Plan, url: str) -> tuple[optuna.Study, RDBStorage]:
    assert plan.search
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    with chdir(plan.directory()):
        storage = _open_storage(secrets.resolved(url, "hydra.sweeper.storage"))
    name = plan.search["study_name"] or "rltrain"
    study = optuna.create_study(storage=storage, study_name=name, direction="maximize", load_if_exists=True)
    if study.directions != [StudyDirection.MAXIMIZE]:  # one that exists keeps its own
        raise ConfigError(f"A search seeks the highest return, and the study {name} does not. {ANOTHER_NAME}")
    return study, storage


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


@contextmanager
def _storage_faults() -> Iterator[None]:
    try:
        yield
    except (SQLAlchemyError, OptunaError, ImportError) as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise RunError(f"Cannot use the study's storage: {cause}") from None
