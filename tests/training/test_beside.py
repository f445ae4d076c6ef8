"""Evaluation in helper processes, beside training, and its share of a slow simulator's steps."""

import os
import threading
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import pytest

import rltrain
from rltrain.base.errors import RunError
from rltrain.runs import checkpoints, launch
from rltrain.training.evaluation import Evaluator
from rltrain.training.scorers import Scorers
from rltrain.training.selection import Evaluation
from rltrain.vecenv.workers import WorkerHost
from scripts.resume.kill_test import differences
from tests.support import TINY, after_step, config_of, rows_of, sigterm_at, summary_of, train
from tests.toys import Counter
from tests.vecenv.test_failures import UNPROBED

pytestmark = pytest.mark.usefixtures("workdir")

IDLE = "env=cartpole agent=dqn train.train_steps=0"
PENDULUM = "env=pendulum eval.episodes=3 eval.confirm_episodes=3 eval.test_episodes=3"


@pytest.fixture(autouse=True)
def helped(monkeypatch):
    monkeypatch.setattr("rltrain.training.evaluation.WORTH_HELPERS", 0)
    monkeypatch.setattr("rltrain.training.evaluation.MOST_HELPERS", 1)


def start(folder, cores, *overrides, env=None, callbacks=()):
    config = config_of(TINY, *overrides, env=env)
    return launch.start(config, Path(folder), env, cores=cores, callbacks=callbacks)


@contextmanager
def held_back(until):
    """The first evaluation does not begin before training has reached this step."""
    judge, reached = Evaluation.judge, threading.Event()

    def late(evaluation, candidate):
        assert reached.wait(60)
        return judge(evaluation, candidate)

    with patch.object(Evaluation, "judge", late), after_step(until, reached.set):
        yield


def test_training_goes_on_meanwhile_and_nothing_depends_on_the_cores_or_a_stop(monkeypatch):
    with held_back(until=64), patch.object(Evaluator, "is_beside", return_value=True), sigterm_at(64):
        start("beside", 2, PENDULUM)
    saved = checkpoints.read(Path("beside/checkpoints/last.pt"))["loop"]["evaluator"]
    assert (saved["pending"]["env_steps"], saved["best"]) == (48, None)
    monkeypatch.setattr("rltrain.training.evaluation.MOST_HELPERS", 2)
    with held_back(until=80):
        run = launch.resume("beside", cores=2)
    assert differences(run, start("alone", 1, PENDULUM)) == []


def test_a_helper_need_not_be_forked(monkeypatch):
    """As on macOS and Windows."""
    monkeypatch.setattr(WorkerHost, "start_method", "spawn")
    assert differences(start("spawned", 2, IDLE), start("alone", 1, IDLE)) == []


def test_a_gain_in_the_last_evaluation_keeps_an_open_ended_run_going(monkeypatch):
    def judge(evaluation, candidate, judge=Evaluation.judge):
        return judge(evaluation, candidate) | {"eval/return": 100 if candidate.env_steps == 96 else 0}

    monkeypatch.setattr(Evaluation, "judge", judge)
    run = start("run", 2, IDLE, "train.epochs=null train.patience=24")
    assert summary_of(run)["stop_reason"].endswith("has not improved since step 96.")
    assert summary_of(run)["env_steps"] == 144


def test_a_target_stops_the_run_at_the_epoch_that_earns_it():
    run = start("run", 2, IDLE, "train.target_return=0 eval.target_episodes=2")
    assert summary_of(run)["env_steps"] == 48


def test_a_callback_gets_each_result_at_once():
    class Watch(rltrain.Callback):
        def on_epoch(self, run, metrics):
            seen.append((run.env_steps, metrics["env_steps"], "eval/return" in metrics))

    seen = []
    start("watched", 2, IDLE, callbacks=[Watch()])
    assert seen == [(steps, steps, True) for steps in (48, 96)]


class Placed(Counter):
    """Pays the number of its process."""

    def reward(self):
        return os.getpid() / self.length


def test_a_users_env_stays_in_the_process_unless_it_has_workers():
    assert summary_of(start("here", 2, env=Placed))["best_return"] == pytest.approx(os.getpid())


