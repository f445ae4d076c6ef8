import os
import shlex
import sqlite3
from contextlib import closing
from functools import cache
from pathlib import Path

import optuna
import pytest
from omegaconf import OmegaConf
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from rltrain.base.errors import ConfigError
from rltrain.config.arguments import CONF, parse
from rltrain.sweeps import plan, search, space, worker
from rltrain.sweeps.folder import Sweep
from rltrain.sweeps.resume import prepare
from rltrain.sweeps.study import _open_storage, opened
from tests.support import TINY, summary_of, words
from tests.sweeps.common import TROUBLE, assert_same_run, setting

LEARNERS = sorted({file.stem for file in CONF.glob("agent/*.yaml")} - {"base", "random", "rule"})


def test_a_study_survives_a_diverged_trial_and_a_restart(command, workdir):
    steering = "hydra.launcher.n_jobs=1 hydra.sweeper.n_trials=3 hydra.sweeper.sampler.seed=0"
    steering += " eval.confirm_episodes=0"  # so that only the training env lives long enough to act
    arguments = words(
        f"-m search=td3 env.kwargs.tag={os.getpid()} {TINY} agent=td3 agent.n_step=2 {steering}"
    )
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
    prepare(sweep, ["hydra.launcher.n_jobs=4"])
    assert sweep.plan().search["n_jobs"] == expected


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ("interval(0,1)", FloatDistribution(0, 1)),
        ("tag(log,interval(1e-4,1))", FloatDistribution(1e-4, 1, log=True)),
        ("tag(log,int(interval(1,64)))", IntDistribution(1, 64, log=True)),
        ("range(0,100000000,2)", IntDistribution(0, 100_000_000, step=2)),
        ("range(0,1,0.25)", FloatDistribution(0, 1, step=0.25)),
        ("shuffle(range(3))", CategoricalDistribution([0, 1, 2])),
        ("0.5,relu,null,[8,8]", CategoricalDistribution([0.5, "relu", "null", "[8,8]"])),
    ],
)
def test_each_way_to_give_values_has_its_distribution(values, expected):
    assert space.distributions(["seed=1", f"+key={values}"]) == {"+key": expected}


@pytest.mark.parametrize(
    ("name", "setting", "expected"),
    [
        ("tpe", "consider_prior=true", "TPESampler"),
        ("motpe", "n_ehvi_candidates=5", "TPESampler"),
        ("random", "seed=1", "RandomSampler"),
        ("nsgaii", "population_size=4", "NSGAIISampler"),
        ("cmaes", "sigma0=0.1", "CmaEsSampler"),
    ],
)
def test_each_sampler_proposes_trials(workdir, name, setting, expected):
    arguments = f"-m hydra/sweeper=optuna hydra/sweeper/sampler={name} hydra.sweeper.sampler.{setting}"
    made = plan.create(parse(words(arguments, "env=pendulum agent.tau=interval(0.1,0.2)", TINY))).plan()
    study = optuna.create_study(sampler=space.sampler(made.search["sampler"]))
    study.optimize(lambda trial: trial.suggest_float("x", 0, 1) + trial.suggest_float("y", 0, 1), n_trials=3)
    assert type(study.sampler).__name__ == expected and len({trial.value for trial in study.trials}) == 3


def test_a_users_file_sets_up_a_search_that_too_many_failures_end(command, workdir):
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/tune.yaml").write_text(
        "# @package _global_\n"
        "defaults:\n  - override /hydra/sweeper: optuna\n  - override /hydra/sweeper/sampler: random\n"
        "  - override /hydra/launcher: joblib\n"
        "hydra:\n  launcher: {n_jobs: 1, prefer: processes}\n"
        "  sweeper:\n    storage: sqlite:///shared.db\n    study_name: mine\n    max_failure_rate: 0.5\n"
        "    direction: maximize\n    sampler: {seed: 3}\n    params:\n      agent.tau: interval(0.1, 0.2)\n"
    )
    arguments = words("--config-dir mine +experiment=tune", TINY)
    assert command(*arguments, "--cfg", "job")[0] == 0
    code, out, err = command("-m", f"env={TROUBLE}:Raises", *arguments)
    assert code == 1 and "0 of 20 finished, 1 failed, 19 waiting." in out
    assert "max_failure_rate allows" in err and "arm fell off" in err
    (trial,) = optuna.load_study(study_name="mine", storage="sqlite:///shared.db").trials
    assert trial.state.name == "FAIL" and 0.1 <= trial.params["agent.tau"] <= 0.2


