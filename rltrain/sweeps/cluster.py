"""Jobs that submitit runs: on Slurm, or on this machine in the same way."""

import json
import signal
import time
from collections.abc import Callable
from contextlib import chdir
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import submitit
from submitit.core.utils import FailedJobError, UncompletedJobError

from rltrain.base import secrets
from rltrain.base.errors import RunError
from rltrain.config.sweeps import Submitit
from rltrain.sweeps import launchers
from rltrain.sweeps.folder import Job, Sweep
from rltrain.sweeps.slurm import Scheduler
from rltrain.sweeps.worker import POLL_SECONDS, JobProcess

SLURM_POLL_SECONDS, SQUEUE_SECONDS = 2, 30  # the file system and the scheduler have other users
OWN_FAULTS = ("FAILED", "OUT_OF_MEMORY", "COMPLETED")  # any other end is the cluster's doing, or a person's
Handle = submitit.Job[None]


@dataclass
class NodeTask:
    """What submitit calls on a node."""

    sweep: Sweep
    permit: Path
    cores: int | None

    def __call__(self, number: int) -> None:
        if not self.permit.exists():
            return
        heard: set[int] = set()
        requeue = signal.getsignal(signal.SIGUSR2)  # submitit's handler, which would wait for no save
        for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2):
            signal.signal(stop, lambda stop, _: heard.add(stop))
        while True:
            worker = self._train(number, heard)
            code = worker.process.exitcode
            if code <= 128 or not self.permit.exists():
                break
            heard.add(code - 128)
            if signal.SIGUSR2 in heard:
                self.sweep.mark(worker.job, "waiting")
                signal.signal(signal.SIGUSR2, requeue)
                try:
                    signal.raise_signal(signal.SIGUSR2)
                except UncompletedJobError as refusal:
                    return self.sweep.interrupt(worker.job, str(refusal))
            if heard != {signal.SIGTERM}:
                break
            heard.discard(signal.SIGTERM)  # only a warning: now that it is saved, the job goes on
        worker.record_end()

    def checkpoint(self, number: int) -> submitit.helpers.DelayedSubmission:
        """What submitit runs after a requeue: the same call, since the run has its own checkpoint."""
        return submitit.helpers.DelayedSubmission(self, number)

    def _train(self, number: int, heard: set[int]) -> JobProcess:
        worker = JobProcess(self.sweep, self.sweep.job(number), self.cores)
        while worker.process.is_alive():
            if heard or not self.permit.exists():
                worker.stop()
            worker.process.join(POLL_SECONDS)
        return worker


def run(sweep: Sweep, permit: Path, may_continue: Callable[[], bool], jobs: list[Job]) -> None:
    handles = dict(zip([job.number for job in jobs], _submit(sweep, permit, jobs), strict=True))
    launcher = sweep.plan().launcher
    if launchers.kind(launcher) == "slurm":
        _follow_slurm(sweep, may_continue, handles, Scheduler(launcher))
        return
    while handles:
        time.sleep(POLL_SECONDS)
        stopping = not may_continue()
        for number, handle in list(handles.items()):
            if stopping and sweep.job(number).status == "waiting":
                handles.pop(number).cancel(check=False)
            elif handle.done():
                _record_end(sweep, number, handles.pop(number), "FAILED")


def _follow_slurm(
    sweep: Sweep, may_continue: Callable[[], bool], handles: dict[int, Handle], scheduler: Scheduler
) -> None:
    began = next_question = time.monotonic()
    missing: set[str] = set()
    while handles:
        time.sleep(SLURM_POLL_SECONDS)
        if stopping := not may_continue():
            # Again each time, since a job that is pre-empted as it saves goes back into the queue.
            scheduler.cancel_idle([handle.job_id for handle in handles.values()])
        ended: dict[str, str] = {}
        if (now := time.monotonic()) >= next_question or stopping:
            next_question = now + min(SQUEUE_SECONDS, (now - began) / 2)
            if (queued := scheduler.queued()) is not None:
                # Twice in a row, since a job's last words may take a while to cross a network file system.
                missed_before, missing = missing, {handle.job_id for handle in handles.values()} - queued
                ended = scheduler.final_states(missing & missed_before)
        for number, handle in list(handles.items()):
            if stopping and sweep.job(number).status == "waiting":
                del handles[number]  # without a permit it cannot start
            elif handle.job_id in ended:
                _record_end(sweep, number, handles.pop(number), ended[handle.job_id])
            elif handle.paths.result_pickle.exists() and sweep.job(number).has_stopped:
                del handles[number]


def _record_end(sweep: Sweep, number: int, handle: Handle, state: str) -> None:
    """Unless the job could do so itself."""
    job = sweep.job(number)
    if job.has_stopped:
        return
    if state in OWN_FAULTS:
        sweep.fail(job, f"Cluster job {handle.job_id} ended as {state}. See {handle.paths.stderr}.")
    elif state:
        sweep.interrupt(job, f"Cluster job {handle.job_id} ended as {state}.")
    else:
        sweep.interrupt(job, f"Cluster job {handle.job_id} has left the queue. See {handle.paths.stderr}.")


def _submit(sweep: Sweep, permit: Path, jobs: list[Job]) -> list[Handle]:
    plan = sweep.plan()
    kind, options = launchers.kind(plan.launcher), _options(sweep, plan.launcher)
    folder = options.pop("submitit_folder", sweep.path / ".submitit/%j")
    requeues = {}
    if kind == "slurm":
        requeues["slurm_max_num_timeout"] = options.pop("slurm_max_num_timeout")
    task = NodeTask(sweep, permit, launchers.cores_each(plan.launcher, sweep.side_by_side()))
    size = Scheduler(plan.launcher).largest_array() if kind == "slurm" else len(jobs)
    handles: list[Handle] = []
    try:
        with chdir(plan.directory()):
            executor = submitit.AutoExecutor(folder, cluster=kind, **requeues)
            for first in range(0, len(jobs), size):
                if handles:  # one array after another, so that array_parallelism holds for the whole sweep
                    after = {"dependency": f"afterany:{handles[-1].job_id.partition('_')[0]}"}
                    options["slurm_additional_parameters"] = options["slurm_additional_parameters"] | after
                executor.update_parameters(**options)
                handles += executor.map_array(task, [job.number for job in jobs[first : first + size]])
    except (FailedJobError, NameError, ValueError, AssertionError) as error:  # the last three: a bad key
        if handles:
            Scheduler(plan.launcher).cancel_idle([handle.job_id for handle in handles])
        raise RunError(f"The jobs were not submitted: {str(error).strip().splitlines()[0]}") from None
    return handles


def _options(sweep: Sweep, launcher: launchers.Launcher) -> dict[str, Any]:
    """Submitit wants the cluster's name before each key that is particular to it."""
    kind, shared = launchers.kind(launcher), {field.name for field in fields(Submitit)}
    text = json.dumps(secrets.resolved(launcher, "hydra.launcher"))
    settings = json.loads(text.replace(launchers.SWEEP_DIR, json.dumps(str(sweep.path))[1:-1]))
    del settings["_target_"]
    flags = settings | settings.get("additional_parameters", {})
    if any(key.replace("-", "_").startswith("mem_per_") and value for key, value in flags.items()):
        settings.pop("mem_gb", None)  # Slurm takes only one way to ask for memory
    return {key if key in shared else f"{kind}_{key}": value for key, value in settings.items()}