class Failing(Counter):
    def reset(self, *, seed=None, options=None):
        if seed == 10_001:
            raise ValueError("no licence")
        return super().reset(seed=seed)


def test_a_failure_beside_training_counts_or_stops_the_run():
    settings = f"env.workers=true train.train_steps=0 {UNPROBED}"
    run = start("skips", 2, settings, "env.on_error=skip", env=Failing)
    assert [row["train/env_errors"] for row in rows_of(run)] == [1, 2]
    with pytest.raises(RunError, match=r"evaluation episode with seed 10001.*no licence"):
        start("stops", 2, settings, env=Failing)
    assert rltrain.load_policy("stops", "last").env_steps >= 48


def test_a_helper_that_dies_leaves_the_run_saved(monkeypatch):
    monkeypatch.setattr("rltrain.training.episodes.Arena.play", lambda *_: os._exit(9))
    with pytest.raises(RunError, match=r"Evaluation failed in a helper process: .* \(exit code 9\)"):
        start("run", 2, IDLE)
    assert rltrain.load_policy("run", "last").env_steps >= 48


class Counted(Counter):
    steps = 0

    def step(self, action):
        Counted.steps += 1
        return *super().step(action)[:4], {"heat": 0.0}


def test_evaluations_that_tie_take_at_most_a_quarter_of_a_slow_simulators_steps(monkeypatch):
    monkeypatch.setattr(Counted, "steps", 0)
    settings = "env.step_seconds=0.01 env.reseed=true env.obs_offsets=[] train.train_steps=0"
    usual = "eval.episodes=${usual:3} eval.test_episodes=null eval.confirm_episodes=12 eval.steps=2000"
    summary = summary_of(train(settings, usual, "train.total_steps=240", env=Counted))
    assert 0.19 < 1 - 240 / Counted.steps <= 0.25
    assert summary["best_env_steps"] == 240 and summary["test_episodes"] > 0


@pytest.mark.parametrize(
    ("goal", "reaches"),
    [
        ("train.target_return=0.5 train.total_steps=96", False),
        ("train.target_return=0.1 train.epochs=4 train.cycles=10", True),
        ("constraints.heat.max=1 constraints.heat.risk=0.05 agent=sac", None),
        ("env.reseed=false", None),
    ],
)
def test_the_quarter_includes_a_target_constraints_and_replayed_episodes(goal, reaches, monkeypatch):
    monkeypatch.setattr(Counted, "steps", 0)
    settings = "env.step_seconds=0.01 env.reseed=true env.obs_offsets=[] train.train_steps=0"
    usual = "eval.episodes=${usual:3} eval.test_episodes=null eval.confirm_episodes=12"
    summary = summary_of(train(settings, usual, "env.kwargs.length=1", goal, env=Counted))
    assert 0.15 < 1 - summary["env_steps"] / Counted.steps <= 0.25
    assert summary.get("reached_target") is reaches and summary["test_episodes"] > 0


def test_episodes_that_the_user_sets_are_played_whatever_they_cost():
    settings = "env.step_seconds=0.01 eval.episodes=5 eval.test_episodes=7"
    run = train(settings, env=Counter)
    assert (summary_of(run)["best_episodes"], summary_of(run)["test_episodes"]) == (5, 7)
    run = train(settings, "train.target_return=1 eval.target_episodes=100", env=Counter)
    assert summary_of(run)["reached_target"]


@pytest.mark.parametrize(
    ("settings", "envs"),
    [
        ("env.step_seconds=0.01 eval.episodes=${usual:1}", 3),
        ("env.step_seconds=0.01 eval.episodes=2", 2),
        ("env.step_seconds=0.001 eval.episodes=${usual:1}", 1),
    ],
)
def test_a_slow_simulator_is_evaluated_on_as_many_envs_as_it_trains_on(settings, envs):
    workers = "env.num_envs=3 env.workers=true train.epochs=1 train.train_steps=0"
    with patch("rltrain.training.envs.Scorers", wraps=Scorers) as scorers:
        start("run", 1, workers, UNPROBED, settings, env=Counter)
    arena = scorers.call_args.args[0]
    assert len(arena.hosts) == envs