@pytest.mark.parametrize("agent", LEARNERS)
def test_each_learning_agent_has_a_space_whose_every_end_builds(workdir, agent):
    env = "cartpole" if agent == "dqn" else "pendulum"
    (workdir / "idle.py").write_text("def act(obs):\n    return [0.0]\n")
    needs = ["demos=./idle.py:act"] if agent == "bc" else []
    arguments = parse(["-m", f"search={agent}", f"env={env}", "preset=none", *needs])
    overrides = plan.create(arguments).plan().overrides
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
        ("-m hydra/sweeper=optuna agent.tau=tag(log,interval(0,1))", "Cannot search agent.tau="),
        ("-m hydra/sweeper=optuna eval.test_episodes=0,5", "no held-out score"),
        ("-m search=ddpg hydra.sweeper.max_failure_rate=2", "from 0 to 1"),
        ("-m search=ddpg +hydra.sweeper.sampler.sede=1", "Cannot make hydra.sweeper.sampler"),
        ("-m search=ddpg hydra/sweeper/sampler=grid", "A grid needs no Optuna"),
    ],
)
def test_mistakes_are_refused_before_the_first_trial(command, workdir, mistake, message):
    code, _, err = command("env=pendulum", *words(mistake))
    assert code == 2 and message in err
    assert not list(workdir.iterdir())


def test_a_search_maximises_the_test_return_once_every_trial_has_one(workdir):
    sweep = plan.create(parse(words("-m env=pendulum agent.tau=0.1,0.2", TINY)))
    for job, best in zip(sweep.jobs(), (9, 5), strict=True):
        sweep.run(job).path.mkdir()
        sweep.run(job).write_summary({"best_return": best} | ({"test_return": 2} if best == 9 else {}))
        sweep.mark(job, "finished")
    assert list(sweep.scores().values()) == [9, 5]
    sweep.run(job).write_summary({"best_return": 5, "test_return": 4})
    assert list(sweep.scores().values()) == [2, 4]


SHARED = "hydra.sweeper.storage=sqlite:///shared.db"


@pytest.fixture
def open_once(monkeypatch):
    """Each new connection to a storage checks its tables and compiles its queries, which is slow."""
    monkeypatch.setattr("rltrain.sweeps.study._open_storage", cache(_open_storage))


def planned(*overrides):
    return plan.create(parse(words("-m hydra/sweeper=optuna agent=ddpg env=pendulum", TINY, *overrides)))


def tau_of(job):
    return job.config["agent"]["tau"]


def run_search(sweep, score=tau_of, more=lambda job: {}):
    """With the real Optuna, and a score in place of training."""

    def launch(jobs):
        for job in jobs:
            sweep.run(job).path.mkdir()
            sweep.run(job).write_summary({"status": "finished", "best_return": score(job)} | more(job))
            sweep.mark(job, "finished")

    launch([job for job in sweep.jobs() if job.status == "waiting"])
    search.run(sweep, launch, lambda: True)
    return [tau_of(job) for job in sweep.jobs()]


@pytest.mark.parametrize(
    "sampler",
    [
        "hydra.sweeper.sampler.n_startup_trials=1",
        "hydra/sweeper/sampler=cmaes",
    ],
)
def test_a_seeded_search_has_the_same_trials_wherever_it_was_cut(workdir, open_once, monkeypatch, sampler):
    seeded = f"agent.tau=interval(0.1,0.9) {sampler} hydra.sweeper.sampler.seed=1 hydra.sweeper.n_jobs=2"
    unbroken = run_search(planned(seeded, "hydra.sweeper.n_trials=6"))
    assert len(set(unbroken)) > 2

    sweep = planned(seeded, "hydra.sweeper.n_trials=3")  # in the middle of a round
    run_search(sweep)
    prepare(sweep, ["hydra.sweeper.n_trials=6"])
    write = Sweep.write

    def killed(sweep, job):  # once the study has the last trial, and the folder does not
        if job.number == 5:
            raise SystemExit
        write(sweep, job)

    with monkeypatch.context() as patched, pytest.raises(SystemExit):
        patched.setattr(Sweep, "write", killed)
        run_search(sweep)
    assert run_search(sweep) == unbroken
    trials = optuna.load_study(study_name="rltrain", storage=f"sqlite:///{sweep.path}/study.db").trials
    assert [trial.value for trial in trials] == unbroken


