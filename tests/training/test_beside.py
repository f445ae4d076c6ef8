"""Evaluation in helper processes, beside training, and its share of a slow simulator's steps."""

import os
import threading
from pathlib import Path
from unittest.mock import patch

import pytest

import rltrain
from rltrain.base.errors import RunError
from rltrain.runs import checkpoints, launch
from rltrain.training.selection import Evaluation
from scripts.resume.kill_test import differences
from tests.support import TINY, after_step, config_of, rows_of, sigterm_at, summary_of, train
from tests.toys import Counter

pytestmark = pytest.mark.usefixtures("workdir")

PENDULUM = "env=pendulum train.epochs=3 eval.episodes=3 eval.confirm_episodes=3 eval.test_episodes=3"


@pytest.fixture(autouse=True)
def helped(monkeypatch):
    monkeypatch.setattr("rltrain.training.evaluation.WORTH_HELPERS", 0)


def start(folder, cores, *overrides, env=None, callbacks=()):
    config = config_of(TINY, *overrides, env=env)
    return launch.start(config, Path(folder), env, cores=cores, callbacks=callbacks)


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    return start(tmp_path_factory.mktemp("alone") / "run", 1, PENDULUM)


def held_back(until):
    """The first evaluation does not begin before training has reached this step."""
    judge, reached = Evaluation.judge, threading.Event()

    def late(evaluation, candidate):
        assert reached.wait(60)
        return judge(evaluation, candidate)

    return patch.object(Evaluation, "judge", late), after_step(until, reached.set)


def test_training_goes_on_meanwhile_and_nothing_depends_on_the_cores(alone):
    late, release = held_back(until=80)
    with late, release:
        assert differences(start("beside", 2, PENDULUM), alone) == []


def test_an_open_ended_run_stops_at_the_same_step():
    settings = "env=cartpole agent=dqn train.epochs=null train.patience=24 train.train_steps=0"
    steps = [summary_of(start(str(cores), cores, settings))["env_steps"] for cores in (1, 2)]
    assert steps[0] == steps[1] > 48


def test_a_pending_evaluation_is_saved_and_resumed_on_any_cores(alone):
    late, release = held_back(until=64)
    with (
        late,
        patch("rltrain.training.evaluation.Evaluator.is_beside", return_value=True),
        release,
        sigterm_at(64),
    ):
        start("broken", 2, PENDULUM)
    saved = checkpoints.read(Path("broken/checkpoints/last.pt"))["loop"]["evaluator"]
    assert (saved["pending"]["env_steps"], saved["best"]) == (48, None)
    assert differences(launch.resume("broken", cores=1), alone) == []


def test_a_target_and_a_callback_get_each_result_at_once():
    class Watch(rltrain.Callback):
        def on_epoch(self, run, metrics):
            seen.append((run.env_steps, metrics["env_steps"], "eval/return" in metrics))

    seen = []
    start("watched", 2, PENDULUM, callbacks=[Watch()])
    assert seen == [(steps, steps, True) for steps in (48, 96, 144)]
    run = start("target", 2, PENDULUM, "train.target_return=-1000 eval.target_episodes=2")
    assert summary_of(run)["env_steps"] == 48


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
    run = start("skips", 2, "env.workers=true env.on_error=skip", env=Failing)
    assert [row["train/env_errors"] for row in rows_of(run)] == [1, 2]
    with pytest.raises(RunError, match=r"evaluation episode with seed 10001.*no licence"):
        start("stops", 2, "env.workers=true", env=Failing)
    assert rltrain.load_policy("stops", "last").env_steps >= 48


class Counted(Counter):
    steps = 0

    def step(self, action):
        Counted.steps += 1
        return super().step(action)


@pytest.mark.parametrize("steps", [80, 480])
def test_evaluations_that_tie_take_at_most_a_quarter_of_a_slow_simulators_steps(steps, monkeypatch):
    monkeypatch.setattr(Counted, "steps", 0)
    settings = "env.step_seconds=0.01 env.reseed=true env.obs_offsets=[] train.train_steps=0"
    usual = "eval.episodes=${usual:3} eval.test_episodes=null eval.confirm_episodes=12 eval.steps=2000"
    summary = summary_of(train(settings, usual, f"train.total_steps={steps}", env=Counted))
    assert 0.19 < 1 - steps / Counted.steps <= 0.25
    assert summary["best_env_steps"] == steps and summary["test_episodes"] > 0


def test_episodes_that_the_user_sets_are_played_whatever_they_cost():
    run = train("env.step_seconds=0.01 eval.episodes=5 eval.test_episodes=7", env=Counter)
    assert (summary_of(run)["best_episodes"], summary_of(run)["test_episodes"]) == (5, 7)
