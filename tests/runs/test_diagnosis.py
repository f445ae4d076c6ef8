"""Each finding, on a run that has the fault and on one that hasn't."""

import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from numba.core import event

from rltrain.agents import DDPG
from rltrain.networks.policy import Policy
from rltrain.report import page
from rltrain.report.comparison import Report
from rltrain.runs.diagnosis import findings
from rltrain.runs.diagnosis.measure import value_errors
from tests.support import summary_of, train
from tests.toys import Counter

pytestmark = pytest.mark.usefixtures("workdir")

SHORT = (
    "noise=gaussian noise.sigma=0.2 buffer=uniform agent.gamma=0.5 agent.n_step=1 agent.actor_lr=0.01 "
    "agent.critic_lr=0.02 agent.tau=0.2 agent.batch_size=32 train.epochs=10 train.cycles=1 "
    "train.rollout_steps=100 train.train_steps=12 eval.episodes=2 eval.confirm_episodes=2 "
    "agent.scale_rewards=false"
)
TWO_EPOCHS = "train.epochs=2 train.cycles=5"  # as many steps, and fewer evaluations


class Aim(Counter):
    """Pays most for the action `best`. A step takes `pause` seconds of a clock that only tests move."""

    now = 0.0

    def __init__(self, best=0.5, bonus=0, pause=0):
        super().__init__()
        self.best, self.bonus, self.pause = best, bonus, pause

    def step(self, action):
        self.miss = abs(action[0] - self.best)
        Aim.now += self.pause
        return super().step(action)

    def reward(self):
        return 1.0 - self.miss + self.bonus


class Optimist(DDPG):
    def fit_critics(self, obs, batch, next_value):
        return super().fit_critics(obs, batch, next_value + 5)


def found(*overrides, env=Aim):
    return summary_of(train(SHORT, *overrides, env=env))["findings"]


@pytest.fixture
def own_clock(monkeypatch):
    """An update takes a millisecond, and all else but the env's pauses takes no time."""
    update = DDPG.update

    def slow_update(*args):
        Aim.now += 1e-3
        return update(*args)

    monkeypatch.setattr(findings, "FEWEST_SECONDS", 0)
    monkeypatch.setattr(time, "perf_counter", lambda: Aim.now)
    monkeypatch.setattr(DDPG, "update", slow_update)


def test_a_healthy_run_has_no_finding_and_its_values_are_true(own_clock):
    summary = summary_of(
        train(SHORT, "train.epochs=14 agent.scale_rewards=true env.reward_scale=100", env=Aim)
    )
    assert summary["findings"] == {}
    measured = summary["measured"]
    real = 100 * summary["final_return"] / 10 / (1 - 0.5)
    assert (measured["real_value"], measured["value"]) == (
        pytest.approx(real, 0.05),
        pytest.approx(real, 0.3),
    )
    assert measured["chance"]["mean"] == pytest.approx(3.75, abs=1.5)


@pytest.mark.parametrize(
    ("kind", "settings", "key"),
    [
        ("values_drift", f"agent._target_={__name__}.Optimist {TWO_EPOCHS}", "agent.critic_lr=0.0067"),
        (
            "actions_stuck",
            f"env.kwargs.best=2 agent.action_penalty=0 agent.actor_lr=0.03 {TWO_EPOCHS}",
            "agent.action_penalty",
        ),
        ("still_improving", "agent.actor_lr=0.001 train.train_steps=6", "train.total_steps=2000"),
    ],
)
def test_a_fault_is_found_and_names_its_key(kind, settings, key):
    assert key in found(settings)[kind]


def test_time_that_goes_to_the_env_or_to_evaluation(own_clock):
    quick = "train.train_steps=1 train.epochs=1 train.rollout_steps=1000"
    slow_env = found(quick, "env.kwargs.pause=6e-4 eval.env.kwargs.pause=0")
    assert "env.workers=true" in slow_env["time_in_env"] and "time_in_evaluation" not in slow_env
    slow_evaluation = found(quick, "eval.episodes=20 eval.env.kwargs.pause=2e-3")
    assert "train.cycles=3" in slow_evaluation["time_in_evaluation"] and "time_in_env" not in slow_evaluation


