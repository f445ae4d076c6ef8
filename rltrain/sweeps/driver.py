"""The process in which Hydra's launcher and sweeper run.

It ignores signals, and so do the workers that it starts: if one of them died of a Ctrl-C, joblib would kill
the jobs of all the others before they had saved.
"""

import os
import signal
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from hydra._internal.callbacks import Callbacks
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.sources_registry import SourcesRegistry
from hydra.core.plugins import Plugins
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf, open_dict

from rltrain.config import compose
from rltrain.config.arguments import parse
from rltrain.config.keys import quoted
from rltrain.runs.signals import STOPS
from rltrain.sweeps import cluster, launchers
from rltrain.sweeps.folder import Job, Sweep
from rltrain.sweeps.task import Task

# Jobs have their configs and folders already, so Hydra composes only a ticket with a job's number.
TICKET = [
    "hydra.sweep.subdir=.",
    "hydra.output_subdir=null",
    "hydra/job_logging=none",
    "hydra/hydra_logging=none",
]


class Driver:
    def __init__(self, sweep: Sweep, permit: Path, watcher: int) -> None:
        self.sweep, self.plan = sweep, sweep.plan()
        launcher = self.plan.launcher
        self.side_by_side = self.plan.search["n_jobs"] if self.plan.search else len(sweep.jobs())
        self.task = Task(
            sweep,
            permit,
            cores=launchers.cores_each(launcher, self.side_by_side),
            watcher=watcher if launchers.is_here(launcher) else None,
            requeues=launchers.SUBMITIT in launcher["_target_"],
        )
        self.context = HydraContext(compose.loader(parse([])), Callbacks())

    def config(self, jobs: int = 1) -> DictConfig:
        """Hydra's, for a launch of this many jobs."""
        overrides = [*TICKET, f"hydra.sweep.dir={quoted(str(self.sweep.path))}", "hydra.job.name=rltrain"]
        config = self.context.config_loader.load_configuration(None, overrides, RunMode.MULTIRUN)
        launcher = self.plan.launcher
        if launchers.kind(launcher) == "joblib":
            # Joblib would put jobs in batches once a few have ended quickly.
            launcher = launcher | {"n_jobs": launchers.at_once(launcher, jobs), "batch_size": 1}
        with open_dict(config):
            config.hydra.launcher = OmegaConf.create(launcher)
        return config

    def launch(self, jobs: Sequence[Job]) -> None:
        if jobs := [job for job in jobs if job.status == "waiting"]:
            config = self.config(self.side_by_side if self.plan.search else len(jobs))
            # Workers get a copy of this registry, and refuse one that has our own reader of config files.
            SourcesRegistry.instance().types["file"] = FileConfigSource
            launcher = Plugins.instance().instantiate_launcher(self.context, self.task, config)
            with cluster.followed(self.task, jobs) if self.task.requeues else nullcontext():
                for result in launcher.launch([[f"+job={job.number}"] for job in jobs], 0):
                    _ = result.return_value  # raises a fault around a job; its own are only recorded


def main(folder: str, permit: str, watcher: str) -> None:
    for number in STOPS:
        signal.signal(number, signal.SIG_IGN)
    driver = Driver(Sweep(folder), Path(permit), int(watcher))
    if Path(driver.plan.cwd).is_dir():
        os.chdir(driver.plan.cwd)  # for relative paths in the env's own settings
    driver.launch(driver.sweep.jobs())
    if driver.plan.search:
        from rltrain.sweeps import search

        search.run(driver)


if __name__ == "__main__":
    main(*sys.argv[1:])
