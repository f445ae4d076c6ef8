"""When a run without a length ends, and what it says."""

import numpy as np
import pytest

import rltrain
from rltrain.base.spec import Progress, Spec, Step
from rltrain.training.plateau import Plateau
from rltrain.training.reward_detector import RewardDetector
from scripts.resume.kill_test import differences
from tests.support import interrupted, parts_of, summary_of, train
from tests.toys import Counter

OPEN_ENDED = "agent=auto train.epochs=null train.train_steps=0 train.patience=90 eval.test_episodes=0"


def ending(scores, paid_at=0):
    """Of epochs of 10 steps, with a patience of 50; the last score repeats."""
    plateau, progress = Plateau(patience=50), Progress(paid_at=paid_at)
    scores = list(scores)
    while progress.env_steps < plateau.end(progress):
        progress.env_steps += 10
        plateau.add({"eval/return": scores.pop(0) if len(scores) > 1 else scores[0]}, progress.env_steps)
    return progress.env_steps, plateau.reason(progress)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_patience_counts_from_the_last_gain_of_the_smoothed_score(unit):
    assert ending([0, unit]) == (100, "Stopped on a plateau: the score has not improved since step 50.")
    assert ending(unit * np.arange(20))[0] == 350  # the mean of four rises until 230, and then half as long


def test_tiny_gains_do_not_count():
    assert ending([0, *(1 + 1e-4 * np.arange(50))])[0] == 100


def test_a_late_first_payment_gets_the_whole_patience():
    assert ending([0], paid_at=90) == (140, "Stopped on a plateau: the score has not improved at all.")


def test_a_run_that_only_lowers_a_cost_goes_on_while_it_improves_and_ends_on_a_plateau():
    steps, reason = ending(np.arange(-19, 1), paid_at=None)
    assert steps == 350 and reason.startswith(
        "Stopped on a plateau: the score has not improved since step 230."
    )
    assert ending([-1], paid_at=None)[0] == 200


def test_a_collapse_is_not_called_a_plateau_but_noise_is():
    assert ending([0, 1, 2, 3, 4, 4, 4, 4, -1])[1].startswith(
        "Training diverged: eval/return fell from 4 to -1"
    )
    assert "plateau" in ending([5, -5] * 20)[1]
    assert "plateau" in ending([500, 500, 500, 500, 497])[1]


@pytest.mark.parametrize(
    ("reward", "ends", "paid"),
    [
        (lambda a, s: 0 * s, False, False),
        (lambda a, s: 0 * s, True, False),
        (lambda a, s: 0 * s - 1, False, False),
        (lambda a, s: 0 * s - 1, True, True),
        (lambda a, s: -1e6 * (a**2).sum(axis=1) - 3, False, False),
        (lambda a, s: -((a + 1) ** 2) @ [1, 7], False, False),
        (lambda a, s: 1 - 0.1 * (a**2).sum(axis=1), False, False),
        (lambda a, s: (a[:, 0] + 2) * (3 - a[:, 0]), False, True),
        (lambda a, s: -((a[:, 0] - s) ** 2), False, True),
        (lambda a, s: s - 1e6, False, True),
        (lambda a, s: 1e-6 * s, False, True),
        (lambda a, s: (s == s.max()) - 0.1 * (a**2).sum(axis=1), False, True),
    ],
)
def test_a_constant_or_a_cost_of_effort_is_no_payment(reward, ends, paid):
    rng = np.random.default_rng(0)
    action, state, last = rng.uniform(-1, 1, (50, 2)).astype(np.float32), rng.random(50), np.arange(50) == 49
    step = Step(None, state, action, reward(action, state).astype(np.float32), state, last & ends, last)
    assert RewardDetector(Spec((1,), 2, False)).found_in(step) == paid


def test_each_choice_may_have_a_cost_but_a_gain_is_a_reward():
    choice, state = np.arange(50) % 3, np.arange(50) / 50
    costs, takings = np.float32([0, -5, -1])[choice], np.float32([6, 10, 12])[choice]
    for reward, paid in ((costs, False), (takings, True), (np.float32(state * choice), True)):
        step = Step(None, state, choice, reward, state, state < 0, state < 0)
        assert RewardDetector(Spec((1,), 3, True)).found_in(step) == paid


class Varying(Counter):
    def reward(self):
        return float(self.t)


def test_a_run_stops_on_its_plateau_says_so_and_resumes_exactly(workdir, capsys):
    run = train(OPEN_ENDED, env=Varying)
    summary = summary_of(run)
    assert (summary["status"], summary["env_steps"], summary["total_steps"]) == ("finished", 144, 144)
    assert "plateau" in summary["stop_reason"] and summary["stop_reason"] in capsys.readouterr().out
    broken = interrupted(112, OPEN_ENDED, env=Varying)
    rltrain.resume(broken, env=Varying)
    assert differences(run, broken) == []
    rltrain.resume(run, ["train.total_steps=240"], env=Varying)
    assert summary_of(run)["env_steps"] == 240 and "stop_reason" not in summary_of(run)


def test_an_env_that_pays_nothing_gets_longer_and_is_not_on_a_plateau(workdir, capsys):
    summary, output = summary_of(train(OPEN_ENDED, env=Counter)), capsys.readouterr().out
    assert summary["env_steps"] == 384 and "No reward has been found" in summary["stop_reason"]
    assert "keeps looking until step 384" in output and "on a plateau" not in output


def test_the_default_patience_spans_several_epochs():
    long_epochs = "agent=auto env=CartPole-v1 env.step_seconds=0.001 device.engine=torch train.cycles=2000"
    with pytest.warns(UserWarning, match="grow: train.patience=1000000"):
        assert parts_of(long_epochs).config.train.patience == 10 * 2000 * 50
    assert parts_of(long_epochs, "train.patience=9").config.train.patience == 9


@pytest.mark.parametrize("state_pays", [False, True])
def test_many_actions_are_judged_at_once_on_a_few_measures(state_pays):
    rng, detector = np.random.default_rng(0), RewardDetector(Spec((1,), 600, False))
    action, state, no = rng.uniform(-1, 1, (50, 600)), rng.random(50), np.zeros(50, bool)
    reward = -np.square(action).mean(axis=1) - (state if state_pays else 0)
    assert detector.found_in(Step(no, state, action, reward, state, no, no)) == state_pays
    assert detector.rows.shape == (50, 5)
