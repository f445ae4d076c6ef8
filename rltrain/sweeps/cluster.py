"""Jobs that submitit runs: on Slurm, or on this machine in the same way."""

import json
import signal
import subprocess
import time
from collections.abc import Callable, Iterable
from contextlib import chdir, suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import submitit
from submitit.core.utils import FailedJobError, UncompletedJobError
from submitit.slurm.slurm import SlurmInfoWatcher

from rltrain.base.errors import RunError
from rltrain.config.sweeps import Submitit
from rltrain.sweeps import launchers
from rltrain.sweeps.folder import Job, Sweep
from rltrain.sweeps.worker import POLL_SECONDS, Worker

SLURM_POLL_SECONDS, SACCT_SECONDS = 2, 60  # the file system and the scheduler have other users
ENDS = "BOOT_FAIL CANCELLED COMPLETED DEADLINE FAILED NODE_FAIL OUT_OF_MEMORY PREEMPTED TIMEOUT"


@dataclass
class Task:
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
                    return self.sweep.fail(worker.job, str(refusal))
            if heard != {signal.SIGTERM}:
                break
            heard.discard(signal.SIGTERM)  # only a warning: now that it is saved, the job goes on
        worker.record_end()

    def checkpoint(self, number: int) -> submitit.helpers.DelayedSubmission:
        """What submitit runs after a requeue: the same call, since the run has its own checkpoint."""
        return submitit.helpers.DelayedSubmission(self, number)

    def _train(self, number: int, heard: set[int]) -> Worker:
        worker = Worker(self.sweep, self.sweep.job(number), self.cores)
        while worker.process.is_alive():
            if heard or not self.permit.exists():
                worker.stop()
            worker.process.join(POLL_SECONDS)
        return worker


def run(sweep: Sweep, permit: Path, may_continue: Callable[[], bool], jobs: list[Job]) -> None:
    handles = dict(zip([job.number for job in jobs], _submit(sweep, permit, jobs), strict=True))
    on_slurm = launchers.kind(sweep.plan().launcher) == "slurm"
    began = next_question = time.monotonic()
    ended: dict[str, str] = {}
    while handles:
        time.sleep(SLURM_POLL_SECONDS if on_slurm else POLL_SECONDS)
        if not on_slurm:
            ended = {handle.job_id: handle.state for handle in handles.values() if handle.done()}
        elif (now := time.monotonic()) >= next_question:
            ended = slurm_ended(handle.job_id for handle in handles.values())
            next_question = now + min(SACCT_SECONDS, (now - began) / 2)
        stopping = not may_continue()
        for number, handle in list(handles.items()):
            over, job = handle.job_id in ended or handle.paths.result_pickle.exists(), sweep.job(number)
            if job.status == "waiting" and stopping:
                handle.cancel(check=False)
            elif not over:
                continue
            elif job.status in ("waiting", "running"):
                state = ended.get(handle.job_id, "FAILED")
                sweep.fail(job, f"Cluster job {handle.job_id} ended as {state}. See {handle.paths.stderr}.")
            del handles[number]


def slurm_ended(job_ids: Iterable[str]) -> dict[str, str]:
    """The state of each job that will run no more.

    Submitit's `done()` takes SUSPENDED for an end, and never asks again. It also takes PREEMPTED for alive,
    which holds only if the job is back in the queue.
    """
    watcher, ids = SlurmInfoWatcher(), list(job_ids)
    for job_id in ids:
        watcher.register_job(job_id)
    watcher.update()
    states = {job_id: watcher.get_state(job_id, "cache") for job_id in ids}
    ended = {job_id: state for job_id, state in states.items() if state.split()[0] in ENDS.split()}
    queued = []
    with suppress(OSError):
        command = ["squeue", "--noheader", "--array", "--format=%i", f"--jobs={','.join(ended)}"]
        queued = subprocess.run(command, capture_output=True, text=True).stdout.split() if ended else []
    return {job_id: state for job_id, state in ended.items() if job_id not in queued}


def _submit(sweep: Sweep, permit: Path, jobs: list[Job]) -> list[submitit.Job[None]]:
    plan = sweep.plan()
    kind, shared = launchers.kind(plan.launcher), {field.name for field in fields(Submitit)}
    text = json.dumps(plan.launcher).replace(launchers.SWEEP_DIR, json.dumps(str(sweep.path))[1:-1])
    # Submitit wants the cluster's name before each key that is particular to it.
    options: dict[str, Any] = {
        key if key in shared else f"{kind}_{key}": value
        for key, value in json.loads(text).items()
        if key != "_target_"
    }
    folder = options.pop("submitit_folder", sweep.path / ".submitit/%j")
    requeues = {key: options.pop(key) for key in [f"{kind}_max_num_timeout"] if key in options}
    task = Task(sweep, permit, launchers.cores_each(plan.launcher, sweep.side_by_side()))
    try:
        with chdir(plan.directory()):
            executor = submitit.AutoExecutor(folder, cluster=kind, **requeues)
            executor.update_parameters(**options)
            return executor.map_array(task, [job.number for job in jobs])
    except (FailedJobError, NameError, ValueError, AssertionError) as error:  # the last three: a bad key
        raise RunError(f"The jobs were not submitted: {str(error).strip().splitlines()[0]}") from None
