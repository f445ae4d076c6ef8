import os
import shutil
from pathlib import Path

import pytest

from rltrain.sweeps import cluster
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
    install(srun="", squeue="", scancel="")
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


@pytest.mark.parametrize(
    ("state", "queued", "ended"),
    [
        *((state, "", False) for state in ("PENDING", "RUNNING", "SUSPENDED", "REQUEUED", "RESIZING", "")),
        *((state, "", True) for state in ("PREEMPTED", "TIMEOUT", "OUT_OF_MEMORY", "CANCELLED by 1000")),
        *((state, "7_1", False) for state in ("PREEMPTED", "NODE_FAIL")),
        ("PREEMPTED", "7_10", True),
    ],
)
def test_a_job_has_ended_once_slurm_says_so_and_has_not_requeued_it(slurm, state, queued, ended):
    slurm(sacct=f"echo 'JobID|State|NodeList\n7_0|RUNNING|a\n7_1|{state}|a'", squeue=f"echo {queued}")
    assert cluster.slurm_ended(["7_0", "7_1"]) == ({"7_1": state} if ended else {})


def test_a_suspended_job_is_followed_until_it_is_preempted_for_good(command, slurm, monkeypatch):
    monkeypatch.setattr(cluster, "SLURM_POLL_SECONDS", 0.01)
    slurm(
        sbatch='cp "$1" script; echo Submitted batch job 7',
        sacct="echo >> asked; [ $(wc -l < asked) -lt 3 ] && state=SUSPENDED || state=PREEMPTED\n"
        'echo "JobID|State|NodeList\n7|$state|a"',
    )
    settings = ["+hydra.launcher.additional_parameters.nice=5", "hydra.launcher.setup=['module load x']"]
    code, out, _ = command(
        *words("-m hydra/launcher=slurm env=pendulum hydra.sweep.dir=sweep", TINY), *settings
    )
    assert code == 1 and "job 7 ended as PREEMPTED" in out and "0 of 1 finished, 1 failed." in out
    script = Path("script").read_text()
    assert "#SBATCH --nice=5\n" in script and "\nmodule load x\n" in script
    assert f"--output={Path.cwd()}/sweep/.submitit/%j/" in script


def test_slurm_is_refused_where_there_is_none(command, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: None)
    code, _, err = command("-m", "hydra/launcher=slurm")
    assert code == 2 and "no Slurm commands" in err
