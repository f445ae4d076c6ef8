"""Proposing a search's jobs, a round at a time, and telling the study their scores."""

from collections.abc import Callable
from contextlib import chdir
from typing import Any

import optuna
from omegaconf import OmegaConf
from optuna.trial import FrozenTrial, TrialState

from rltrain.base.errors import ConfigError, RunError
from rltrain.base.files import write_text
from rltrain.config.arguments import parse
from rltrain.config.keys import parse_override
from rltrain.sweeps import space
from rltrain.sweeps.folder import Job, Plan, Sweep
from rltrain.sweeps.jobs import make_job
from rltrain.sweeps.overrides import key_of
from rltrain.sweeps.study import label, opened
from rltrain.training.constraints import misses_constraints


def run(sweep: Sweep, launch: Callable[[list[Job]], None], may_continue: Callable[[], bool]) -> None:
    """Add trials until there are `n_trials`. Those that an earlier launch left have been run by now."""
    with opened(sweep) as study:
        plan = sweep.plan()
        assert plan.search
        study.sampler = space.sampler(plan.search["sampler"])
        _tell(study, sweep)
        while may_continue() and all(job.has_ended for job in sweep.jobs()):
            first, size = len(sweep.jobs()), plan.search["n_jobs"]
            start = first - first % size  # the round may have been cut short, by a kill or by n_trials
            last = min(start + size, plan.search["n_trials"])
            if first >= last:
                break
            trials = _propose(study, plan, range(start, last), first)
            earlier = [job for job in sweep.jobs() if job.config]
            jobs = [_job_for(trial, plan, number, earlier) for number, trial in enumerate(trials, first)]
            for job in jobs:
                sweep.write(job)
            if waiting := [job for job in jobs if job.status == "waiting"]:
                launch(waiting)
            _tell(study, sweep)
            _check_failures(sweep.jobs(first), plan.search["max_failure_rate"])


def _propose(study: optuna.Study, plan: Plan, whole_round: range, first: int) -> list[FrozenTrial]:
    """The round's trials from `first` on.

    They are drawn in a copy of the study, in which no trial of this round has a score yet. So they are the
    same wherever the search was cut, and each reaches the storage whole, with its label.
    """
    assert plan.search
    labels, trials = {label(plan, number): number for number in whole_round}, {}
    draft = optuna.create_study(direction="maximize")
    for trial in study.get_trials():
        if (number := labels.get(trial.user_attrs.get("rltrain_job", ""))) is not None:
            trial.state, trial.values, trial.datetime_complete = TrialState.RUNNING, None, None
            trials[number] = trial
        draft.add_trial(trial)
    for number in range(first, whole_round.stop):
        if number not in trials:
            draft.sampler = space.sampler(plan.search["sampler"], number)
            draft.ask(space.distributions(plan.overrides)).set_user_attr("rltrain_job", label(plan, number))
            trials[number] = draft.get_trials(deepcopy=False)[-1]
            study.add_trial(trials[number])
    return [trials[number] for number in range(first, whole_round.stop)]


def _job_for(trial: FrozenTrial, plan: Plan, number: int, earlier: list[Job]) -> Job:
    name, overrides = f"trial={number:03}", space.filled(plan.overrides, trial.params)
    try:
        with chdir(plan.directory()):
            job = make_job(number, name, overrides, parse(plan.flags))
            # Config files and defaults may have changed since the search began, and its trials must not.
            if model := next((other for other in earlier if _groups(other) == _groups(job)), None):
                model_today = make_job(model.number, model.name, model.overrides, parse(plan.flags))
                job.config = _varied(model.config, model_today.config, job.config)
            return job
    except ConfigError as error:
        return Job(number, name, overrides, status="failed", error=str(error))


def _groups(job: Job) -> list[str]:
    """The overrides that choose its config files."""
    return [each for each in job.overrides if "." not in key_of(each) and key_of(each) != "seed"]


def _varied(base: Any, before: Any, after: Any) -> Any:
    """`base`, with whatever differs from `before` to `after`."""
    if before == after:
        return base
    if not all(isinstance(each, dict) for each in (base, before, after)):
        return after
    changed = [key for key in after if key not in before or before[key] != after[key]]
    kept = {key: value for key, value in base.items() if key in after or key not in before}
    return kept | {key: _varied(base.get(key), before.get(key, ...), after[key]) for key in changed}


def _tell(study: optuna.Study, sweep: Sweep) -> None:
    """Close each open trial whose job has ended, and write down this search's best."""
    plan, scores = sweep.plan(), sweep.scores()
    ended = {label(plan, job.number): job for job in sweep.jobs() if job.has_ended}
    for trial in study.get_trials(deepcopy=False, states=[TrialState.RUNNING]):
        if job := ended.get(trial.user_attrs.get("rltrain_job", "")):
            if job.name in scores:
                study.tell(trial.number, scores[job.name])
            elif job.status == "finished" and misses_constraints(sweep.run(job).read_summary()):
                study.tell(trial.number, state=TrialState.PRUNED)  # TPE avoids these, and ignores a failure
            else:
                study.tell(trial.number, state=TrialState.FAIL)
    if scored := [job for job in ended.values() if job.name in scores]:
        best, swept = max(scored, key=lambda job: scores[job.name]), space.distributions(plan.overrides)
        given = {each.partition("=")[0]: parse_override(each).value() for each in best.overrides}
        params = {key: given[key] for key in swept}
        results = {"name": "optuna", "best_params": params, "best_value": scores[best.name]}
        write_text(sweep.path / "optimization_results.yaml", OmegaConf.to_yaml(results))


def _check_failures(jobs: list[Job], limit: float) -> None:
    errors = [job.error for job in jobs if job.status == "failed"]
    if limit and len(errors) / len(jobs) > limit:
        raise RunError(
            f"More trials of a round failed than hydra.sweeper.max_failure_rate allows: {errors[0]}"
        )
