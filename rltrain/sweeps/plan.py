"""From a command line to a sweep's folder, with every job checked before the first starts."""

import itertools
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, ListConfig, OmegaConf

from rltrain.base.errors import ConfigError
from rltrain.config import compose
from rltrain.config.arguments import Arguments
from rltrain.config.keys import as_typed, parse_override
from rltrain.sweeps import checks, launchers
from rltrain.sweeps.folder import Job, Plan, Sweep
from rltrain.sweeps.values import choices, is_swept, key_of, latest, names, spelled_out

HYDRAS_SWEEP = {"dir": "multirun/${now:%Y-%m-%d}/${now:%H-%M-%S}", "subdir": "${hydra.job.num}"}


def create(arguments: Arguments) -> Sweep:
    composed = compose.compose(first_job(arguments))
    if composed.hydra.job.chdir or composed.hydra.callbacks:
        raise ConfigError("A sweep supports neither hydra.job.chdir nor hydra.callbacks.")
    if "hydra.run.dir" in map(key_of, arguments.overrides) and not _is_set(composed, "dir"):
        raise ConfigError("A sweep's folder is hydra.sweep.dir, not hydra.run.dir.")
    with compose.resolving(composed, arguments):
        path = Path(composed.hydra.sweep.dir) if _is_set(composed, "dir") else None
        overrides = _overrides(composed, arguments)
        plan = Plan(overrides, arguments.config_flags(), str(Path.cwd()), launchers.settings(composed))
        plan.search = _search(composed, plan)
    if path:
        Sweep(path).check_unused()
    launchers.check(plan.launcher)
    jobs = _extremes(plan, arguments) if plan.search else _grid(plan, arguments)
    checks.check_all(jobs, plan)
    return Sweep.create(path, plan, [] if plan.search else jobs)


def first_job(arguments: Arguments) -> Arguments:
    """With the sweep's launcher and sweeper, so that its `hydra` section is the sweep's."""
    launchers.check_installed(arguments.overrides)
    overrides, space = _without_search(arguments)
    firsts = [*space, *(choices(override, arguments)[0] for override in overrides)]
    # A config file may choose a launcher too, and that decides which of its keys exist.
    groups = [override for override in firsts if "." not in key_of(override) or "searchpath" in override]
    chosen = compose.compose(arguments.for_job(groups)).hydra.runtime.choices["hydra/launcher"]
    if (
        chosen == "basic"
        and "hydra/launcher=basic" not in firsts
        and launchers.is_installed(launchers.JOBLIB)
    ):
        firsts.insert(0, "hydra/launcher=joblib")
    return arguments.for_job(firsts)


def make_job(number: int, name: str, overrides: list[str], arguments: Arguments) -> Job:
    """`name` is its folder's, unless `hydra.sweep.subdir` is set."""
    own = arguments.for_job([override for override in overrides if not _steers(override)])
    composed = compose.compose(own)
    composed.hydra.job.num, composed.hydra.job.id = number, str(number)
    config = compose.to_config(composed, own)
    with compose.resolving(composed, own):
        name = composed.hydra.sweep.subdir if _is_set(composed, "subdir") else name
        environ = {key: str(value) for key, value in composed.hydra.job.env_set.items()}
    return Job(number, str(name), overrides, config.plain(), environ)


def _grid(plan: Plan, arguments: Arguments) -> list[Job]:
    for override in plan.overrides:
        if parse_override(override).is_interval_sweep():
            raise ConfigError(f"{override} has no list of values. Add hydra/sweeper=optuna to search it.")
    columns = [choices(override, arguments) for override in plan.overrides]
    rows = [list(row) for row in itertools.product(*columns)]
    varied = [[value for value, column in zip(row, columns, strict=True) if len(column) > 1] for row in rows]
    jobs = []
    for number, name in enumerate(names(varied)):
        with checks.naming(" ".join(varied[number])):
            jobs.append(make_job(number, name, rows[number], arguments))
    folders = {Path(job.name) for job in jobs}
    if len(folders) < len(jobs) or any(
        not folder.name or folder.anchor or ".." in folder.parts for folder in folders
    ):
        raise ConfigError("hydra.sweep.subdir must give each job a folder of its own, inside the sweep's.")
    return jobs


