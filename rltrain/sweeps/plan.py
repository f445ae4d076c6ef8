"""From a command line to a sweep's folder, with every job checked before the first starts."""

import uuid
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from rltrain.base.errors import ConfigError, require
from rltrain.config import compose
from rltrain.config.arguments import Arguments
from rltrain.config.checks import validate
from rltrain.config.folder_names import folder_name
from rltrain.config.keys import as_typed
from rltrain.runs.admission import admit_demos
from rltrain.sweeps import launchers
from rltrain.sweeps.folder import Job, Plan, Sweep
from rltrain.sweeps.jobs import blaming, check_all, make_job
from rltrain.sweeps.overrides import checked, combinations, first_choice, is_swept, key_of, latest
from rltrain.sweeps.trust import record_own

SEARCH_LIMITS = {"n_trials": 100_000, "n_jobs": 10_000}


def create(arguments: Arguments) -> Sweep:
    composed = compose.compose(first_job(arguments))
    if composed.hydra.job.chdir or composed.hydra.callbacks:
        raise ConfigError("A sweep supports neither hydra.job.chdir nor hydra.callbacks.")
    with compose.resolving(composed, arguments):
        overrides = _overrides(composed, arguments)
        plan = Plan(overrides, arguments.config_flags(), str(Path.cwd()), launchers.settings(composed))
        launchers.check(plan.launcher)
        plan.search = _search(composed, plan)
    jobs = _extremes(plan, arguments) if plan.search else _grid(plan, arguments)
    name = folder_name(composed, arguments, "sweep.dir", [job.config for job in jobs])
    if name:
        Sweep(name).check_unused()
    elif "hydra.run.dir" in map(key_of, arguments.overrides):
        raise ConfigError("A sweep's folder is hydra.sweep.dir, not hydra.run.dir.")
    for job in jobs:
        admit_demos(validate(job.config, load_parts=False), arguments.flags.trust)
    check_all(jobs, plan)
    if plan.search and plan.search["storage"]:
        from rltrain.sweeps import study

        study.check_shared(plan)
    sweep = Sweep.create(name, plan, [] if plan.search else jobs)
    sweep.is_trusted = True
    record_own(plan, jobs)
    return sweep


def first_job(arguments: Arguments) -> Arguments:
    """With the sweep's launcher and sweeper, so that its `hydra` section is the sweep's."""
    overrides, space = _without_search(arguments)
    firsts = [*space, *(first_choice(checked(override, arguments)) for override in overrides)]
    # A config file may choose a launcher too, and that decides which of its keys exist.
    groups = [override for override in firsts if "." not in key_of(override) or "searchpath" in override]
    chosen = compose.compose(arguments.for_job(groups)).hydra.runtime.choices["hydra/launcher"]
    if chosen == "basic" and "hydra/launcher=basic" not in firsts:
        firsts.insert(0, "hydra/launcher=joblib")
    return arguments.for_job(firsts)


def _grid(plan: Plan, arguments: Arguments) -> list[Job]:
    jobs = []
    for number, (name, varied, overrides) in enumerate(combinations(plan.overrides)):
        with blaming(" ".join(varied)):
            jobs.append(make_job(number, name, overrides, arguments))
    folders = {Path(job.name) for job in jobs}
    inside = all(folder.name and not folder.anchor and ".." not in folder.parts for folder in folders)
    if len(folders) < len(jobs) or not inside:
        raise ConfigError("hydra.sweep.subdir must give each job a folder of its own, inside the sweep's.")
    return jobs


def _extremes(plan: Plan, arguments: Arguments) -> list[Job]:
    """Stand-ins for a search's trials, to check."""
    from rltrain.sweeps import space

    assert plan.search
    space.sampler(plan.search["sampler"])
    jobs = [make_job(number, "", row, arguments) for number, row in enumerate(space.extremes(plan.overrides))]
    if any(job.config["eval"]["episodes"] == 0 for job in jobs):
        raise ConfigError("A search needs evaluation: set eval.episodes to 1 or more.")
    if len({job.config["eval"]["test_episodes"] == 0 for job in jobs}) > 1:
        raise ConfigError("Some trials would have no held-out score: set eval.test_episodes to 1 or more.")
    if any(job.name for job in jobs):
        raise ConfigError("A search names its own folders, so hydra.sweep.subdir cannot be set.")
    return jobs


def _overrides(composed: DictConfig, arguments: Arguments) -> list[str]:
    """Those of `hydra.sweeper.params`, and the command's, which win."""
    overrides, space = _without_search(arguments)
    sweeper = compose.plain(composed.hydra.sweeper, "hydra.sweeper")
    params = [
        as_typed(f"{key}={value}", sweep=True)
        for key, value in (sweeper.get("params") or {}).items()
        # An agent's space covers its usual noise, and the command may have chosen another.
        if not (space and key.startswith("noise.")) or key.removeprefix("noise.") in composed.noise
    ]
    given = set(map(key_of, overrides))
    overrides += [override for override in params if key_of(override) not in given]
    return [checked(override, arguments) for override in overrides]


def _without_search(arguments: Arguments) -> tuple[list[str], list[str]]:
    """The overrides but for `search=NAME`, and those that load that space."""
    overrides = latest(arguments.overrides)
    given = {key_of(override): override.partition("=")[2] for override in overrides}
    if (name := given.get("search")) is None:
        return overrides, []
    compose.check_option("search", name, arguments)
    agent = [f"agent={name}"] if "agent" not in given and name in arguments.options("agent") else []
    others = [override for override in overrides if key_of(override) != "search"]
    return [*agent, *others], ["hydra/sweeper=optuna", f"+search@hydra.sweeper.params={name}"]


def _search(composed: DictConfig, plan: Plan) -> dict[str, Any] | None:
    """Optuna's settings, if this is a search."""
    sweeper: Any = compose.plain(composed.hydra.sweeper, "hydra.sweeper")
    if sweeper["_target_"].endswith(".BasicSweeper"):
        return None
    if not sweeper["_target_"].endswith("OptunaSweeper"):
        raise ConfigError("hydra/sweeper must be basic or optuna.")
    if sweeper["search_space"] or sweeper["custom_search_space"]:
        raise ConfigError("Give the search space as overrides, in hydra.sweeper.params or with search=NAME.")
    if sweeper["sampler"]["_target_"].endswith("GridSampler"):
        raise ConfigError("A grid needs no Optuna: -m alone runs every combination.")
    if not any(map(is_swept, plan.overrides)):
        raise ConfigError(
            'There is nothing to search. Add search=AGENT, or a range: "agent.gamma=interval(0.9,0.999)".'
        )
    if sweeper["direction"] != "maximize":
        raise ConfigError("A search seeks the highest return, so hydra.sweeper.direction must be maximize.")
    if sweeper["n_jobs"] is None:
        sweeper["n_jobs"] = launchers.round_size(plan.launcher)
    check_search(sweeper)
    search_id = uuid.uuid4().hex[:8]  # tells this search's trials from others in the same storage
    if sweeper["storage"] and not sweeper["study_name"]:
        sweeper["study_name"] = f"rltrain-{search_id}"
    return sweeper | {"params": None, "id": search_id}


def check_search(search: dict[str, Any]) -> None:
    for key, most in SEARCH_LIMITS.items():
        if type(search[key]) is not int or not 1 <= search[key] <= most:
            raise ConfigError(f"hydra.sweeper.{key}={search[key]} must be a whole number from 1 to {most:,}.")
    if not 0 <= search["max_failure_rate"] <= 1:
        raise ConfigError("hydra.sweeper.max_failure_rate must be a share, from 0 to 1.")
    require("optuna", "sweep")
