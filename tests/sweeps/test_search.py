import os
import shlex
import sqlite3
from contextlib import closing

import pytest

from rltrain.config.arguments import CONF, parse
from rltrain.sweeps import plan
from rltrain.sweeps.reopen import reopen
from tests.support import TINY, summary_of, words
from tests.sweeps.common import TROUBLE, assert_same_run, setting

LEARNERS = sorted({file.stem for file in CONF.glob("agent/*.yaml")} - {"base", "random", "rule"})


def test_a_study_survives_a_diverged_trial_and_a_restart(command, workdir):
    steering = "hydra.launcher.n_jobs=1 hydra.sweeper.n_trials=3 hydra.sweeper.sampler.seed=0"
    steering += " eval.confirm_episodes=0"  # so that only the training env lives long enough to act
    arguments = words(f"-m search=td3 env.kwargs.tag={os.getpid()} agent.n_step=2 {TINY} {steering}")
    code, out, _ = command(*arguments, f"env={TROUBLE}:Unlucky", "hydra.sweep.dir=why [50%]?")
    assert code == 143 and "1 of 3 finished, 1 failed, 1 interrupted." in out

    code, _, err = command("resume", "why [50%]?", "train.epochs=9")
    assert code == 2 and "comparable" in err
    code, out, _ = command("resume", "why [50%]?", "hydra.sweeper.n_trials=5")
    assert code == 0 and "4 of 5 finished, 1 failed." in out
    trials = sorted((workdir / "why [50%]?").glob("trial=*"))
    assert "Resuming at step 48" in (trials[2] / "train.log").read_text()
    assert len({setting(trial, "agent.actor_lr") for trial in trials}) == 5
    assert {setting(trial, "agent.n_step") for trial in trials} == {2}

    scores = [summary_of(trial)["best_return"] for trial in trials[1:]]
    with closing(sqlite3.connect(workdir / "why [50%]?/study.db")) as study:
        query = "SELECT state, value FROM trials LEFT JOIN trial_values USING (trial_id) ORDER BY number"
        assert study.execute(query).fetchall() == [("FAIL", None), *(("COMPLETE", score) for score in scores)]
        assert study.execute("SELECT direction FROM study_directions").fetchall() == [("MAXIMIZE",)]

    (pasted,) = [shlex.split(line)[1:] for line in out.splitlines() if line.startswith("rltrain ")]
    assert command(*pasted, "hydra.run.dir=again")[0] == 0
    assert_same_run(workdir / "again", trials[1 + scores.index(max(scores))])


@pytest.mark.parametrize(("chosen", "expected"), [("", 4), ("hydra.sweeper.n_jobs=1", 1)])
def test_a_round_grows_with_the_launcher_unless_its_size_was_chosen(workdir, chosen, expected):
    arguments = "-m hydra/sweeper=optuna env=pendulum agent.tau=0.1,0.2 hydra.launcher.n_jobs=1"
    sweep = plan.create(parse(words(arguments, TINY, chosen)))
    reopen(sweep, ["hydra.launcher.n_jobs=4"])
    assert sweep.plan().search["n_jobs"] == expected


@pytest.mark.parametrize("agent", LEARNERS)
def test_each_learning_agent_has_a_space_whose_every_end_builds(workdir, agent):
    env = "cartpole" if agent == "dqn" else "pendulum"
    overrides = plan.create(parse(["-m", f"search={agent}", f"env={env}", "preset=none"])).plan().overrides
    assert overrides[0] == f"agent={agent}"
    assert sum("interval(" in override or "choice(" in override for override in overrides) >= 5


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("-m search=dpdg", "Did you mean ddpg?"),
        ("search=ddpg", "Add -m"),
        ("-m hydra/sweeper=optuna", "nothing to search"),
        ("-m hydra/sweeper=optuna agent.gamma=interval(0.9,1.1)", "agent.gamma=1.1 must be"),
        ("-m hydra/sweeper=optuna agent.gamma=0.9,1 eval.episodes=0", "needs evaluation"),
    ],
)
def test_mistakes_are_refused_before_the_first_trial(command, workdir, mistake, message):
    code, _, err = command("env=pendulum", *words(mistake))
    assert code == 2 and message in err
    assert not list(workdir.iterdir())
