"""Sweeps that releases began: one job finished, one interrupted, one to come.

The search is from 1d8088a, with Optuna 2.10, and its space has every kind of distribution.
"""

import re
import shutil
from pathlib import Path

import optuna
import pytest
from omegaconf import OmegaConf

from tests.support import summary_of
from tests.sweeps.common import setting

STORED = Path(__file__).parents[1] / "stored/search-1d8088a"
GRID = STORED.with_name("sweep-2162120")


@pytest.fixture
def folder(workdir):
    return shutil.copytree(STORED, workdir / "old")


def contents(run):
    return {file.relative_to(run): file.read_bytes() for file in run.rglob("*") if file.is_file()}


@pytest.mark.parametrize("names_its_agent", [True, False])
def test_a_stored_search_keeps_its_finished_trial_and_runs_the_rest(command, folder, names_its_agent):
    if not names_its_agent:
        for file in (folder / "sweep.json", *folder.glob(".jobs/*.json")):
            file.write_text(file.read_text().replace('"agent=ddpg",', ""))
    code, out, err = command("resume", folder)
    assert (code, err) == (0, "") and "3 of 3 finished." in out
    runs = sorted(folder.glob("trial=*"))
    assert contents(runs[0]) == contents(STORED / "trial=000")
    assert "Resuming at step 8" in (runs[1] / "train.log").read_text()
    assert (folder / "study.db.old").read_bytes() == (STORED / "study.db").read_bytes()

    trials = optuna.load_study(study_name="rltrain", storage="sqlite:///old/study.db").trials
    assert trials[0].value == -0.06122274532961729
    assert trials[0].params["agent.actor_lr"] == 0.0012520653814999472
    assert trials[0].distributions == trials[2].distributions
    assert len({trial.params["agent.tau"] for trial in trials}) == 3
    for trial, run in zip(trials, runs, strict=True):
        config = OmegaConf.load(run / "config.yaml")
        assert trial.value == summary_of(run)["best_return"]
        assert (config.agent.name, config.eval.get("test_episodes", 0)) == ("ddpg", 0)
        assert trial.params == {key: OmegaConf.select(config, key) for key in trials[0].params}
    assert OmegaConf.load(folder / "optimization_results.yaml").best_value == max(t.value for t in trials)


def test_a_stored_grid_keeps_its_finished_job_and_runs_the_rest(command, workdir):
    folder = shutil.copytree(GRID, workdir / "old")
    code, out, err = command("resume", folder)
    assert (code, err) == (0, "") and "3 of 3 finished." in out
    assert contents(folder / "seed=0") == contents(GRID / "seed=0")
    assert "Resuming at step 8" in (folder / "seed=1/train.log").read_text()
    for seed in range(3):
        run = folder / f"seed={seed}"
        assert (summary_of(run)["seed"], summary_of(run)["env_steps"]) == (seed, 16)
        assert (setting(run, "agent.name"), setting(run, "agent.hidden")) == ("ddpg", [2])
    assert re.search(r"agent=ddpg.* 3 ", out)  # one group of three seeds
