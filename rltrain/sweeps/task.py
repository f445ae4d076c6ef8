"""One job, as a launcher runs it.

It trains in a child process. So nothing of it stays in a worker that runs the next job, and a crash takes no
other job along. On Linux the child is a fork, and the worker's imports serve every job.
"""

import faulthandler
import gc
import importlib
import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import FrameType

import psutil
from omegaconf import DictConfig

from rltrain.base.errors import ConfigError, Interrupted, RunError
from rltrain.config import changes
from rltrain.config.checks import validate
from rltrain.config.schema import Config
from rltrain.runs.console import Summary
from rltrain.runs.folder import RunFolder
from rltrain.runs.signals import STOPS
from rltrain.sweeps.folder import Job, Sweep

PATIENCE = 0.2  # seconds between looks at whether to stop


@dataclass
class Task:
    sweep: Sweep
    permit: Path
    cores: int | None
    watcher: int | None  # the process with which jobs end; on a cluster they outlive it
    requeues: bool  # whether submitit runs it

    def __call__(self, ticket: DictConfig) -> None:
        job = self.sweep.job(ticket.job)
        if not self.may_run():
            return
        self.sweep.mark(job, "running")
        _preload()
        if self.requeues:
            self._serve_scheduler(job)
        else:
            self._record(job, self._supervise(job, set()))

    def may_run(self) -> bool:
        try:
            orphaned = self.watcher and psutil.Process(self.watcher).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            orphaned = True
        return self.permit.exists() and not orphaned

    def _serve_scheduler(self, job: Job) -> None:
        with _hearing(signal.SIGINT, signal.SIGTERM, signal.SIGUSR2) as heard:
            code = self._supervise(job, heard)
            # Slurm's SIGTERM only warns. Saved, the job goes on until it is requeued or killed.
            while code == 128 + signal.SIGTERM and heard <= {signal.SIGTERM} and self.may_run():
                heard.clear()
                code = self._supervise(job, heard)
        if code > 128 and signal.SIGUSR2 in {*heard, code - 128} and self.may_run():
            self.sweep.mark(job, "waiting")
            signal.raise_signal(signal.SIGUSR2)  # submitit's handler requeues, and waits for no save
        else:
            self._record(job, code)

    def _supervise(self, job: Job, heard: set[int]) -> int:
        """The child's exit code."""
        multiprocessing.set_start_method(None, force=True)  # joblib's own would be passed on to env workers
        context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
        child = context.Process(target=_work, args=(self.sweep, job, self.cores))  # type: ignore[attr-defined]
        child.start()
        while child.exitcode is None:
            if heard or not self.may_run():
                child.terminate()  # each time round, since a child that is just starting may not hear it
            child.join(PATIENCE)
        return child.exitcode

    def _record(self, job: Job, code: int) -> None:
        with suppress(OSError):
            if not self.sweep.output_file(job).stat().st_size:
                self.sweep.output_file(job).unlink()
        if code == 0 and self.sweep.run(job).read_summary().get("status") == "finished":
            job.changes = []
            self.sweep.mark(job, "finished")
        elif code - 128 in STOPS or -code in STOPS:
            self.sweep.mark(job, "interrupted")
        else:
            fail(self.sweep, job, self.sweep.job(job.number).error or _cause(code))


@contextmanager
def _hearing(*numbers: int) -> Iterator[set[int]]:
    """Collects these signals instead of acting on them."""
    heard: set[int] = set()
    before = {number: signal.signal(number, lambda number, _: heard.add(number)) for number in numbers}
    try:
        yield heard
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def fail(sweep: Sweep, job: Job, error: str) -> None:
    """Also in the run's own summary, where the job could not say it itself."""
    folder = sweep.run(job)
    with suppress(OSError, ConfigError):
        summary = folder.read_summary() or _begin_run(folder, validate(job.config))
        if summary.get("status") in ("running", "failed"):
            folder.write_summary(summary | {"status": "failed", "error": error})
    sweep.mark(job, "failed", error)


def _begin_run(folder: RunFolder, config: Config) -> Summary:
    """For a job that failed before its first step, which a report would otherwise never hear of."""
    if not folder.holds_run:
        folder.check_unused()
        folder.path.mkdir(parents=True, exist_ok=True)
        folder.write_config(config)
    about = {"status": "failed", "agent": config.agent.name, "env": config.env.label, "seed": config.seed}
    nothing = dict.fromkeys(("env_steps", "updates", "seconds", "train_seconds"), 0)
    unknown = dict.fromkeys(("best_return", "final_return", "engine"))
    return about | nothing | unknown | {"total_steps": config.total_steps}


@cache
def _preload() -> None:
    """What each job would otherwise spend its first seconds on."""
    gc.disable()  # modules live for good, and searching them for garbage slows the start, forks and the exit
    importlib.import_module("rltrain.runs.launch")
    importlib.import_module("numba.core.registry").cpu_target.target_context.refresh()
    gc.freeze()
    gc.enable()


def _cause(code: int) -> str:
    if code >= 0:
        return f"Its process ended with exit code {code}."
    hint = ", as when memory runs out" if -code == signal.SIGKILL else ""
    return f"Its process was ended by {signal.Signals(-code).name}{hint}."


def _work(sweep: Sweep, job: Job, cores: int | None) -> None:
    try:
        _handle_stops(_give_up)
        os.environ.pop("PYTHONSAFEPATH", None)  # the sweep's own; an env's scripts may need their neighbours
        os.environ.update(job.environ)
        _redirect_output(sweep.output_file(job))
        threading.Thread(target=_stop_with_parent, daemon=True).start()
        try:
            _train(sweep, job, cores)
        finally:
            _handle_stops(signal.SIG_IGN)
    except KeyboardInterrupt as stop:
        sys.exit(128 + (stop.signal if isinstance(stop, Interrupted) else signal.SIGINT))
    except Exception as error:
        if isinstance(error, ConfigError | RunError):
            print(*getattr(error, "__notes__", ()), f"error: {error}", sep="\n", file=sys.stderr)
        else:
            traceback.print_exc()
        sweep.mark(job, "running", str(error) if isinstance(error, ConfigError | RunError) else repr(error))
        sys.exit(1)


def _train(sweep: Sweep, job: Job, cores: int | None) -> None:
    from rltrain.runs import launch
    from rltrain.video.clips import Clips

    folder = sweep.run(job)
    if folder.holds_run:
        launch.resume(folder.path, job.changes, cores=cores, quiet=True, clips=Clips)
    else:  # read as a resume reads it, which finds code that has moved since
        launch.start(changes.apply(job.config, []), folder.path, cores=cores, quiet=True, clips=Clips)


def _handle_stops(handler: "signal._HANDLER") -> None:
    for number in STOPS:
        if number.name != "SIGHUP":  # whether a closed terminal matters is for the watcher to say
            signal.signal(number, handler)


def _give_up(number: int, frame: FrameType | None) -> None:
    """Until the run listens for itself, it has nothing to save."""
    _handle_stops(signal.SIG_IGN)
    raise Interrupted(number)


def _stop_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)


def _redirect_output(file: Path) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("ab") as output:
        for descriptor in (1, 2):
            os.dup2(output.fileno(), descriptor)
    faulthandler.enable()
