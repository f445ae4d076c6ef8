"""Envs on a real Dask cluster, on loopback."""

import asyncio
import os
import pickle
import shutil
import socket
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import dask
import psutil
import pytest
from distributed import LocalCluster

import rltrain
from rltrain.base import notices, waits
from rltrain.base.errors import ConfigError, RunError
from rltrain.config.sources import Origin
from rltrain.config.trust import PLAYING, effects
from rltrain.training.loop import Loop
from rltrain.vecenv.cluster.remote import RemoteEnv
from scripts.resume.kill_test import differences
from tests.support import TINY, after_step, config_of, parts_of, rows_of, summary_of, train

pytestmark = pytest.mark.usefixtures("workdir")

PLANT = """
import os
import numpy as np
from tests.kinds import Windy

class Plant(Windy):
    def push(self, action):
        from parts import GAIN
        return GAIN * float(action[0]) + np.random.normal(0, 0.1)

    def whereabouts(self):
        return os.getpid(), os.getppid(), __file__
"""
KNOWN = "env.step_seconds=0.1 env.reseed=true env.obs_offsets=[]"


@pytest.fixture
def plant(workdir):
    (workdir / "code").mkdir()
    (workdir / "code/plant.py").write_text(PLANT)
    (workdir / "code/parts.py").write_text("GAIN = 0.5")
    return f"env=./code/plant.py:Plant env.num_envs=2 {KNOWN}"


def train_on(cluster, *overrides):
    return train(f"env.cluster={cluster.scheduler_address} hydra.run.dir=run", *overrides)


def same_run_as_in_workers(cluster, plant):
    there, here = train_on(cluster, plant), train(plant, "env.workers=true")
    assert differences(there, here) == []
    assert "lookahead: 32" in (there / "config.yaml").read_text()
    shutil.rmtree(there)


def code_travels_and_a_killed_worker_is_outlived(cluster, plant):
    settings = (
        f"env.cluster={cluster.scheduler_address} env.lookahead=0 env.timeout_seconds=600 eval.episodes=0"
    )
    with closing(parts_of(TINY, plant, settings)) as parts:
        loop = Loop(parts)
        loop.cycle(None)
        Path("code").rename("hidden")  # as on a machine that shares no files
        before = loop.call_envs("whereabouts", ())
        assert len({worker for _, worker, _ in before} - {os.getpid()}) == 2
        psutil.Process(before[0][1]).kill()
        with pytest.warns(UserWarning, match="Dask worker, tcp://127.0.0.1.* was lost"):
            loop.cycle(None)
        after = loop.call_envs("whereabouts", ())
        assert after[1] == before[1] and after[0][1] != before[0][1]
        assert Path(after[0][2]).read_text() == PLANT and not Path(before[0][2]).exists()
        assert parts.collector.take_metrics()["train/env_errors"] == 1
        processes = [psutil.Process(pid) for pid, *_ in after]
    assert not any(process.is_running() for process in processes)
    Path("hidden").rename("code")


def a_lost_scheduler_ends_the_run_saved(cluster, plant):
    with after_step(32, cluster.close), pytest.raises(RunError, match=r"scheduler at tcp:.* was lost"):
        train_on(cluster, plant, "env.lookahead=4")
    assert summary_of(Path("run"))["status"] == "failed"
    assert rltrain.load_policy("run", "last").env_steps >= 32
    run = rltrain.resume("run", ["env.cluster=null"])
    assert (summary_of(run)["status"], rows_of(run)[-1]["env_steps"]) == ("finished", 96)


def test_a_cluster_from_its_start_to_its_loss(plant):
    """One test, since a cluster takes seconds to start, and the suite's processes would each start one."""
    options = {"host": "127.0.0.1", "processes": True, "dashboard_address": None}
    forks = dask.config.set({"distributed.worker.multiprocessing-method": "fork"})  # with torch imported
    with forks, LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        same_run_as_in_workers(cluster, plant)
        code_travels_and_a_killed_worker_is_outlived(cluster, plant)
        a_lost_scheduler_ends_the_run_saved(cluster, plant)


def test_a_wait_for_workers_is_shown_and_ends(monkeypatch):
    monkeypatch.setattr("rltrain.vecenv.cluster.connection.QUEUE_SECONDS", 0.1)
    monkeypatch.setattr("rltrain.vecenv.cluster.host.LOOK_SECONDS", 0.05)
    for name in ("UNREMARKED", "INTERVAL"):
        monkeypatch.setattr(f"rltrain.base.waits.{name}", 0)
    cluster, lines = LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0"), []
    keys = f"env=pendulum env.cluster={cluster.scheduler_address}"
    with cluster, waits.channel(lines.append), notices.channel(print):
        with pytest.raises(RunError, match="has had no workers"):
            parts_of(TINY, keys)
        monkeypatch.setattr("rltrain.vecenv.cluster.connection.QUEUE_SECONDS", 600)
        with pytest.raises(RunError, match="its time ran out"):
            rltrain.train([*keys.split(), "train.max_seconds=0.001"])
    assert lines[0].startswith("Waiting for the Dask cluster: 0:00:")


def wait_for_a_solver(simulator):
    subprocess.run([sys.executable, "-c", "import time; time.sleep(60)"], check=False)


@pytest.mark.skipif(sys.platform != "linux", reason="the env's process must be forked")
def test_an_env_that_is_closed_within_a_step_leaves_no_process():
    async def solver_of_a_closed_env():
        env = RemoteEnv(None)
        await env.open(pickle.dumps(object), [])
        step = asyncio.create_task(env.run(pickle.dumps((wait_for_a_solver, ())), 1))
        while not (solvers := psutil.Process(env.host.process.pid).children()):
            await asyncio.sleep(0.01)
        await env.close()
        await step
        env.folder.cleanup()
        return solvers[0]

    solver = asyncio.run(solver_of_a_closed_env())
    with suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):  # nothing may be there to reap it
        solver.wait(1)
    assert not solver.is_running() or solver.status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize("listens", [False, True], ids=["closed", "silent"])
def test_an_address_that_does_not_answer(listens, monkeypatch):
    monkeypatch.setattr("rltrain.vecenv.cluster.connection.CONNECT_SECONDS", 0.2)
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listens:
            port.listen()
        with pytest.raises(ConfigError, match=r"env\.cluster=tcp://127.0.0.1:\d+ does not answer"):
            train(f"env=pendulum env.cluster=tcp://127.0.0.1:{port.getsockname()[1]}")


def test_a_stranger_s_run_does_not_connect_unasked(workdir):
    config = config_of("env=pendulum env.cluster=tcp://127.0.0.1:1").plain()
    assert effects(config, Origin(workdir, {}), PLAYING) == [
        "connect to the Dask scheduler at tcp://127.0.0.1:1"
    ]
