import errno
import multiprocessing.process
import os
import resource
from pathlib import Path

import pytest

from rltrain.base.files import write_text
from rltrain.config.arguments import parse
from rltrain.sweeps import folder, plan
from rltrain.sweeps.worker import JobProcess
from tests.support import TINY, summary_of, words
from tests.sweeps.common import TROUBLE
from tests.sweeps.trouble import wait_until


@pytest.mark.parametrize(
    ("huge", "limit"),
    [
        ("seed=range(100000000)", "at most 10,000 jobs"),
        (f"seed=range({10**30})", "at most 10,000 jobs"),
        ("seed=shuffle(range(100000000))", "at most 10,000 jobs"),
        ("seed=sort(range(100000000),reverse=true)", "at most 10,000 jobs"),
        ("agent.tau=range(0,1,1e-12)", "at most 10,000 jobs"),
        ("seed=range(101) agent.n_step=range(1,101)", "at most 10,000 jobs"),
        ("--config-dir . +experiment=huge", "at most 10,000 jobs"),
        ("search=ddpg seed=shuffle(range(100000000))", "at most 10,000 jobs"),
        ("search=ddpg hydra.sweeper.n_trials=100000000", "from 1 to 100,000"),
        ("search=ddpg hydra.sweeper.n_jobs=100000000", "from 1 to 10,000"),
        ("seed=range(0,5,0)", "a step other than 0"),
    ],
)
def test_a_huge_sweep_is_refused_by_its_limit(command, workdir, huge, limit):
    Path("experiment").mkdir()
    Path("experiment/huge.yaml").write_text(
        "# @package _global_\nhydra:\n  sweeper:\n    params:\n      seed: range(100000000)\n"
    )
    code, _, err = command("-m", "env=pendulum", *words(huge))
    assert code == 2 and limit in err and err.count("\n") == 1
    assert list(workdir.iterdir()) == [workdir / "experiment"]


def test_a_disk_that_is_full_at_the_start_gives_one_line_and_leaves_the_folder_free(command, monkeypatch):
    def full(path, text):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    arguments = words("-m env=pendulum hydra.sweep.dir=sweep", TINY)
    with monkeypatch.context() as patched:
        patched.setattr(folder, "write_text", full)
        code, _, err = command(*arguments)
    assert code == 1 and err.endswith("No space left on device.\n") and err.count("\n") == 1
    assert plan.create(parse(arguments)).exists()


def test_a_disk_that_fills_gives_one_line_and_the_running_job_saves(command, workdir, monkeypatch):
    def filling(path, text):
        if path.name == "0.json" and Path("stalled-1").exists():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write_text(path, text)

    arguments = words("-m env.kwargs.tag=0,1 hydra.launcher.n_jobs=2 hydra.sweep.dir=sweep", TINY)
    with monkeypatch.context() as patched:
        patched.setattr(folder, "write_text", filling)
        code, _, err = command(f"env={TROUBLE}:EndsDuringNext", *arguments)
    assert code == 1 and err.endswith("No space left on device.\n") and err.count("\n") == 1
    assert summary_of(workdir / "sweep/env.kwargs.tag=1")["status"] == "interrupted"
    code, out, _ = command("resume", "sweep")
    assert code == 0 and "2 of 2 finished." in out


def test_a_study_that_cannot_grow_gives_one_line(command):
    arguments = words("-m search=ddpg env=pendulum hydra.sweep.dir=sweep", TINY)
    plan.create(parse(arguments))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (8192, limits[1]))
    try:
        code, _, err = command("resume", "sweep")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (code, err) == (1, "error: Cannot use the study's storage: disk I/O error\n")


def test_a_job_saves_where_a_signal_from_outside_would_kill_it(workdir, monkeypatch):
    """A stand-in for Windows, which has no SIGTERM to send its processes."""
    sweep = plan.create(parse([*words("-m env.kwargs.tag=1", TINY), f"env={TROUBLE}:OnWindows"]))
    monkeypatch.setattr(multiprocessing.process.BaseProcess, "terminate", lambda process: process.kill())
    worker = JobProcess(sweep, sweep.job(0), cores=1)
    wait_until(lambda: Path("stalled-1").exists() or not worker.process.is_alive())
    worker.stop()
    worker.process.join()
    worker.record_end()
    assert sweep.job(0).status == "interrupted"
    assert summary_of(sweep.run(sweep.job(0)).path)["env_steps"] == 48
