"""`train.max_seconds`, progress and Ctrl-C with a slow simulator, on a clock that only its steps move."""

import re
import signal
import time
from pathlib import Path

import pytest

import rltrain
from rltrain.agents import DDPG
from rltrain.base.errors import Interrupted
from rltrain.runs import checkpoints
from scripts.resume.kill_test import differences
from tests.support import summary_of, train
from tests.toys import Counter

pytestmark = pytest.mark.usefixtures("workdir", "clock")

ENDLESS = "train.total_steps=1e6 train.cycles=10 eval.episodes=3 eval.confirm_episodes=9 eval.test_episodes=6"


class Slow(Counter):
    now, seconds, stops_at = 0.0, 1.0, None

    def step(self, action):
        Slow.now += self.seconds
        if Slow.now == self.stops_at:
            signal.raise_signal(signal.SIGINT)
        return super().step(action)

    def reward(self):
        return self.np_random.random()


def teacher(obs):
    return [0.0]


@pytest.fixture
def clock(monkeypatch):
    for name, value in {"now": 0.0, "seconds": 1.0, "stops_at": None}.items():
        monkeypatch.setattr(Slow, name, value)
    monkeypatch.setattr(time, "perf_counter", lambda: Slow.now)
    monkeypatch.setattr("rltrain.base.waits.INTERVAL", 0.1)
    monkeypatch.setattr("rltrain.runs.budget.LEAST_FOR_PROBE", 2)
    monkeypatch.setattr(time, "thread_time", lambda: 0)
    monkeypatch.setattr("rltrain.runs.recorder.LONG_CYCLE", 1.0)


def slow(*overrides):
    return train("env.step_seconds=1 hydra.run.dir=run", *overrides, env=Slow)


@pytest.mark.parametrize(
    ("seconds", "overrides"),
    [
        (12, "env.kwargs.length=500"),  # the probe alone would take 100
        (100, "train.cycles=3 eval.episodes=100"),
        (60, f"demos={__name__}:teacher env.kwargs.length=500"),
        (60, "eval.episodes=0 eval.test_episodes=0"),
    ],
)
def test_a_budget_is_kept_and_leaves_a_best(seconds, overrides):
    run = slow(ENDLESS, f"train.max_seconds={seconds}", overrides)
    summary, log = summary_of(run), (run / "train.log").read_text()
    assert 0.85 * seconds <= Slow.now <= seconds + 1
    assert (summary["status"], summary["out_of_time"], summary["too_short"]) == ("finished", True, True)
    assert checkpoints.read(run / "checkpoints/best.pt")["env_steps"] <= summary["env_steps"]
    assert rltrain.load_policy(run, "last").env_steps == summary["env_steps"]
    assert "train.max_seconds ran out" in log and "too short to have learned" in log


def test_time_is_kept_for_the_last_policy_and_the_test():
    summary = summary_of(
        run := slow(ENDLESS, "train.max_seconds=250 eval.confirm_episodes=0 env.kwargs.length=5")
    )
    assert summary["test_episodes"] == 6 and Slow.now <= 250
    assert checkpoints.read(run / "checkpoints/best.pt")["env_steps"] == summary["env_steps"]


def test_an_evaluation_that_is_under_way_as_training_ends_gets_that_time():
    settings = "train.cycles=7 train.max_seconds=150 eval.episodes=4 eval.confirm_episodes=0"
    summary = summary_of(slow(ENDLESS, settings, "env.kwargs.length=5 env.reseed=true env.obs_offsets=[]"))
    assert (summary["env_steps"], summary["best_episodes"]) == (112, 4)
    assert summary["test_episodes"] > 0


def test_a_test_that_the_time_cut_short_is_not_repeated_but_a_new_one_is_played(capsys):
    run = slow(ENDLESS, "train.max_seconds=100 eval.test_episodes=50 env.kwargs.length=2")
    before = summary_of(run)
    assert 0 < before["test_episodes"] < 50
    rltrain.resume(run, env=Slow)
    assert "is finished. To extend it, add train.max_seconds=" in capsys.readouterr().out
    after = summary_of(rltrain.resume(run, ["eval.test_episodes=40"], Slow))
    assert (after["test_episodes"], after["env_steps"]) == (40, before["env_steps"])


