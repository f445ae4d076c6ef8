"""Hydra's Optuna sweeper, with a study that outlives the process."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import optuna
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from omegaconf import OmegaConf, open_dict
from optuna.trial import TrialState

from rltrain.base.errors import ConfigError, RunError
from rltrain.config.arguments import parse
from rltrain.sweeps.folder import Job
from rltrain.sweeps.plan import make_job
from rltrain.sweeps.values import is_hydras, key_of

if TYPE_CHECKING:
    from rltrain.sweeps.driver import Driver


class Stopped(Exception):
    """Leaves the round's trials open, for a resume to finish."""


def run(driver: "Driver") -> None:
    """Add trials until there are `n_trials`. The driver has run those that were left over."""
    sweep, settings = driver.sweep, dict(driver.plan.search or {})
    settings["storage"] = settings["storage"] or f"sqlite:///{(sweep.path / 'study.db').as_uri()}?uri=true"
    settings["study_name"] = settings["study_name"] or "rltrain"
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(
        settings["storage"], study_name=settings["study_name"], direction="maximize", load_if_exists=True
    )
    trials = Trials(driver)
    with suppress(Stopped):
        trials.close_open_ones(study)
        settings["n_trials"] -= len(sweep.jobs())
        if settings["sampler"].get("seed") is not None:  # or it would propose its first trials again
            settings["sampler"] = settings["sampler"] | {
                "seed": settings["sampler"]["seed"] + len(study.trials)
            }
        config = driver.config()
        with open_dict(config):
            config.hydra.sweeper = OmegaConf.create(settings)
        sweeper: Any = Plugins.instance().instantiate_sweeper(
            hydra_context=driver.context, task_function=driver.task, config=config
        )
        sweeper.sweeper.launcher = trials
        try:
            sweeper.sweep([override for override in driver.plan.overrides if not is_hydras(override)])
        except ValueError:
            if any(job.status != "failed" for job in sweep.jobs()):  # or else it only misses a best trial
                raise


@dataclass
class Trials:
    """Stands in for the sweeper's launcher, to make a job of each trial."""

    driver: "Driver"

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> list[JobReturn]:
        sweep = self.driver.sweep
        first = len(sweep.jobs())
        jobs = [self._job(number, list(each)) for number, each in enumerate(job_overrides, first)]
        for job in jobs:
            sweep.write(job)
        self.driver.launch(jobs)
        results = [self._result(job) for job in sweep.jobs(first)]
        return [
            JobReturn(
                status=JobStatus.COMPLETED if isinstance(result, float) else JobStatus.FAILED,
                _return_value=result,
            )
            for result in results
        ]

    def close_open_ones(self, study: optuna.Study) -> None:
        """Tell the study how the trials of an interrupted round ended."""
        results = [(set(job.overrides), self._result(job)) for job in self.driver.sweep.jobs()]
        for trial in study.get_trials(states=(TrialState.RUNNING,)):
            chosen = {f"{key}={value}" for key, value in trial.params.items()}
            result = next((result for overrides, result in results if chosen and chosen <= overrides), None)
            if isinstance(result, float):
                study.tell(trial.number, result)
            elif result:
                study.tell(trial.number, state=TrialState.FAIL)

    def _job(self, number: int, overrides: list[str]) -> Job:
        plan, name = self.driver.plan, f"trial={number:03}"
        order = [key_of(override) for override in plan.overrides]
        overrides += filter(is_hydras, plan.overrides)
        overrides.sort(key=lambda override: order.index(key_of(override)))
        try:
            return make_job(number, name, overrides, parse(plan.flags))
        except ConfigError as error:
            return Job(number, name, overrides, status="failed", error=str(error))

    def _result(self, job: Job) -> float | RunError:
        if job.status == "failed":
            return RunError(
                f"More trials of a round failed than hydra.sweeper.max_failure_rate allows: {job.error}"
            )
        if job.status != "finished":
            raise Stopped
        best = self.driver.sweep.run(job).read_summary().get("best_return")
        return RunError(f"{job.name} has no score.") if best is None else float(best)
