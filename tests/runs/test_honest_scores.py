"""Evaluation's own env, and scores on held-out seeds."""

import json
import re
import signal
from pathlib import Path
from unittest.mock import patch

import pytest

import rltrain
from rltrain.base.errors import Interrupted
from rltrain.runs import checkpoints
from rltrain.training.evaluation import Evaluator
from rltrain.training.selection import TEST_SEED
from tests.support import assert_same, config_of, rows_of, sigterm_at, summary_of, train
from tests.toys import Counter

pytestmark = pytest.mark.usefixtures("workdir")

DAYS = """
import gymnasium as gym
from tests.toys import Counter

class Days(Counter):
    path_kwargs = ("file",)

    def __init__(self, file, length=10, bonus=None):
        super().__init__(length)
        self.pay = float(open(file).read()) + sum((bonus or {}).values())

    def reward(self):
        return self.pay

def doubled(env):
    return gym.wrappers.TransformReward(env, lambda reward: 2 * reward)
"""


class Kind(Counter):
    """Pays only on the seeds that pick the best checkpoint."""

    def reset(self, *, seed=None, options=None):
        self.pays = 10_000 <= seed < 10_100
        return super().reset(seed=seed)

    def reward(self):
        return float(self.pays)


def scored(command, run, *arguments):
    code, output, errors = command("eval", run, "--json", *arguments)
    assert code == 0, errors
    return json.loads(output)["mean_return"]


def test_evaluation_has_its_own_env_wherever_the_run_is_opened(command, workdir, monkeypatch):
    for name, text in {"days.py": DAYS, "seen": "1", "held": "3"}.items():
        Path(name).write_text(text)
    run = train(
        "env=./days.py:Days env.kwargs.file=seen env.kwargs.length=4 env.kwargs.bonus={a:10,b:20}",
        "eval.env.kwargs.file=held eval.env.kwargs.bonus.b=40 eval.env.wrappers=[./days.py:doubled]",
        "eval.test_episodes=2 env.workers=true train.epochs=1",
    )
    monkeypatch.chdir(workdir.parent)
    rltrain.resume(run, ["train.epochs=2"])
    held_out = 4 * 2 * (3 + 10 + 40)
    assert [(row["train/return"], row["eval/return"]) for row in rows_of(run)] == [(4 * 31, held_out)] * 2
    assert summary_of(run)["test_return"] == scored(command, run) == held_out
    assert scored(command, run, "eval.env.kwargs.length=2") == held_out / 2
    with pytest.raises(rltrain.ConfigError, match=r"eval\.env\.kwargs\.length cannot change"):
        rltrain.resume(run, ["eval.env.kwargs.length=2"])


def test_an_id_replaces_a_python_factory():
    run = train("eval.env.id=tests.toys:Counter", env=lambda: Counter(4))
    assert (rows_of(run)[0]["train/return"], summary_of(run)["best_return"]) == (4, 10)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("eval.env.id=Pendulum-v1", "eval.env must have the spaces of training's env"),
        ("eval.env.kwargs.lenght=3", "eval.env: Cannot make .*lenght"),
        ("+eval.env.wrapper=[]", "Did you mean eval.env.wrappers"),
    ],
)
def test_an_eval_env_that_cannot_serve_is_refused(override, message):
    with pytest.raises(rltrain.ConfigError, match=message):
        train(override, env=Counter)


def test_luck_on_the_fixed_seeds_reaches_neither_the_target_nor_the_test():
    summary = summary_of(run := train("train.target_return=10 eval.test_episodes=3", env=Kind))
    assert summary["reached_target"] is False
    assert "No policy has earned train.target_return" in (run / "train.log").read_text()
    assert (summary["env_steps"], summary["final_return"], summary["test_return"]) == (96, 10, 0)
    assert summary_of(train("train.target_return=10 eval.target_episodes=0", env=Kind))["env_steps"] == 48
    summary = summary_of(train(f"eval.seed={TEST_SEED + 1} eval.test_episodes=3", env=Kind))
    assert summary["test_seed"] == TEST_SEED + 3


