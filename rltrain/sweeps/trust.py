"""Whether a stored sweep may go on. Its plan and its jobs can name more than a run's config does."""

import re
from pathlib import Path
from typing import Any

from rltrain.base import records, secrets
from rltrain.config import trust
from rltrain.config.checks import validate
from rltrain.config.keys import hidden_override
from rltrain.config.sources import Origin
from rltrain.runs.folder import RunFolder
from rltrain.sweeps import launchers
from rltrain.sweeps.folder import Job, Plan, Sweep

# In an override from which a search makes its trials.
NAMES_CODE = re.compile(
    r"wrappers|callbacks|network|_target_|demos|init_from|tracker|hydra(\.job|\.searchpath|=)|[@:$]|\.\.[/\\]"
)


def record_own(plan: Plan, jobs: list[Job]) -> None:
    records.add("trusted", _plan_names(plan))
    for job in jobs:
        if _job_effects(job):
            records.add("trusted", _job_names(job))
        if job.config:
            trust.record_own(validate(job.config, load_parts=False))


def admit(sweep: Sweep, allowed: bool) -> None:
    """Refuses a stranger's sweep that would do more than train shipped parts here, unless it is `allowed`."""
    sweep.is_trusted = True  # to read the plan as it is stored
    plan, jobs, found = sweep.plan(), sweep.jobs(), []
    links = trust.links_out(sweep.path)
    configs = [(job.config, Origin(plan.directory(), {})) for job in jobs if job.config]
    configs += [_stored(sweep.run(job)) for job in jobs if sweep.run(job).holds_run]
    if allowed:
        record_own(plan, jobs)
        for data, origin in configs:
            trust.grant(data, origin)
        return
    if not records.has("trusted", _plan_names(plan)):
        sweep.is_trusted = False
        found += _plan_effects(plan)
    for job in jobs:
        if _job_effects(job) and not records.has("trusted", _job_names(job)):
            sweep.is_trusted = False
            found += _job_effects(job)
    for data, origin in configs:
        if not trust.is_trusted(data, origin):
            sweep.is_trusted = False
            found += trust.effects(data, origin, trust.STARTING)
    if not sweep.is_trusted:
        trust.refuse(sweep.path, found + links)


def _stored(folder: RunFolder) -> tuple[dict[str, Any], Origin]:
    from rltrain.runs.checkpoints import Checkpoints  # late, since it loads PyTorch

    return folder.read_config(), Origin(folder.path, Checkpoints(folder.path).sources())


def _plan_names(plan: Plan) -> Any:
    search = plan.search and [plan.search["sampler"], plan.search["storage"]]
    overrides = list(map(hidden_override, plan.overrides))
    return secrets.hidden([overrides, plan.flags, plan.cwd, plan.launcher, search])


def _job_names(job: Job) -> Any:
    return secrets.hidden([job.name, job.environ, job.changes])


def _plan_effects(plan: Plan) -> list[str]:
    found = [f"read the config files of {flag}" for flag in plan.flags]
    if launchers.uses_submitit(plan.launcher):
        found.append("submit jobs with the launcher's settings in sweep.json")
    if plan.search:
        found += [f"train with {override}" for override in plan.overrides if NAMES_CODE.search(override)]
        sampler = plan.search["sampler"]
        is_flat = not any(isinstance(value, dict | list) for value in sampler.values())
        if not (is_flat and re.fullmatch(r"optuna\.samplers\.\w+Sampler", sampler["_target_"])):
            found.append(f"make the sampler {sampler}")
        found += trust.references(sampler)
        if plan.search["storage"]:
            found.append(f"connect to {plan.search['storage']}")
    return found


def _job_effects(job: Job) -> list[str]:
    found = [f"set the environment variable {name}" for name in job.environ]
    found += [
        f"train with {change}" for change in job.changes if not re.fullmatch(r"[\w.]+=[\w.+-]+", change)
    ]
    if Path(job.name).anchor or ".." in Path(job.name).parts:
        found.append(f"write in {job.name}")
    return found
