"""Where a sweep's jobs run, and how many at once."""

import copy
import shutil
import sys
from typing import Any

from omegaconf import DictConfig

from rltrain.base import cores
from rltrain.base.errors import ConfigError, require
from rltrain.config import compose

Launcher = dict[str, Any]  # hydra.launcher
SWEEP_DIR = "${hydra.sweep.dir}"
LARGEST_ROUND, CLUSTER_ROUND = 8, 2  # trials that are chosen together learn nothing from each other


def settings(composed: DictConfig) -> Launcher:
    """Resolved, but for the sweep's folder, which may move."""
    movable = copy.deepcopy(composed)
    movable.hydra.sweep.dir = f"\\{SWEEP_DIR}"
    return compose.plain(movable.hydra.launcher, "hydra.launcher")


def check(launcher: Launcher) -> None:
    if kind(launcher) not in ("basic", "joblib", "local", "slurm"):
        raise ConfigError("hydra/launcher must be basic, joblib, slurm, submitit_slurm or submitit_local.")
    if uses_submitit(launcher) and sys.platform == "win32":
        raise ConfigError("Submitit does not work on Windows. hydra/launcher=joblib runs the jobs here.")
    if uses_submitit(launcher):
        require("submitit", "sweep")
    if launcher.get("n_jobs") == 0:
        raise ConfigError("hydra.launcher.n_jobs=0 must be 1 or more, or -1 for a job on each core.")
    for key in ("nodes", "tasks_per_node"):
        if launcher.get(key, 1) != 1:
            raise ConfigError(f"hydra.launcher.{key}={launcher[key]} must be 1: a job is one process.")
    if kind(launcher) == "slurm" and not shutil.which("srun"):
        raise ConfigError("This machine has no Slurm commands. hydra/launcher=joblib runs the jobs here.")


def kind(launcher: Launcher) -> str:
    """basic, joblib, local (submitit's) or slurm."""
    return launcher["_target_"].rpartition(".")[2].removesuffix("Launcher").lower()


def uses_submitit(launcher: Launcher) -> bool:
    return kind(launcher) in ("local", "slurm")


def at_once(launcher: Launcher, jobs: int) -> int:
    if kind(launcher) == "joblib":
        wanted = launcher.get("n_jobs", -1)
        return min(jobs, wanted if wanted > 0 else max(1, cores.available() + 1 + wanted))
    return 1 if kind(launcher) == "basic" else min(jobs, launcher.get("array_parallelism", jobs))


def round_size(launcher: Launcher) -> int:
    """The default of hydra.sweeper.n_jobs."""
    return CLUSTER_ROUND if uses_submitit(launcher) else at_once(launcher, LARGEST_ROUND)


def cores_each(launcher: Launcher, jobs: int) -> int | None:
    """None where Slurm hands them out."""
    return None if kind(launcher) == "slurm" else max(1, cores.available() // at_once(launcher, jobs))
