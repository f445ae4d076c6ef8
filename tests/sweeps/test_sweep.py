import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from rich.console import Console

from rltrain.base import cores, memory
from rltrain.config.arguments import parse
from rltrain.runs.console import Display
from rltrain.sweeps import display, launchers, plan, worker
from rltrain.sweeps.folder import Sweep
from rltrain.sweeps.overrides import folder_names
from rltrain.sweeps.resume import prepare
from tests.support import TINY, summary_of, train, words
from tests.sweeps.common import TROUBLE, assert_same_run, setting
from tests.sweeps.trouble import wait_until


def test_failures_show_at_once_and_the_rest_finish(command, workdir):
    shutil.copy(TROUBLE, "my [é] envs.py")
    own = [f"./my [é] envs.py:{name}" for name in ("Patient", "Unborn", "Raises", "Crashes")]
    envs = ",".join([*own, "pendulum", "MountainCarContinuous-v0"])
    code, out, _ = command("-m", f"env={envs}", *words(TINY, "device.threads=null hydra.launcher.n_jobs=2"))

    (sweep,) = workdir.glob("runs/sweep_*")
    assert code == 1
    assert {run.name: summary_of(run)["status"] for run in sweep.glob("env=*")} == {
        "env=Patient": "finished",
        "env=Unborn": "failed",
        "env=Raises": "failed",
        "env=Crashes": "failed",
        "env=pendulum": "finished",
        "env=MountainCarContinuous-v0": "finished",
    }
    for text in (out, (sweep / "sweep.log").read_text()):
        assert (
            text.index("the [red]arm fell off")
            < text.index("SIGKILL")
            < text.index("finished    env=Patient")
        )
    printed = (sweep / "env=Raises/output.log").read_text()
    assert "chatter" in printed and "in disturb" in printed
    assert "chatter" not in out and "\x1b" not in out
    assert "IQM" in out and "3 of 6 finished, 3 failed." in out
    assert re.search(r"env=Unborn: failed at step 0 of 96\. .*no licence", out)
    assert setting(sweep / "env=Patient", "device.threads") == max(1, cores.available() // 2)


# CUDA fails in a process that was forked after it had been started, or only asked for its devices.
WATCHES_CUDA = """
import os, sys
if "resource_tracker" not in " ".join(sys.orig_argv):
    import torch
    def ask():
        torch.asked_by = getattr(torch, "asked_by", os.getpid())
        return False
    torch.cuda.is_available = torch.cuda.device_count = torch.cuda._lazy_init = ask
"""
ASKS_CUDA = """
import os, torch
from tests.sweeps.trouble import Stalls
if torch.cuda.is_available.__name__ == "ask":
    torch.cuda.is_available()
    open("cuda-own" if torch.asked_by == os.getpid() else "cuda-inherited", "w").close()
"""


def test_ctrl_c_saves_every_job_which_inherits_no_cuda_and_resumes_from_anywhere(
    command, workdir, monkeypatch
):
    """One test for both, since each needs a command and a fork server of its own."""
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text(WATCHES_CUDA)
    Path("gpu.py").write_text(ASKS_CUDA)
    Path("random.py").write_text("raise SystemExit('hides the standard library')")
    arguments = words(f"-m env.kwargs.tag=0,1,2,3 {TINY} hydra.launcher.n_jobs=2 hydra.sweep.dir=sweep")
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "rltrain", "env=./gpu.py:Stalls", *arguments],
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(workdir / "site"), str(TROUBLE.parents[2])])},
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            wait_until(lambda: len(list(workdir.glob("stalled-*"))) == 2 or process.poll() is not None)
            refused = command("resume", "sweep")
        finally:
            os.killpg(process.pid, signal.SIGINT)
        out = process.communicate(timeout=60)[0]
    assert refused[0] == 2 and "Another process" in refused[2]
    assert process.returncode == 130
    assert [file.name for file in workdir.glob("cuda-*")] == ["cuda-own"]
    assert "1 of 4 finished, 2 interrupted, 1 waiting.\n" in out and "rltrain resume sweep\n" in out
    assert [summary_of(run)["env_steps"] for run in sorted(workdir.glob("sweep/env*"))] == [96, 48, 48]

    moved = Path("sweep").rename("moved é").absolute()
    done = (moved / "env.kwargs.tag=0/train.log").read_text()
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    code, out, _ = command("resume", moved, "hydra.launcher.n_jobs=1")
    assert code == 0 and "4 of 4 finished." in out
    assert (moved / "env.kwargs.tag=0/train.log").read_text() == done
    assert "Resuming at step 48" in (moved / "env.kwargs.tag=1/train.log").read_text()
    alone = train(f"env={TROUBLE}:Drift")
    for tag in range(4):
        assert_same_run(moved / f"env.kwargs.tag={tag}", alone)


