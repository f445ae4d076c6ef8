import os
import re
import shutil
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from rltrain.config.arguments import parse
from rltrain.sweeps import cluster, launchers, plan
from rltrain.sweeps.folder import Job, Sweep
from tests.support import TINY, train, words
from tests.sweeps.common import TROUBLE, assert_same_run


@pytest.fixture
def slurm(workdir, monkeypatch):
    """Makes a Slurm command out of a shell script."""

    def install(**scripts):
        for name, script in scripts.items():
            (workdir / name).write_text(f"#!/bin/sh\n{script}\n")
            (workdir / name).chmod(0o755)

    monkeypatch.setenv("PATH", f"{workdir}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(cluster, "SLURM_POLL_SECONDS", 0)
    monkeypatch.setattr(cluster, "SQUEUE_SECONDS", 0)
    install(srun="", squeue="", scontrol="exit 1", sacct="exit 1", scancel='echo "$@" >> cancelled')
    install(sbatch='cat "$1" >> script; echo Submitted batch job $((6 + $(grep -c ^#! script)))')
    return install


def test_a_preempted_job_saves_is_requeued_and_resumes_exactly(command, workdir):
    arguments = words("-m hydra/launcher=submitit_local hydra.sweep.dir=sweep", TINY)
    code, out, _ = command(f"env={TROUBLE}:Preempted", *arguments)
    assert code == 0 and "1 of 1 finished." in out
    log = (workdir / "sweep/run/train.log").read_text()
    assert "Resuming at step 48" in log and "Resuming at step 80" in log
    (scheduler_log,) = workdir.glob("sweep/.submitit/*/*_log.out")
    assert scheduler_log.read_text().count("Requeued job") == 1
    assert_same_run(workdir / "sweep/run", train(f"env={TROUBLE}:Drift"))


def test_the_shipped_config_asks_slurm_for_a_warning_and_a_refusal_is_shown(command, workdir, slurm):
    slurm(sbatch='cp "$1" script; echo "sbatch: error: invalid partition" >&2; exit 1')
    # The check must not ask a login node for the GPU or the memory of a job.
    job = "env=pendulum seed=0,1,2 device=cuda buffer.capacity=1e11"
    code, out, err = command(*words("-m hydra/launcher=slurm hydra.launcher.partition=gpu", TINY, job))
    assert code == 1 and "invalid partition" in err and "0 of 3 finished, 3 waiting." in out
    script = (workdir / "script").read_text()
    for flag in ("signal=USR2@120", "time=240", "partition=gpu", "array=0-2%3", "cpus-per-task=2"):
        assert f"#SBATCH --{flag}\n" in script


def slurm_sweep(*overrides):
    return plan.create(parse(words("-m hydra/launcher=slurm env=pendulum", TINY, *overrides)))


@pytest.fixture(scope="module")
def planned(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("planned")), patch("shutil.which"):
        return slurm_sweep().path


@pytest.fixture
def sweep(planned, workdir):
    """Of one job, which waits."""
    return Sweep(shutil.copytree(planned, workdir / "sweep"))


def answers(*replies):
    """A script that gives each reply in turn, and then keeps to the last."""
    cases = "".join(f"{number}) {reply};;\n" for number, reply in enumerate(replies, 1))
    return f"echo >> asked; case $(grep -c '' asked) in\n{cases}*) {replies[-1]};;\nesac"


@pytest.mark.parametrize(
    ("sacct", "status", "cause"),
    [
        ("echo 'JobID|State\n7|PREEMPTED'", "interrupted", "ended as PREEMPTED."),
        ("echo 'JobID|State\n7|CANCELLED by 1000'", "interrupted", "ended as CANCELLED."),
        ("echo 'JobID|State\n7|NODE_FAIL'", "interrupted", "ended as NODE_FAIL."),
        ("echo 'JobID|State\n7|OUT_OF_MEMORY'", "failed", "ended as OUT_OF_MEMORY. See"),
        ("echo 'JobID|State\n7|FAILED'", "failed", "ended as FAILED. See"),
        ("echo 'JobID|State\n7|PENDING'", "interrupted", "has left the queue."),  # cancelled while queued
        ("exit 1", "interrupted", "has left the queue."),  # no accounting
    ],
)
def test_a_job_has_ended_once_squeue_answers_without_it(slurm, sweep, workdir, sacct, status, cause):
    listed, timed_out, gone = "echo 7", "exit 1", "echo 70"
    slurm(sacct=sacct, squeue=answers(listed, timed_out, timed_out, gone, listed, gone, gone))
    sweep.run(sweep.job(0)).path.mkdir()
    sweep.run(sweep.job(0)).write_summary({"status": "running"})
    cluster.run(sweep, workdir / "permit", lambda: True, sweep.jobs())
    assert Path("asked").read_text().count("\n") == 7
    assert sweep.job(0).status == sweep.run(sweep.job(0)).read_summary()["status"] == status
    assert f"Cluster job 7 {cause}" in sweep.job(0).error


def test_ctrl_c_cancels_a_job_that_a_preemption_put_back_into_the_queue(slurm, workdir):
    slurm(squeue="grep -qx -e '--state=PENDING 7' cancelled || echo 7_0 7_1")
    sweep = slurm_sweep("seed=0,1")
    sweep.mark(sweep.job(0), "running")  # as it was when it was killed
    cluster.run(sweep, workdir / "permit", lambda: False, sweep.jobs())
    assert [job.status for job in sweep.jobs()] == ["interrupted", "waiting"]


def test_a_preempted_trial_is_resumed(command, slurm):
    slurm(sacct="echo 'JobID|State\n7|PREEMPTED'")
    search = "-m hydra/sweeper=optuna agent.tau=0.1,0.2 hydra.sweeper.n_trials=1 hydra.sweep.dir=sweep"
    settings = ["+hydra.launcher.additional_parameters.nice=5", "hydra.launcher.setup=['module load x']"]
    code, out, _ = command(*words(search, "hydra/launcher=slurm env=pendulum", TINY), *settings)
    assert code == 1 and "job 7 ended as PREEMPTED" in out and "0 of 1 finished, 1 interrupted." in out
    assert "rltrain resume sweep\n" in out
    script = Path("script").read_text()
    assert "#SBATCH --nice=5\n" in script and "\nmodule load x\n" in script
    assert f"--output={Path.cwd()}/sweep/.submitit/%j/" in script
    code, out, _ = command("resume", "sweep", "hydra/launcher=basic")
    assert code == 0 and "1 of 1 finished." in out


@pytest.mark.parametrize(
    ("scontrol", "jobs", "arrays"),
    [
        ("exit 1", 1003, ["0-1000%64", "0-1%2"]),
        ("echo 'MaxArraySize      = 3'", 8, ["0-2%3", "0-2%3", "0-1%2"]),
        ("echo 'MaxArraySize = 9\nSchedulerParameters = defer,max_array_tasks=4'", 6, ["0-3%4", "0-1%2"]),
    ],
)
def test_more_jobs_than_an_array_holds_become_arrays_in_a_row(slurm, sweep, workdir, scontrol, jobs, arrays):
    slurm(scontrol=scontrol)
    handles = cluster._submit(sweep, workdir / "permit", [Job(n, "", []) for n in range(jobs)])
    assert [handle.submission().args for handle in handles] == [(n,) for n in range(jobs)]
    script = Path("script").read_text()
    assert re.findall("--array=(.*)", script) == arrays
    assert re.findall("--dependency=(.*)", script) == ["afterany:7", "afterany:8"][: len(arrays) - 1]


@pytest.mark.parametrize(
    ("setting", "flag"),
    [
        ("", "mem=8GB"),
        ("hydra.launcher.mem_per_cpu=4G", "mem-per-cpu=4G"),
        ("hydra.launcher.mem_per_gpu=4G", "mem-per-gpu=4G"),
        ("+hydra.launcher.additional_parameters.mem-per-cpu=4G", "mem-per-cpu=4G"),
    ],
)
def test_memory_is_asked_for_in_one_way(slurm, workdir, setting, flag):
    sweep = slurm_sweep(setting)
    cluster._submit(sweep, workdir / "permit", sweep.jobs())
    assert re.findall("--(mem.*)", Path("script").read_text()) == [flag]


def test_submitit_is_refused_on_windows(command, workdir, monkeypatch):
    monkeypatch.setattr(launchers, "sys", SimpleNamespace(platform="win32"))
    code, _, err = command("-m", "hydra/launcher=submitit_local")
    assert code == 2 and "does not work on Windows" in err and not list(workdir.iterdir())


def test_slurm_is_refused_where_there_is_none(command, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: None)
    code, _, err = command("-m", "hydra/launcher=slurm")
    assert code == 2 and "no Slurm commands" in err
