"""Getting a sweep that exists ready to go on."""

import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from rltrain.base.errors import ConfigError, suggest
from rltrain.config import changes, compose
from rltrain.config.arguments import parse
from rltrain.config.keys import as_typed, flatten_keys, parse_override
from rltrain.config.schema import Config
from rltrain.runs.folder import RunFolder
from rltrain.sweeps import launchers
from rltrain.sweeps.folder import Job, Plan, Sweep
from rltrain.sweeps.jobs import blaming
from rltrain.sweeps.overrides import is_hydra_setting, key_of
from rltrain.sweeps.plan import check_search


def prepare(sweep: Sweep, overrides: Sequence[str]) -> None:
    """Set every unfinished job waiting. Nothing is written unless every override suits every job."""
    plan, jobs = sweep.plan(), sweep.jobs()
    own = [override for override in overrides if not is_hydra_setting(override)]
    _change_plan(plan, [as_typed(override) for override in overrides if is_hydra_setting(override)])
    if own and plan.search:
        raise ConfigError(
            f"{key_of(own[0])} cannot change within a search, whose trials must stay comparable."
        )
    running = [sweep.run(job) for job in jobs if job.status == "running"]
    with ThreadPoolExecutor(max(1, len(running))) as pool:  # together, since without flock each takes a while
        list(pool.map(_check_idle, running))
    if own:
        for job in jobs:
            with blaming(job.name):
                _change_job(sweep, job, own)
    sweep.write_plan(plan)
    for job in jobs:
        if plan.search and job.has_ended:  # the study has its answer
            continue
        # By the run's own word, since the sweep may have been killed before it heard of the end.
        is_done = sweep.run(job).read_summary().get("status") == "finished" and not job.changes
        sweep.mark(job, "finished" if is_done else "waiting")


def _check_idle(folder: RunFolder) -> None:
    """Refuses a job that still trains, as it can on a cluster."""
    if folder.path.is_dir():
        with folder.locked():
            pass


def _change_job(sweep: Sweep, job: Job, overrides: list[str]) -> None:
    """A run's own config changes only when it trains on, or a report would credit it with the new one."""
    folder = sweep.run(job)
    stored = changes.apply(folder.read_config() if folder.holds_run else job.config, [])
    config = changes.apply(changes.apply(stored.plain(), job.changes).plain(), overrides)
    changes.check_resumable(stored, config)
    job.config, job.changes = config.plain(), _overrides_between(stored, config) if folder.holds_run else []


def _overrides_between(stored: Config, wanted: Config) -> list[str]:
    """Unlike those that were typed, they mean the same in any directory."""
    before, after = flatten_keys(stored.plain()), flatten_keys(wanted.plain())
    keys = {key for key in after if after[key] != before.get(key) and not key.startswith("usual")}
    if "train.epochs" in keys:
        keys.add("train.total_steps")  # which train.epochs alone would unset
    return [f"{key}={json.dumps(after[key], ensure_ascii=False)}" for key in sorted(keys)]


def _change_plan(plan: Plan, overrides: list[str]) -> None:
    """Another launcher, other settings for it, or more trials."""
    usual_round = launchers.round_size(plan.launcher)
    for override in sorted(overrides, key=lambda override: key_of(override) != "hydra/launcher"):
        key, value = key_of(override), parse_override(override).value()
        group, _, name = key.rpartition(".")
        if key == "hydra/launcher":
            plan.launcher = launchers.settings(compose.compose(parse([*plan.flags, override])))
        elif group == "hydra.launcher":
            if name not in plan.launcher:
                known = [f"{group}.{name}" for name in plan.launcher]
                raise ConfigError(f"Unknown key {key}. {suggest(key, known)}")
            if type(plan.launcher[name]) is int and type(value) is not int:
                raise ConfigError(f"{override} must be a whole number.")
            plan.launcher[name] = value
        elif plan.search and key in ("hydra.sweeper.n_trials", "hydra.sweeper.n_jobs"):
            plan.search[name] = value
        else:
            raise ConfigError(f"{key} cannot change on resume.")
    launchers.check(plan.launcher)
    if plan.search:
        chosen = "hydra.sweeper.n_jobs" in map(key_of, [*plan.overrides, *overrides])
        if plan.search["n_jobs"] == usual_round and not chosen:
            plan.search["n_jobs"] = launchers.round_size(plan.launcher)  # or more workers would stand idle
        check_search(plan.search)