def test_without_the_extra_a_sweep_uses_every_core(command, workdir, monkeypatch):
    for library in ("optuna", "submitit", "joblib"):
        monkeypatch.setitem(sys.modules, library, None)
    for needy in ("search=ddpg", "hydra/launcher=slurm"):
        code, _, err = command("-m", needy)
        assert code == 2 and "needs the sweep extra" in err
    monkeypatch.setattr(cores, "available", lambda: 3)
    sweep = plan.create(parse(words("-m env=pendulum seed=0,1,2,3", TINY)))
    assert launchers.at_once(sweep.plan().launcher, 4) == 3


def test_jobs_that_take_turns_leave_nothing_to_the_next(command, workdir):
    arguments = words(
        "-m hydra/launcher=basic env.kwargs.tag=0,1", TINY, "train.epochs=1 hydra.sweep.dir=sweep"
    )
    code, out, _ = command(f"env={TROUBLE}:Leaky", *arguments)
    assert code == 0 and "1 at a time" in out
    code, _, err = command("resume", "sweep", "agent.hidden=[4]")
    assert code == 2 and "agent.hidden cannot change" in err
    assert_same_run(workdir / "sweep/env.kwargs.tag=0", workdir / "sweep/env.kwargs.tag=1")

    code, _, err = command(f"env={TROUBLE}:Leaky", *arguments)
    assert code == 2 and "already holds a sweep" in err
    record = workdir / "sweep/sweep.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format": 99}))
    code, _, err = command("resume", "sweep")
    assert code == 2 and "has format version 99" in err


def test_a_run_keeps_its_config_until_it_trains_with_another(workdir):
    sweep = plan.create(parse(words("-m env=pendulum", TINY, "train.total_steps=48 agent.tau=0.5")))
    run = sweep.run(sweep.job(0)).path

    def work():
        job = sweep.job(0)
        worker.train(sweep, job, cores=1)
        worker.record_exit(sweep, job, 0)
        return summary_of(run)["env_steps"], setting(run, "agent.tau")

    sweep.fail(sweep.job(0), "before its first step")
    assert work() == (48, 0.5)
    prepare(sweep, ["agent.tau=0.1"])
    assert work() == (48, 0.5)
    prepare(sweep, ["train.total_steps=999", "agent.actor_lr=1e-5"])  # and stopped before the job's turn
    assert (sweep.job(0).status, setting(run, "train.total_steps")) == ("waiting", 48)
    prepare(sweep, ["train.epochs=2"])
    assert work() == (96, 0.5)
    assert setting(run, "agent.actor_lr") == 1e-5


def test_a_run_that_finished_as_the_sweep_was_killed_is_not_taken_further(workdir):
    """As it would be, if a callback had stopped it."""
    sweep = plan.create(parse(words("-m env=pendulum", TINY)))
    sweep.mark(job := sweep.job(0), "running")
    sweep.run(job).path.mkdir()
    sweep.run(job).write_summary({"status": "finished"})
    prepare(sweep, [])
    assert sweep.job(0).status == "finished"


