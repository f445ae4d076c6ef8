import os
import shutil

from tests.support import TINY, train, words
from tests.sweeps.common import TROUBLE, assert_same_run


def test_a_preempted_job_saves_is_requeued_and_resumes_exactly(command, workdir):
    arguments = words("-m hydra/launcher=submitit_local hydra.sweep.dir=sweep", TINY)
    code, out, _ = command(f"env={TROUBLE}:Preempted", *arguments)
    assert code == 0 and "1 of 1 finished." in out
    log = (workdir / "sweep/run/train.log").read_text()
    assert "Resuming at step 48" in log and "Resuming at step 80" in log
    (scheduler_log,) = workdir.glob("sweep/.submitit/*/*_log.out")
    assert scheduler_log.read_text().count("Requeued job") == 1
    assert_same_run(workdir / "sweep/run", train(f"env={TROUBLE}:Drift"))


def test_the_shipped_config_asks_slurm_for_a_warning_and_a_refusal_is_shown(command, workdir, monkeypatch):
    for name in ("sbatch", "srun"):
        (workdir / name).write_text(
            '#!/bin/sh\ncp "$1" script\necho "sbatch: error: invalid partition" >&2\nexit 1\n'
        )
        (workdir / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{workdir}{os.pathsep}{os.environ['PATH']}")
    # The check must not ask a login node for the GPU or the memory of a job.
    job = "env=pendulum seed=0,1,2 device=cuda buffer.capacity=1e11"
    code, out, err = command(*words("-m hydra/launcher=slurm hydra.launcher.partition=gpu", TINY, job))
    assert code == 1 and "invalid partition" in err and "0 of 3 finished, 3 waiting." in out
    script = (workdir / "script").read_text()
    for flag in ("signal=USR2@120", "time=240", "partition=gpu", "array=0-2%3", "cpus-per-task=2"):
        assert f"#SBATCH --{flag}\n" in script


def test_slurm_is_refused_where_there_is_none(command, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: None)
    code, _, err = command("-m", "hydra/launcher=slurm")
    assert code == 2 and "no Slurm commands" in err