def _extremes(plan: Plan, arguments: Arguments) -> list[Job]:
    """Stand-ins for a search's trials, which between them have every choice and both ends of every range."""
    columns = [choices(override, arguments) for override in plan.overrides]
    columns = [
        [column[0], column[-1]] if parse_override(override).is_range_sweep() else column
        for override, column in zip(plan.overrides, columns, strict=True)
    ]
    rows = [[column[min(i, len(column) - 1)] for column in columns] for i in range(max(map(len, columns)))]
    jobs = [make_job(number, "", row, arguments) for number, row in enumerate(rows)]
    if any(job.config["eval"]["episodes"] == 0 for job in jobs):
        raise ConfigError("A search needs evaluation: set eval.episodes to 1 or more.")
    if any(job.name for job in jobs):
        raise ConfigError("A search names its own folders, so hydra.sweep.subdir cannot be set.")
    return jobs


def _overrides(composed: DictConfig, arguments: Arguments) -> list[str]:
    """Those of `hydra.sweeper.params`, and the command's, which win."""
    overrides, space = _without_search(arguments)
    params = [
        as_typed(f"{key}={value}", sweep=True)
        for key, value in (composed.hydra.sweeper.get("params") or {}).items()
        # An agent's space covers its usual noise, and the command may have chosen another.
        if not (space and key.startswith("noise.")) or key.removeprefix("noise.") in composed.noise
    ]
    given = set(map(key_of, overrides))
    overrides += [override for override in params if key_of(override) not in given]
    return [spelled_out(override, arguments) for override in overrides]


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
    """Optuna's settings, with defaults that suit training in place of its plugin's."""
    sweeper: Any = OmegaConf.to_container(composed.hydra.sweeper, resolve=True, enum_to_str=True)
    if sweeper["_target_"].endswith(".BasicSweeper"):
        return None
    if launchers.OPTUNA not in sweeper["_target_"]:
        raise ConfigError("hydra/sweeper must be basic or optuna.")
    if sweeper["search_space"] or sweeper["custom_search_space"]:
        raise ConfigError("Give the search space as overrides, in hydra.sweeper.params or with search=NAME.")
    if sweeper["sampler"]["_target_"].endswith("GridSampler"):
        raise ConfigError("A grid needs no Optuna: -m alone runs every combination.")
    if not any(map(is_swept, plan.overrides)):
        raise ConfigError(
            "There is nothing to search. Add search=AGENT, or a range: 'agent.gamma=interval(0.9,0.999)'."
        )
    if not isinstance(composed.hydra.sweeper.direction, str | ListConfig):  # so nobody chose it
        sweeper["direction"] = "maximize"
    if sweeper["direction"] != "maximize":
        raise ConfigError("A search seeks the highest return, so hydra.sweeper.direction must be maximize.")
    for key in ("n_trials", "n_jobs"):
        if sweeper[key] < 1:
            raise ConfigError(f"hydra.sweeper.{key}={sweeper[key]} must be 1 or more.")
    chosen = "hydra.sweeper.n_jobs" in map(key_of, plan.overrides)
    if sweeper["n_jobs"] == launchers.PLUGINS_ROUND and not chosen:
        sweeper["n_jobs"] = launchers.round_size(plan.launcher)
    return sweeper | {"params": None, "max_failure_rate": sweeper["max_failure_rate"] or 1.0}


def _is_set(composed: DictConfig, key: str) -> bool:
    raw: Any = OmegaConf.to_container(composed.hydra.sweep)
    return raw[key] != HYDRAS_SWEEP[key]


def _steers(override: str) -> bool:
    """Whether it is for the launcher or the sweeper, which a job has no use for."""
    return key_of(override).startswith(("hydra.launcher", "hydra.sweeper", "hydra/sweeper/"))