def test_a_job_that_never_started_finds_its_env_in_a_project_that_moved(workdir, monkeypatch):
    Path("old").mkdir()
    shutil.copy(TROUBLE, "old/own.py")
    monkeypatch.chdir("old")
    plan.create(parse(words("-m env=./own.py:Drift hydra.sweep.dir=sweep", TINY, "train.total_steps=16")))
    monkeypatch.chdir((workdir / "old").rename(workdir / "new"))
    sweep = Sweep("sweep")
    worker.train(sweep, sweep.job(0), cores=1)
    assert summary_of(sweep.run(sweep.job(0)).path)["status"] == "finished"


def test_a_failure_leaves_a_users_files_alone(workdir):
    sweep = plan.create(parse(words("-m env=pendulum", TINY)))
    folder = sweep.run(sweep.job(0))
    folder.path.mkdir()
    folder.config_file.write_text("mine")
    sweep.fail(sweep.job(0), "in the way")
    assert (sweep.job(0).status, folder.config_file.read_text()) == ("failed", "mine")


def test_the_check_sees_the_jobs_environment_variables(workdir):
    Path("port.py").write_text(
        "import os\nfrom tests.sweeps.trouble import Drift\nPORT = os.environ['SIM_PORT']\n"
    )
    sweep = plan.create(parse(words("-m env=./port.py:Drift +hydra.job.env_set.SIM_PORT=7", TINY)))
    assert sweep.job(0).environ == {"SIM_PORT": "7"} and "SIM_PORT" not in os.environ


def test_a_programs_second_sweep_gets_the_variables_of_that_time(command, monkeypatch):
    Path("port.py").write_text(
        "import os\nfrom tests.sweeps.trouble import Drift\n"
        "open(f'saw-{os.getpid()}', 'w').write(os.environ['SIM_PORT'])\n"
    )
    arguments = words("-m env=./port.py:Drift", TINY, "train.total_steps=16 eval.episodes=0")
    for port in ("7", "8"):
        monkeypatch.setenv("SIM_PORT", port)
        assert command(*arguments, f"hydra.sweep.dir={port}")[0] == 0
    seen = [file.read_text() for file in Path().glob("saw-*") if file.name != f"saw-{os.getpid()}"]
    assert sorted(seen) == ["7", "8"]


def test_the_log_takes_a_folder_name_that_is_not_utf8(workdir):
    screen = Display(quiet=True)
    screen.log_to(workdir / "log")
    screen.facts(folder="caf\udce9")
    assert (workdir / "log").read_text().endswith("folder  caf?\n")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("agent.gamma=0,99", "agent.gamma=99 must be a number from 0 to 1"),
        ("env=pendulum,pendulun", "Did you mean pendulum?"),
        ("env=pendulum,Pendulun-v1", "Did you mean Pendulum-v1?"),
        ("agent.gamma=interval(0,1)", "Add hydra/sweeper=optuna"),
        ("seed=range(0,0)", "gives no values"),
        ("seed=0,1 hydra.sweep.subdir=same", "a folder of its own"),
        ("agent=glob(d*)", "agent=dqn cannot serve the continuous actions"),
        ("hydra.launcher.n_job=2", "Did you mean hydra.launcher.n_jobs?"),
        ("hydra.run.dir=here", "hydra.sweep.dir"),
        ("hydra.launcher.n_jobs=1,2", "one value for a whole sweep"),
    ],
)
def test_every_job_is_checked_before_the_first_starts(command, workdir, mistake, message):
    code, out, err = command("-m", *words("env=pendulum", TINY, mistake))
    assert (code, out) == (2, "")
    assert message in err and err.count("\n") == 1
    assert not list(workdir.iterdir())


def test_buffers_that_fit_only_one_at_a_time_are_refused(command, monkeypatch):
    monkeypatch.setattr(memory, "available", lambda: 6_000_000)
    arguments = "-m env=pendulum seed=0,1 buffer=uniform buffer.capacity=1e5 hydra.launcher.n_jobs=2"
    code, _, err = command(*words(TINY, arguments))
    assert code == 2 and "2 jobs at once" in err and "hydra.launcher.n_jobs to 1" in err


