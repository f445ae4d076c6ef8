"""Run by slurm.sh, which has started the cluster."""

import os
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from brake import BRAKE, MOVING
from checks import assert_same_run, expect, main, start, summary, wait_until, words

import rltrain

# With the last two keys the env is not probed, so the brake first feels steps when the job trains.
JOB = (
    "agent=ddpg env=pendulum device.engine=torch env.wrappers=[brake.Brake] "
    "env.reseed=true env.obs_offsets=[]"
)
STATE = Path(os.environ["SLURM_CONF"]).parent


def slurm(*command: str) -> str:
    return subprocess.check_output(command, text=True).strip()


def queue(state: str = "PENDING,RUNNING,SUSPENDED,COMPLETING") -> list[str]:
    """The ids of the sweep's jobs."""
    return slurm(
        "squeue", "--noheader", "--array", "--format=%i", "--name=rltrain", f"--states={state}"
    ).split()


def preempt() -> None:
    slurm("sbatch", "--partition=urgent", "--exclusive", "--wait", "--output=/dev/null", "--wrap=true")


@cache
def unbroken() -> Path:
    return rltrain.train(words(JOB, "hydra.run.dir=unbroken"))


def submit(folder: str, settings: str = "", **environ: str) -> subprocess.Popen[str]:
    arguments = words(JOB, f"hydra/launcher=slurm hydra.sweep.dir={folder}", settings)
    return start("-m", *arguments, env=os.environ | environ)


@contextmanager
def in_mid_run(folder: str, settings: str = "", **environ: str) -> Iterator[subprocess.Popen[str]]:
    """A sweep whose one job is training, and stays at it until the brake is off."""
    MOVING.unlink(missing_ok=True)
    BRAKE.touch()
    sweep = submit(folder, settings, **environ)
    try:
        wait_until(lambda: MOVING.exists() or sweep.poll() is not None)
        assert sweep.poll() is None, sweep.communicate()[0]
        yield sweep
    finally:
        BRAKE.unlink(missing_ok=True)
        sweep.kill()
        slurm("scancel", "--name=rltrain")
        wait_until(lambda: not queue())


def assert_resumed_exactly(run: Path) -> None:
    assert "Resuming at step" in (run / "train.log").read_text()
    assert_same_run(run, unbroken())


def more_jobs_than_an_array_holds() -> None:
    """This cluster's arrays hold two. The jobs also ask for their memory by the core."""
    expect(submit("arrays", "seed=0,1,2 hydra.launcher.mem_per_cpu=1G"), 0, "3 of 3 finished.")
    assert_same_run(Path("arrays/seed=0"), unbroken())


def time_limit_and_a_silent_controller() -> None:
    with in_mid_run("limit") as sweep:
        (job,) = queue()
        slurm("scancel", "--signal=USR2", job)
        wait_until(lambda: queue("PENDING"))
        controller = int((STATE / "slurmctld.pid").read_text())
        os.kill(controller, signal.SIGSTOP)
        try:
            time.sleep(45)  # long enough for the sweep's squeue to time out
        finally:
            os.kill(controller, signal.SIGCONT)
        BRAKE.unlink()
        slurm("scontrol", "update", f"job={job}", "StartTime=now")  # or a requeued job waits two minutes
        expect(sweep, 0, "requeued", "1 of 1 finished.")
    assert_resumed_exactly(Path("limit/run"))


def ctrl_c_after_a_preemption() -> None:
    with in_mid_run("preempted") as sweep:
        preempt()
        wait_until(lambda: queue("PENDING"))
        sweep.send_signal(signal.SIGINT)
        expect(sweep, 130, "0 of 1 finished, 1 interrupted.")
        assert not queue()
    expect(start("resume", "preempted"), 0, "1 of 1 finished.")
    assert_resumed_exactly(Path("preempted/run"))


def a_preempted_trial() -> None:
    """Its partition cancels jobs, and does not requeue them."""
    search = "hydra/sweeper=optuna seed=choice(0) hydra.sweeper.n_trials=1 hydra.launcher.partition=scavenge"
    with in_mid_run("search", search) as sweep:
        preempt()
        expect(sweep, 1, "ended as PREEMPTED", "0 of 1 finished, 1 interrupted.")
    expect(start("resume", "search"), 0, "1 of 1 finished.")
    assert_resumed_exactly(Path("search/trial=000"))


def scancel_of_queued_array_tasks() -> None:
    sweep = submit("cancelled", "seed=0,1 hydra.launcher.partition=closed")
    wait_until(lambda: len(queue()) == 2 or sweep.poll() is not None)
    for job in queue():
        slurm("scancel", job)
    expect(sweep, 1, "0 of 2 finished, 2 interrupted.")


def a_killed_job_without_accounting() -> None:
    with in_mid_run("killed", SLURM_CONF=str(STATE / "no_accounting.conf")) as sweep:
        slurm("scancel", "--signal=KILL", "--full", *queue())
        expect(sweep, 1, "has left the queue", "0 of 1 finished, 1 interrupted.")
    assert summary(Path("killed/run"))["status"] == "interrupted"


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would pass on SIG_IGN
    main(
        more_jobs_than_an_array_holds,
        time_limit_and_a_silent_controller,
        ctrl_c_after_a_preemption,
        a_preempted_trial,
        scancel_of_queued_array_tasks,
        a_killed_job_without_accounting,
    )
