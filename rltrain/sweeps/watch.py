"""Running a sweep's waiting jobs, and watching them to the end."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from rltrain.base.errors import Interrupted, RunError
from rltrain.runs.console import shown
from rltrain.runs.signals import Stop
from rltrain.sweeps import launchers
from rltrain.sweeps.display import Display
from rltrain.sweeps.folder import Sweep


def run(sweep: Sweep) -> int:
    """The exit code. A search expects some trials to fail, and a sweep none."""
    display, stop = Display(sweep), Stop()
    launcher_log = sweep.path / "launcher.log"
    with stop.listening(), sweep.permit() as permit:
        if not launchers.is_here(display.plan.launcher):
            signal.signal(signal.SIGHUP, signal.SIG_IGN)  # a dropped login must not stop a cluster's jobs
        driver = _start_driver(sweep, permit, launcher_log)
        try:
            display.open()
            _follow(driver, display, stop, permit)
        except KeyboardInterrupt:  # the second
            _kill(driver)
            raise
        finally:
            display.stop()
    for job in sweep.jobs():
        if job.status == "running":
            sweep.mark(job, "interrupted")
    display.update()
    statuses = [job.status for job in display.jobs]
    accepted = {"finished", "failed"} if display.plan.search else {"finished"}
    complete = len(statuses) == display.total and "finished" in statuses and set(statuses) <= accepted
    display.conclude(complete)
    if stop.signal and not complete:
        raise Interrupted(stop.signal)
    if driver.returncode and not stop.signal:
        raise RunError(f"The launcher failed, as {shown(launcher_log)} tells: {_last_error(launcher_log)}")
    return 0 if complete else 1


def _start_driver(sweep: Sweep, permit: Path, log: Path) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "rltrain.sweeps.driver", *map(str, (sweep.path, permit, os.getpid()))]
    environ = os.environ | {"PYTHONSAFEPATH": "1"}  # or a user's random.py would hide Python's from workers
    with log.open("wb") as output:
        return subprocess.Popen(command, env=environ, stdin=subprocess.DEVNULL, stdout=output, stderr=output)


def _follow(driver: subprocess.Popen[bytes], display: Display, stop: Stop, permit: Path) -> None:
    pause = 0.25 if launchers.is_here(display.plan.launcher) else 2
    while driver.returncode is None:
        with suppress(subprocess.TimeoutExpired):
            driver.wait(pause)
        if stop.signal and permit.exists():
            permit.unlink()
            display.say("Saving every job. Ctrl-C quits at once.", "yellow")
        display.update()


def _kill(driver: subprocess.Popen[bytes]) -> None:
    with suppress(psutil.NoSuchProcess):
        top = psutil.Process(driver.pid)
        for process in (top, *top.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                if "resource_tracker" not in " ".join(process.cmdline()):  # it tidies up after the others
                    process.kill()
    driver.wait()


def _last_error(log: Path) -> str:
    lines = log.read_text("utf-8", "replace").splitlines()
    return next((line for line in reversed(lines) if "Error: " in line and line[0] != " "), "").partition(
        "Error: "
    )[2]
