"""Simulators that raise, hang or die, in this process and in workers."""

import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

import rltrain
from rltrain.base.errors import ConfigError, RunError
from rltrain.base.spec import Progress
from rltrain.training.loop import Loop
from rltrain.vecenv.workers import WorkerHost
from tests.support import TINY, parts_of, rows_of, summary_of, train
from tests.toys import Counter

pytestmark = pytest.mark.usefixtures("workdir")
forks = pytest.mark.skipif(sys.platform != "linux", reason="the envs are local classes")
UNPROBED = "env.reseed=true env.obs_offsets=[] env.step_seconds=0.001"  # a probe takes another worker


def hang():
    Path(f"hung-{os.getpid()}").touch()
    time.sleep(999)


class Brittle(Counter):
    """Each copy fails at its step number `at`."""

    def __init__(self, at=37, how="raise"):
        super().__init__()
        self.at, self.how = at, how

    def step(self, action):
        if self.total + 1 == self.at:
            {"raise": lambda: 1 / 0, "die": lambda: os._exit(3), "hang": hang}[self.how]()
        return super().step(action)


def test_the_run_saves_and_a_resume_can_skip(workdir, capsys):
    with pytest.raises(RunError, match=r"failed at step 37.*env\.on_error=skip"):
        train("hydra.run.dir=run eval.episodes=0 env.workers=true env.kwargs.how=die", UNPROBED, env=Brittle)
    assert rltrain.load_policy("run", "last").env_steps == 32
    rltrain.resume("run", ["env.on_error=skip", "env.timeout_seconds=60"], env=Brittle)
    output = capsys.readouterr().out
    assert "Resuming at step 32" in output
    assert "(exit code 3). The episode was dropped" in output
    assert (summary_of(workdir / "run")["env_steps"], rows_of(workdir / "run")[-1]["train/env_errors"]) == (
        96,
        1,
    )


@pytest.mark.parametrize(
    ("at", "settings"),
    [
        (6, ""),
        (9, ""),  # a cycle's first step
        (6, "env.timeout_seconds=600 env.kwargs.how=hang"),
    ],
)
def test_no_transition_spans_a_failure(at, settings, monkeypatch):
    def receive(host):
        """The time is up once the env hangs, and never for one that is only slow."""
        while host.process and host.deadline and not host.pipe.poll(0.01):
            if Path(f"hung-{host.process.pid}").exists():
                host.deadline = 0
        return real_receive(host)

    real_receive = WorkerHost._receive
    monkeypatch.setattr(WorkerHost, "_receive", receive)
    makes = "env.num_envs=2 env.on_error=skip eval.episodes=0 agent.n_step=2 agent.gamma=0.5 buffer=uniform"
    parts = parts_of(TINY, makes, f"env.kwargs.at={at}", settings, env=Brittle)
    loop = Loop(parts)
    with pytest.warns(UserWarning, match="The episode was dropped"):
        for _ in range(1 + (at == 9)):
            loop.cycle(None)
    parts.close()
    batch = parts.buffer.batch(np.arange(len(parts.buffer)))
    assert (parts.collector.envs.failures.count, loop.progress.episodes) == (2, 0)
    gone = (batch.next_obs - batch.obs).ravel()
    assert (0.5**gone).tolist() == batch.discount.tolist()
    assert (batch.obs == 0).sum() == 4
    assert (gone == 1).sum() == (0 if at == 9 else 2)


def test_a_failed_reset_costs_no_episode():
    class Tired(Counter):
        def reset(self, **kwargs):
            assert not self.total
            return super().reset(**kwargs)

    parts, progress = parts_of(TINY, "agent=ppo env.num_envs=1 env.on_error=skip", env=Tired), Progress()
    with pytest.warns(UserWarning, match="AssertionError"):
        step = parts.collector.collect(parts.policy, progress)
    assert (step.obs.ravel().tolist(), progress.episodes) == ([*range(10), *range(6)], 1)


def test_many_failures_in_a_row_stop_the_run():
    with pytest.raises(RunError, match="10 failures in a row"):
        train("env.on_error=skip env.kwargs.at=3", env=Brittle)


def test_evaluation_uses_every_worker():
    env = type("Located", (Counter,), {"info": lambda self: {"pid": os.getpid()}})
    parts = parts_of(TINY, "env.num_envs=2 env.workers=true eval.episodes=3", env=env)
    places = {episode.info["pid"] for episode in parts.evaluator.arena.play(parts.policy, range(3))}
    parts.close()
    assert len(places - {os.getpid()}) == 2


def test_a_failed_evaluation_saves_too():
    with pytest.raises(RunError, match=r"evaluation episode with seed 10000.*env\.on_error=skip"):
        train(
            "hydra.run.dir=run",
            env=type("Shy", (Counter,), {"reward": lambda self: 1 / (self.np_random_seed - 10_000)}),
        )
    assert rltrain.load_policy("run", "last").env_steps == 48


@forks
def test_an_env_in_a_worker_has_processes_of_its_own():
    class Parent(Counter):
        def info(self):
            forked, program = (
                multiprocessing.Process(target=time.sleep, args=[99]),
                subprocess.Popen(["sleep", "99"]),
            )
            forked.start()
            for child in (forked, program):
                child.terminate()
            forked.join(20)
            os.kill(os.getpid(), signal.SIGTERM)  # as a scheduler signals them all
            return {"forked": forked.exitcode, "program": program.wait(20)}

    parts = parts_of(TINY, "env.workers=true eval.episodes=0", env=Parent)
    (outcome,) = parts.collector.envs.step(parts.collector.explorer.idle, 0)
    parts.close()
    assert outcome.info == {"forked": -signal.SIGTERM, "program": -signal.SIGTERM}


@forks
def test_a_worker_never_frees_the_trainers_garbage():
    class Cyclic:
        def __init__(self):
            self.itself = self

        def __del__(self):
            freed_in.append(os.getpid())

    def make():
        gc.collect()
        raise ConfigError(f"freed here: {os.getpid() in freed_in}, collecting: {gc.isenabled()}")

    freed_in, worker = [], WorkerHost(make, None)
    Cyclic()
    with pytest.raises(ConfigError, match="freed here: False, collecting: True"):
        worker.open()()
    worker.close()
    assert gc.isenabled()


def test_a_constructor_fails_in_a_worker_as_it_does_here():
    with pytest.raises(RunError, match=r"Cannot make.*ZeroDivisionError") as failure:
        parts_of(TINY, "env.workers=true env.num_envs=2", env=lambda: 1 / 0)
    assert "1 / 0" in failure.value.__notes__[0]
    with pytest.raises(ConfigError, match="argument 'size'"):
        parts_of(TINY, "env.workers=true env.kwargs.size=1", env=Counter)


@forks
def test_a_hung_worker_dies_with_its_trainer():
    def trainer(pipe):
        worker = WorkerHost(lambda: (pipe.send(os.getpid()), sum(range(10**12))), None)  # holding the GIL
        worker.open()()

    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.Process(target=trainer, args=[theirs])
    process.start()
    theirs.close()
    worker = psutil.Process(ours.recv())
    process.kill()
    process.join()
    ended = ours.poll(20)  # the pipe closes with its last holder
    if not ended:
        worker.kill()
    assert ended
