"""Hydra's launchers: which one a sweep gets, and how many jobs it runs at once."""

import importlib.util
import shutil
from collections.abc import Sequence
from typing import Any

from omegaconf import DictConfig, OmegaConf

from rltrain.base.cores import available as cores
from rltrain.base.errors import ConfigError, install_hint

Launcher = dict[str, Any]  # hydra.launcher
JOBLIB, SUBMITIT, OPTUNA = "hydra_joblib_launcher", "hydra_submitit_launcher", "hydra_optuna_sweeper"
LARGEST_ROUND = 8  # trials that are chosen together learn nothing from each other
PLUGINS_ROUND = 2  # the default of hydra.sweeper.n_jobs
NEEDS = {
    "hydra.launcher.n_jobs=": JOBLIB,
    "hydra/launcher=joblib": JOBLIB,
    "hydra/launcher=slurm": SUBMITIT,
    "hydra/launcher=submitit": SUBMITIT,
    "hydra/sweeper=optuna": OPTUNA,
    "search=": OPTUNA,
}


def is_installed(plugin: str) -> bool:
    return all(map(importlib.util.find_spec, ("hydra_plugins", f"hydra_plugins.{plugin}")))


def check_installed(overrides: Sequence[str]) -> None:
    for override in overrides:
        if any(override.startswith(start) and not is_installed(plugin) for start, plugin in NEEDS.items()):
            raise ConfigError(f"{override} needs the sweep extra. {install_hint('sweep')}")


def settings(composed: DictConfig) -> Launcher:
    """Resolved, but for a path within the sweep's folder, which may move."""
    raw: Any = OmegaConf.to_container(composed.hydra.launcher)
    return {
        key: value if "${hydra.sweep.dir}" in str(value) else _plain(composed.hydra.launcher[key])
        for key, value in raw.items()
    }


def check(launcher: Launcher) -> None:
    if launcher.get("n_jobs") == 0:
        raise ConfigError("hydra.launcher.n_jobs=0 must be 1 or more, or -1 for a job on each core.")
    for key in ("nodes", "tasks_per_node"):
        if launcher.get(key, 1) != 1:
            raise ConfigError(f"hydra.launcher.{key}={launcher[key]} must be 1: a job is one process.")
    for plugin in (JOBLIB, SUBMITIT):
        if plugin in launcher["_target_"] and not is_installed(plugin):
            raise ConfigError(
                f"This sweep needs hydra/launcher=basic, or the sweep extra. {install_hint('sweep')}"
            )
    if kind(launcher) == "slurm" and not shutil.which("srun"):
        raise ConfigError("This machine has no Slurm commands. hydra/launcher=joblib runs the jobs here.")


def kind(launcher: Launcher) -> str:
    """basic, joblib, local (submitit's), slurm, or that of another plugin."""
    return launcher["_target_"].rpartition(".")[2].removesuffix("Launcher").lower()


def at_once(launcher: Launcher, jobs: int) -> int:
    if kind(launcher) == "joblib":
        import joblib

        return min(jobs, joblib.effective_n_jobs(launcher["n_jobs"]))
    return 1 if kind(launcher) == "basic" else min(jobs, launcher.get("array_parallelism", jobs))


def round_size(launcher: Launcher) -> int:
    """How many trials a search runs together, unless it is told."""
    return at_once(launcher, LARGEST_ROUND) if kind(launcher) in ("basic", "joblib") else PLUGINS_ROUND


def is_here(launcher: Launcher) -> bool:
    return kind(launcher) in ("basic", "joblib", "local")


def cores_each(launcher: Launcher, jobs: int) -> int | None:
    """None where a scheduler hands them out."""
    return max(1, _cores_here() // at_once(launcher, jobs)) if is_here(launcher) else None


def _cores_here() -> int:
    if is_installed(JOBLIB):
        import joblib

        return joblib.cpu_count()  # knows a container's quota
    return cores()


def _plain(value: Any) -> Any:
    return OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value