def test_a_config_file_can_hold_the_sweep_and_is_read_once(workdir):
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/seeds.yaml").write_text(
        "# @package _global_\n"
        "hydra:\n  sweeper:\n    params:\n      seed: 1,2\n      agent.tau: 0.1,0.2\n"
        "  sweep:\n    subdir: ${agent.name}/${seed}-${hydra.job.num}\n"
        "  job:\n    env_set:\n      SLOT: ${hydra.job.num}\n"
    )
    sweep = plan.create(
        parse(words("-m --config-dir mine +experiment=seeds env=pendulum agent.tau=0.3", TINY))
    )
    shutil.rmtree("mine")
    jobs = [(job.name, job.config["agent"]["tau"], job.environ) for job in sweep.jobs()]
    assert jobs == [("ddpg/1-0", 0.3, {"SLOT": "0"}), ("ddpg/2-1", 0.3, {"SLOT": "1"})]


def test_the_live_table_fits_a_narrow_terminal(workdir, monkeypatch):
    sweep = plan.create(parse(words("-m env=pendulum seed=0,1,2", TINY)))
    console = Console(force_terminal=True, color_system=None, width=60, record=True, _environ={})
    monkeypatch.setattr("rltrain.runs.console.make_console", lambda quiet, stderr: console)
    monkeypatch.delenv("NO_COLOR", raising=False)
    table, (first, second, _) = display.SweepDisplay(sweep), sweep.jobs()
    sweep.run(first).path.mkdir()
    sweep.run(first).write_summary({"env_steps": 150_000, "total_steps": 300_000, "best_return": -123.45})
    sweep.mark(first, "running")
    sweep.mark(second, "running")
    table.update()
    table.close_panel(keep=False)
    console.export_text()
    console.print(table.live.renderable, soft_wrap=False)
    rows = [line.split() for line in console.export_text().splitlines() if line.strip()]
    assert rows[0] == ["seed=0", "━" * 8, "150,000/300,000", "best", "-123.5"]
    assert rows[1] == ["seed=1", "starting"]
    assert " ".join(rows[2]).startswith("0 of 3 finished, 2 running, 1 waiting")


def test_folder_names_are_readable_and_distinct():
    varied = [
        ["agent.hidden=[64,64]", "++env.kwargs.g=-9.8"],
        ["env='./a/x.py:Arm'"],
        ["env=./b/x.py:arm"],
        ["env.kwargs.file='../up'"],
    ]
    assert folder_names(varied) == [
        "agent.hidden=64-64_env.kwargs.g=-9.8",
        "env=Arm",
        "env=arm_2",
        "env.kwargs.file=..-up",
    ]
    long = folder_names([["key=" + "é" * 300 + "a"], ["key=" + "é" * 300 + "b"]])
    assert len(set(long)) == 2 and all(len(name.encode()) < 255 for name in long)


@pytest.mark.parametrize(
    ("n_jobs", "jobs", "each"), [(-1, 3, 5), (-1, 40, 1), (4, 40, 4), (32, 40, 1), (-1, 1, 16)]
)
def test_jobs_share_out_the_cores(monkeypatch, n_jobs, jobs, each):
    monkeypatch.setattr(cores, "available", lambda: 16)
    assert launchers.cores_each({"_target_": "plugin.JoblibLauncher", "n_jobs": n_jobs}, jobs) == each


@pytest.mark.parametrize(
    "params",
    [
        "+hydra.sweeper.params.seed=1,2",
        "++hydra.sweeper.params.seed='1,2'",
        "hydra.sweeper.params={seed:'1,2'}",
    ],
)
def test_the_sweepers_params_on_the_command_line(workdir, params):
    sweep = plan.create(parse(words("-m env=pendulum", params, TINY)))
    assert [job.config["seed"] for job in sweep.jobs()] == [1, 2]
