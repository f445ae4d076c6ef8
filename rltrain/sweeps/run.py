"""Running a sweep's waiting jobs to the end."""

import signal
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import wait

from hydra.core.utils import env_override

from rltrain.base.errors import Interrupted
from rltrain.runs.signals import Stop
from rltrain.sweeps import launchers
from rltrain.sweeps.display import SweepDisplay
from rltrain.sweeps.folder import Job, Sweep
from rltrain.sweeps.trust import record_own
from rltrain.sweeps.worker import POLL_SECONDS, JobProcess


def run(sweep: Sweep) -> int:
    """The exit code."""
    plan, display, stop = sweep.plan(), SweepDisplay(sweep), Stop()
    # Without a safe path, a user's random.py would hide Python's from the processes that start here.
    with stop.listening(), sweep.permit() as permit, env_override({"PYTHONSAFEPATH": "1"}):

        def may_continue() -> bool:
            if stop.signal and permit.exists():
                permit.unlink()
                display.notice("Saving every job. Ctrl-C quits at once.")
            display.update()
            return permit.exists()

        launch = partial(_run_here, sweep, may_continue)
        if launchers.uses_submitit(plan.launcher):
            from rltrain.sweeps import cluster

            launch = partial(cluster.run, sweep, permit, may_continue)
        if launchers.kind(plan.launcher) == "slurm":
            signal.signal(signal.SIGHUP, signal.SIG_IGN)  # a dropped login must not stop a cluster's jobs

        def launch_as_own(jobs: list[Job]) -> None:
            if sweep.is_trusted:
                record_own(sweep.plan(), jobs)  # a search may have added to its plan
            launch(jobs)

        with display:
            if sweep.is_trusted:
                record_own(plan, [])
            if waiting := [job for job in sweep.jobs() if job.status == "waiting"]:
                launch_as_own(waiting)
            if plan.search:
                from rltrain.sweeps import search

                search.run(sweep, launch_as_own, may_continue)
    if stop.signal and not display.is_complete():
        raise Interrupted(stop.signal)
    return 0 if display.is_complete() else 1


def _run_here(sweep: Sweep, may_continue: Callable[[], bool], jobs: list[Job]) -> None:
    launcher, together, waiting = sweep.plan().launcher, sweep.side_by_side(), list(jobs)
    at_once, cores = launchers.at_once(launcher, together), launchers.cores_each(launcher, together)
    workers: list[JobProcess] = []
    try:
        while workers or waiting:
            if not may_continue():
                waiting.clear()
                for worker in workers:
                    worker.stop()
            while waiting and len(workers) < at_once:
                workers.append(JobProcess(sweep, waiting.pop(0), cores))
            wait([worker.process.sentinel for worker in workers], POLL_SECONDS)
            for worker in [worker for worker in workers if not worker.process.is_alive()]:
                workers.remove(worker)
                worker.record_end()
    except KeyboardInterrupt:  # the second Ctrl-C
        for worker in workers:
            worker.kill()
        raise
    finally:  # after a fault of the sweep's own, its jobs still save
        for worker in workers:
            worker.stop()
        for worker in workers:
            worker.process.join()
