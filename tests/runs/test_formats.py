"""Runs that earlier releases wrote keep working. tests.store_run.py makes the stored ones."""

import json
import shutil
from pathlib import Path

import pytest
from pydantic import create_model
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rltrain
from rltrain.agents import DDPG
from rltrain.base import archive
from rltrain.config.fields import Resumable
from rltrain.runs import checkpoints, migrations
from tests.store_run import STORED
from tests.support import rows_of, summary_of


@pytest.fixture
def run(workdir):
    return shutil.copytree(STORED / "format-1-ddpg", workdir / "run")


def test_a_stored_run_resumes_on_its_own_engine(workdir):
    run = shutil.copytree(STORED / "format-1", workdir / "run")
    expected, before = json.loads((run / "expected.json").read_text()), rows_of(run)
    for name, action in expected["actions"].items():
        assert rltrain.load_policy(run, name)(expected["observation"]) == pytest.approx(action, abs=1e-6)
    rltrain.resume(run, ["train.total_steps=120"])
    assert "Resuming at step 60" in (run / "train.log").read_text()
    assert [summary_of(run)[key] for key in ("status", "env_steps", "updates")] == ["finished", 120, 25]
    assert rows_of(run)[0] == before[0]
    curve = EventAccumulator(str(run)).Reload().Scalars("eval/return")
    assert [point.step for point in curve] == [40, 80, 120]


def test_stored_runs_name_no_folder():
    for file in STORED.glob("*/checkpoints/*.pt"):
        content = checkpoints.read(file)
        assert (content["config"]["code_paths"], content.get("sources", {})) == ([], {})
    for file in filter(Path.is_file, STORED.rglob("*")):
        assert not any(root in file.read_bytes() for root in (b"/tmp/", b"/home/", bytes(STORED.parents[1])))


def test_a_newer_format_is_refused(run, command):
    for file in run.glob("checkpoints/*.pt"):
        archive.write(file, {"format": migrations.FORMAT + 1})
    with (run / "config.yaml").open("a") as file:
        file.write("a_later_key: 1\n")
    for verb in ("resume", "eval"):
        code, _, errors = command(verb, run)
        assert code == 2
        assert f"has format version {migrations.FORMAT + 1}" in errors
        assert "Upgrade rltrain" in errors


def test_an_older_format_passes_through_each_step(run, monkeypatch):
    now = migrations.FORMAT
    steps = {now: lambda old: old | {"env_steps": old["env_steps"] + 1}}
    steps[now + 1] = lambda old: old | {"env_steps": old["env_steps"] * 2}
    monkeypatch.setattr(migrations, "FORMAT", now + 2)
    monkeypatch.setattr(migrations, "STEPS", migrations.STEPS | steps)
    assert rltrain.load_policy(run, "last").env_steps == 122


def test_a_key_that_a_later_release_adds(run, monkeypatch):
    later = create_model("Later", __base__=DDPG.config_class, extra_lr=(Resumable[float], 0.5))
    monkeypatch.setattr(DDPG, "config_class", later)
    assert rltrain.load_policy(run).config.agent.extra_lr == 0.5
    rltrain.resume(run, ["train.total_steps=80", "agent.extra_lr=0.25"])
    assert "extra_lr: 0.25" in (run / "config.yaml").read_text()