def test_a_run_says_that_it_earned_its_target():
    run = train("train.target_return=10 eval.target_episodes=5", env=Counter)
    assert summary_of(run)["reached_target"] is True
    assert "The best policy has earned train.target_return" in (run / "train.log").read_text()


class Hot(Counter):
    def info(self):
        return {"heat": 2.0}


def test_a_target_that_a_broken_limit_denies_is_not_blamed_on_few_episodes():
    run = train("train.target_return=10 constraints.heat.max=1", env=Hot)
    log = (run / "train.log").read_text()
    assert "No policy has earned train.target_return" in log
    assert "has played only" not in log


def test_the_test_is_of_the_best_checkpoint_and_changes_nothing(command):
    settings = "env=pendulum agent.actor_lr=0.1 train.epochs=6 seed=1"
    plain, run = train(settings), train(settings, "eval.test_episodes=3")
    summary, same_seeds = summary_of(run), ("--episodes", 3, "--seed", TEST_SEED)
    assert summary["test_return"] == scored(command, run, *same_seeds)
    assert summary["test_return"] != scored(command, run, *same_seeds, "--checkpoint", "last")
    assert re.search(r"Test return \S+ \(standard deviation ", (run / "train.log").read_text())
    assert_same(*(checkpoints.read(each / "checkpoints/last.pt")["loop"] for each in (plain, run)))
    rltrain.resume(plain, ["eval.test_episodes=3"])
    assert summary_of(plain)["test_return"] == summary["test_return"]


@pytest.mark.parametrize("agent", ["ddpg", "random"])
def test_every_evaluated_run_has_a_held_out_score(agent):
    assert config_of(f"agent={agent} env=pendulum").eval.test_episodes is None
    summary = summary_of(train(f"agent={agent} eval.episodes=2 eval.test_episodes=null", env=Kind))
    assert (summary["best_return"], summary["test_return"], summary["test_episodes"]) == (10, 0, 6)


def test_a_resume_makes_up_for_a_test_that_was_interrupted():
    test = Evaluator.begin_test

    def stopped(*args):
        signal.raise_signal(signal.SIGTERM)
        return test(*args)

    with patch.object(Evaluator, "begin_test", stopped), pytest.raises(Interrupted):
        train("eval.episodes=0 eval.test_episodes=2 hydra.run.dir=run", env=Counter)
    assert "test_return" not in summary_of(Path("run"))
    assert summary_of(rltrain.resume("run"))["test_return"] == 10


def test_turning_evaluation_off_turns_off_a_files_usual_test_too():
    Path("preset").mkdir()
    Path("preset/mine.yaml").write_text("# @package _global_\neval:\n  test_episodes: ${usual:7}\n")
    assert config_of("--config-dir . preset=mine").eval.test_episodes == 7
    assert config_of("--config-dir . preset=mine eval.episodes=0").eval.test_episodes == 0


def test_a_resume_with_longer_episodes_scores_the_best_anew():
    """Or no later policy could match the few costs of its short episodes."""

    class Costly(Counter):
        def reward(self):
            return -1.0

    run = train("eval.max_steps=2 train.epochs=1", env=Costly)
    assert summary_of(run)["best_return"] == -2
    with sigterm_at(64):  # a save before the next evaluation
        rltrain.resume(run, ["eval.max_steps=8", "train.epochs=2"], Costly)
    summary = summary_of(rltrain.resume(run, env=Costly))
    assert (summary["best_return"], rltrain.load_policy(run).env_steps) == (-8, 96)


class Diary(Counter):
    """Pays the number of its day. A seed rewinds it."""

    def reset(self, *, seed=None, options=None):
        self.day = self.day + 1 if seed is None else 0
        return super().reset(seed=seed)

    def reward(self):
        return self.day / self.length


def test_the_test_skips_every_day_that_picked_the_best():
    settings = "env.reseed=false train.target_return=0 eval.target_episodes=3 eval.test_episodes=1"
    summary = summary_of(train(settings, "eval.confirm_episodes=0", env=Diary))
    assert summary["test_return"] == pytest.approx(summary["best_episodes"]) and summary["best_episodes"] > 3