def test_a_trial_that_misses_its_constraints_is_never_the_best(workdir, open_once):
    def verdict(job):
        met, violation = [(False, 0), (None, 0.5), (None, 0), (True, 0.5)][job.number]
        return {"constraints": {"T": {"met": met}}, "best_violation": violation}

    sweep = planned("agent.tau=interval(0.1,0.9) hydra.sweeper.n_trials=4")
    run_search(sweep, lambda job: -job.number, verdict)
    assert "best_value: -2" in (sweep.path / "optimization_results.yaml").read_text()
    with opened(sweep) as study:
        assert [trial.state.name for trial in study.trials] == ["PRUNED", "PRUNED", "COMPLETE", "COMPLETE"]


def test_by_default_a_trials_score_is_held_out(workdir):
    arguments = [word for word in words(TINY) if "test_episodes" not in word]
    arguments += words("-m hydra/sweeper=optuna agent=ddpg env=pendulum agent.tau=0.1,0.2")
    sweep = plan.create(parse([*arguments, "hydra.sweeper.n_trials=1"]))

    def launch(jobs):
        worker.train(sweep, jobs[0], cores=1)
        worker.record_exit(sweep, jobs[0], 0)

    search.run(sweep, launch, lambda: True)
    (trial,) = optuna.load_study(study_name="rltrain", storage=f"sqlite:///{sweep.path}/study.db").trials
    summary = summary_of(sweep.path / "trial=000")
    assert trial.value == summary["test_return"] != summary["best_return"]


def test_new_trials_keep_the_searchs_settings_when_a_config_file_is_edited(workdir, open_once):
    file = Path("mine/experiment/tune.yaml")
    file.parent.mkdir(parents=True)
    file.write_text("# @package _global_\nagent:\n  gamma: 0.5\n  actor_lr: ${agent.tau}\n")
    sweep = planned("--config-dir mine +experiment=tune agent.tau=interval(0.1,0.9) hydra.sweeper.n_trials=1")
    run_search(sweep)
    file.write_text(file.read_text().replace("0.5", "0.9"))
    prepare(sweep, ["hydra.sweeper.n_trials=2"])
    taus = run_search(sweep)
    agents = [job.config["agent"] for job in sweep.jobs()]
    assert [(agent["gamma"], agent["actor_lr"]) for agent in agents] == [(0.5, tau) for tau in taus]
    assert taus[0] != taus[1]


def test_two_searches_on_one_storage_stay_apart(workdir, open_once):
    settings = f"agent.tau=interval(0.1,0.9) hydra.sweeper.n_trials=1 {SHARED}"
    for env, score in (("pendulum", 9.0), ("MountainCarContinuous-v0", -1.0)):
        sweep = planned(settings, f"env={env}")
        (tau,) = run_search(sweep, lambda job, score=score: score)
        best = OmegaConf.load(sweep.path / "optimization_results.yaml")
        assert (best.best_params, best.best_value) == ({"agent.tau": tau}, score)
    studies = optuna.get_all_study_summaries("sqlite:///shared.db")
    assert sorted((study.n_trials, study.best_trial.value) for study in studies) == [(1, -1), (1, 9)]


def test_searches_that_name_one_study_close_and_report_only_their_own_trials(workdir, open_once):
    settings = f"agent.tau=choice(0.5) hydra.sweeper.n_trials=1 {SHARED} hydra.sweeper.study_name=ours"
    first, second = planned(settings), planned(settings)
    search.run(first, lambda jobs: None, lambda: True)  # its trial still runs
    run_search(second, lambda job: 9.0)
    study = optuna.load_study(study_name="ours", storage="sqlite:///shared.db")
    assert [trial.value for trial in study.trials] == [None, 9]
    run_search(first, lambda job: 1.0)
    assert [trial.value for trial in study.trials] == [1, 9]
    assert OmegaConf.load(first.path / "optimization_results.yaml").best_value == 1


def test_a_study_that_does_not_suit_the_search_is_refused(workdir, open_once):
    settings = f"agent.tau=0.1,0.2 hydra.sweeper.n_trials=1 {SHARED} hydra.sweeper.study_name=theirs"
    run_search(planned(settings))
    optuna.create_study(storage="sqlite:///shared.db", study_name="minimises")
    for ours, message in {
        "hydra.sweeper.study_name=minimises": "seeks the highest return, and the study minimises does not",
        "env=MountainCarContinuous-v0": "holds a search whose fixed settings differ",
        "agent.tau=0.3,0.4": "other kinds of values for agent.tau",
    }.items():
        with pytest.raises(ConfigError, match=message):
            planned(settings, ours, "hydra.sweep.dir=refused")
        assert not Path("refused").exists()