def test_ctrl_c_in_the_test_does_not_cost_the_last_policy_its_evaluation(monkeypatch):
    settings = ENDLESS, "train.max_seconds=250 eval.confirm_episodes=0 env.kwargs.length=5"
    whole = summary_of(train("env.step_seconds=1", *settings, env=Slow))
    Slow.stops_at = 2 * Slow.now - 12
    with pytest.raises(Interrupted):
        slow(*settings)
    assert summary_of(Path("run"))["out_of_time"]
    monkeypatch.setattr(Slow, "seconds", 10.0)  # what is left of the budget holds no evaluation now
    resumed = summary_of(rltrain.resume("run", env=Slow))
    for key in ("env_steps", "best_env_steps", "best_return", "test_episodes"):
        assert resumed[key] == whole[key]


def test_a_target_that_lacks_only_its_episodes_says_so():
    log = (slow("train.total_steps=64 train.target_return=0 eval.episodes=1") / "train.log").read_text()
    assert "has played only 0 of the eval.target_episodes=100 fresh episodes" in log


def test_time_limits_and_ctrl_c_leave_a_run_that_resumes_exactly():
    def ctrl_c(moment, saved, attempt):
        Slow.stops_at = moment
        with pytest.raises(Interrupted):
            attempt()
        assert Slow.now == moment
        assert summary_of(run)["env_steps"] == rltrain.load_policy(run, "last").env_steps == saved

    def run_out(seconds, saved):
        summary = summary_of(rltrain.resume(run, [f"train.max_seconds={seconds}"], Slow))
        assert summary["out_of_time"] and summary["env_steps"] == saved

    def is_pending():
        return bool(checkpoints.read(run / "checkpoints/last.pt")["loop"]["evaluator"]["pending"])

    run, settings = Path("run"), "env.step_seconds=1 eval.episodes=4 env.reseed=true env.obs_offsets=[]"
    ctrl_c(24, 16, lambda: train(settings, "hydra.run.dir=run", env=Slow))
    run_out(45, 32)
    assert not is_pending()
    run_out(80, 48)
    assert is_pending()
    ctrl_c(Slow.now + 20, 48, lambda: rltrain.resume(run, ["train.max_seconds=null"], Slow))
    assert is_pending()
    assert differences(rltrain.resume(run, env=Slow), train(settings, env=Slow)) == []


def test_a_long_cycle_of_updates_is_cut(monkeypatch):
    update = DDPG.update

    def slow_update(*arguments):
        Slow.now += 1
        return update(*arguments)

    monkeypatch.setattr(DDPG, "update", slow_update)
    run = train("train.warmup_steps=32 train.train_steps=1000 train.max_seconds=30", env=Counter)
    assert Slow.now <= 30
    assert summary_of(run)["env_steps"] == rltrain.load_policy(run, "last").env_steps == 32


def test_every_long_wait_shows_the_time_left(capsys):
    slow(f"demos={__name__}:teacher train.demo_episodes=3 eval.test_episodes=2 train.epochs=1")
    output = capsys.readouterr().out
    for label in ("Probing the env", "Demonstrations", "Training", "Evaluating", "Final test"):
        assert re.search(rf"^{label}: .* \d:\d\d:\d\d left", output, re.MULTILINE), label
    done, left = re.search(r"Final test: (\d+) steps, about 0:00:(\d+) left", output).groups()
    assert int(done) + int(left) == 20


def test_check_and_eval_show_it_beside_their_json(command):
    name = f"env={__name__}:Slow"
    for arguments in (("check", name, "--steps", 20), ("eval", f"{__name__}:teacher", name, "--episodes", 2)):
        _, output, errors = command(*arguments, "--json")
        assert output.startswith("{") and re.search(r"^(Checking|Playing): .* left", errors, re.MULTILINE)
