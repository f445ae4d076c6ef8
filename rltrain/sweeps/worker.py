"""A job's own process: nothing of the job reaches the next one, and a crash takes no other along."""

import faulthandler
import multiprocessing
import os
import signal
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from types import FrameType
from typing import Any

import psutil

from rltrain.base import secrets
from rltrain.base.errors import ConfigError, Interrupted, RunError
from rltrain.base.redaction import redact_output, redacted
from rltrain.config import changes, trust
from rltrain.config.sources import Origin
from rltrain.runs.signals import STOPS
from rltrain.sweeps.folder import Job, Sweep

POLL_SECONDS = 0.2
WINDOWS_CTRL_C = 0xC000013A  # the exit code of a process that Ctrl-C or Ctrl-Break reached as it started
LONGEST_ERROR = 1000  # characters; the pipe must hold them, since it is read after the process has ended


class JobProcess:
    def __init__(self, sweep: Sweep, job: Job, cores: int | None) -> None:
        self.sweep, self.job = sweep, job
        sweep.run(job).path.mkdir(parents=True, exist_ok=True)
        sweep.output_file(job).touch()
        sweep.mark(job, "running")
        # Not a plain fork: this process has built every job's env, and may hold threads or have started CUDA.
        # The fork server is a new interpreter, which only imports.
        context: Any = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")
        context.set_forkserver_preload(["rltrain.sweeps.preload"])
        stop_reader, self.stop_writer = context.Pipe(duplex=False)
        self.error_reader, error_writer = context.Pipe(duplex=False)
        arguments = (sweep, job, cores, dict(os.environ), stop_reader, error_writer)
        self.process = context.Process(target=_main, args=arguments)
        try:
            with stop_reader, error_writer:
                self.process.start()
        except EOFError:
            raise RunError("The process that starts the sweep's jobs has ended.") from None

    def stop(self) -> None:
        """Ask the job to save and end. Not by `terminate()`, which on Windows kills."""
        self.stop_writer.close()

    def kill(self) -> None:
        with suppress(psutil.NoSuchProcess):
            top = psutil.Process(self.process.pid)
            for process in (top, *top.children(recursive=True)):
                with suppress(psutil.NoSuchProcess):
                    process.kill()

    def record_end(self) -> None:
        error = ""
        with self.stop_writer, self.error_reader, suppress(EOFError, OSError):
            error = self.error_reader.recv() if self.error_reader.poll() else ""
        record_exit(self.sweep, self.job, self.process.exitcode, error)


def record_exit(sweep: Sweep, job: Job, code: int, error: str = "") -> None:
    with suppress(OSError):
        if not sweep.output_file(job).stat().st_size:
            sweep.output_file(job).unlink()
    if code == 0 and sweep.run(job).read_summary().get("status") == "finished":
        job.changes = []
        sweep.mark(job, "finished")
    elif code - 128 in STOPS or -code in STOPS or code == WINDOWS_CTRL_C:
        sweep.mark(job, "interrupted")
    elif code >= 0:
        sweep.fail(job, error or f"Its process ended with exit code {code}.")
    else:
        name = signal.Signals(-code).name
        hint = ", as when memory runs out" if name == "SIGKILL" else ""
        sweep.fail(job, f"Its process was ended by {name}{hint}.")


def train(sweep: Sweep, job: Job, cores: int | None) -> None:
    from rltrain.runs import launch

    folder = sweep.run(job)
    if folder.holds_run:
        launch.resume(folder.path, job.changes, cores=cores, quiet=True, trust=sweep.is_trusted)
    else:  # read as a resume reads it, which finds code that has moved since
        stored = trust.admit(job.config, Origin(Path.cwd(), {}), trust.STARTING, sweep.is_trusted)
        launch.start(changes.apply(stored, []), folder.path, cores=cores, quiet=True)


def _main(
    sweep: Sweep, job: Job, cores: int | None, environ: dict[str, str], stop: Connection, errors: Connection
) -> None:
    try:
        _handle_stops(_give_up)
        threading.Thread(target=_stop_when_closed, args=(stop,), daemon=True).start()
        multiprocessing.set_start_method(None, force=True)  # an env gets the default, as in a single run
        os.environ.clear()  # the fork server's are those of this program's first sweep
        os.environ.update(environ)
        os.environ.pop("PYTHONSAFEPATH", None)  # the sweep's own; an env's scripts may need their neighbours
        os.environ.update(secrets.resolved(job.environ))
        os.chdir(sweep.plan().directory())
        with sweep.output_file(job).open("ab") as output:
            for descriptor in (1, 2):
                os.dup2(output.fileno(), descriptor)
        faulthandler.enable()
        redact_output()
        try:
            train(sweep, job, cores)
        finally:
            _handle_stops(signal.SIG_IGN)
    except KeyboardInterrupt as stopped:
        sys.exit(128 + (stopped.signal if isinstance(stopped, Interrupted) else signal.SIGINT))
    except (ConfigError, RunError) as error:
        errors.send(str(error)[:LONGEST_ERROR])
        sys.exit("\n".join([*getattr(error, "__notes__", ()), f"error: {error}"]))
    except Exception as error:
        errors.send(redacted(repr(error))[:LONGEST_ERROR])
        raise


def _handle_stops(handler: Any) -> None:
    for number in STOPS:  # whether a closed terminal matters is for the sweep to say
        signal.signal(number, signal.SIG_IGN if number.name == "SIGHUP" else handler)


def _give_up(number: int, frame: FrameType | None) -> None:
    """Until the run listens for itself, it has nothing to save."""
    _handle_stops(signal.SIG_IGN)
    raise Interrupted(number)


def _stop_when_closed(pipe: Connection) -> None:
    """The parent's end closes when it asks for a stop, and when it dies."""
    with suppress(EOFError, OSError):
        pipe.recv()
    signal.raise_signal(signal.SIGTERM)  # calls the handler on Windows too, where os.kill would not