def test_compiling_is_not_taken_for_time_in_the_env(own_clock):
    act, compiled = Policy.act, []

    def compiling_first(*args):
        if not compiled:
            with event.trigger_event("numba:compiler_lock"):
                Aim.now += 5
            compiled.append(True)
        return act(*args)

    with patch.object(Policy, "act", compiling_first):
        summary = summary_of(train(SHORT, "train.epochs=1 env.kwargs.pause=1e-5", env=Aim))
    assert summary["train_seconds"] == pytest.approx(12 * 1e-3 + 100 * 1e-5)
    assert summary["collect_seconds"] == pytest.approx(100 * 1e-5)


def test_the_screen_and_the_report_show_findings(capsys):
    idle = "env.kwargs.best=1 agent.actor_lr=0 train.train_steps=1 train.epochs=4 train.rollout_steps=250"
    for seed in (0, 1):
        run = train(SHORT, idle, f"seed={seed} eval.env.kwargs.bonus=-2", env=Aim)
    texts = summary_of(run)["findings"]
    assert "rltrain check" in texts["no_better_than_chance"] and "eval.env" in texts["train_and_eval_apart"]
    assert "far apart" in (run / "train.log").read_text()
    line = "agent=ddpg, 2 of 2 seeds, such as 0: Training and evaluation are far apart"
    (report := Report(["runs"])).print()
    assert line in capsys.readouterr().out
    assert line in page.write(report, Path("report"), with_curves=False).read_text()


def test_a_small_lead_in_a_noisy_env_gets_as_many_random_episodes_as_it_takes():
    class Noisy(Aim):
        def reward(self):
            return super().reward() + 3 * self.np_random.normal()

    summary = summary_of(
        train(
            SHORT,
            "agent.actor_lr=0 train.train_steps=1 train.rollout_steps=1000 train.epochs=1",
            "eval.confirm_episodes=0 eval.episodes=200 env.kwargs.best=0",
            env=Noisy,
        )
    )
    assert summary["measured"]["chance"]["episodes"] > 15
    assert "no_better_than_chance" not in summary["findings"]


def test_a_rare_disaster_hides_no_lead_over_chance():
    own, usual = [30.0 + step % 7 for step in range(50)], [10.0 + step % 9 for step in range(49)]
    chance = [*usual, -1e6]
    assert findings.lead(findings.described(own), findings.described(chance)) < 2
    assert findings.lead_of_returns(own, chance) > 8
    assert findings.lead_of_returns(usual, chance) < 2
    assert findings.lead_of_returns([*own, -1e6], usual) < 0  # ahead in most episodes, and yet worse


def test_an_env_that_breaks_under_the_diagnosis_does_not_fail_the_run():
    class Brittle(Aim):
        def reset(self, *, seed=None, options=None):
            assert seed != 10_004  # which only chance plays
            return super().reset(seed=seed)

    run = train(SHORT, "train.train_steps=1 train.epochs=1 train.cycles=10", env=Brittle)
    assert summary_of(run)["status"] == "finished"
    assert "A part of the diagnosis was skipped" in (run / "train.log").read_text()


def test_value_errors_by_hand():
    q, steps, rewards = np.array([5.0, 4.0, 8.0]), np.array([0, 1]), np.array([1.0, 2.0])
    np.testing.assert_allclose(value_errors(q, steps, rewards, True, 0.5), [[3, 2], [1, 1]])
    np.testing.assert_allclose(value_errors(q, steps, rewards, False, 0.5), [[1, -2], [0.75, 0.5]])


@pytest.mark.parametrize(("slope", "low", "high"), [(0, 0, 0.05), (2, 0.9, 1)])
def test_noise_alone_seldom_passes_for_improvement(slope, low, high):
    rng, summary, count = np.random.default_rng(0), {"env_steps": 9, "total_steps": 9}, 0
    for _ in range(200):
        curve = slope * np.arange(20) + rng.normal(size=20)
        rows = [{"eval/return": value} for value in curve]
        count += bool(findings.still_improving(findings.Evidence({"eval.episodes": 5}, summary, rows, {})))
    assert low <= count / 200 <= high


def test_a_recurrent_critics_values_are_measured():
    memory = "agent=auto agent.memory=gru agent.memory_size=4 agent.memory_steps=4 eval.steps=0"
    run = train(memory, "train.cycles=1 train.rollout_steps=500 eval.test_episodes=0", env=Aim)
    assert summary_of(run)["measured"]["real_value"] > 0
    assert "skipped" not in (run / "train.log").read_text()
