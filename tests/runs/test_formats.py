"""Runs that earlier releases wrote keep working. tests.store_run.py makes the stored ones."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rltrain
from rltrain import migrations
from rltrain.base import archive
from rltrain.config import changes
from rltrain.config.checks import validate
from rltrain.migrations import FORMAT, configs
from rltrain.migrations import checkpoints as checkpoint_steps
from rltrain.runs import checkpoints, launch
from rltrain.runs.folder import RunFolder
from rltrain.sweeps.folder import Sweep
from tests.store_run import STORED
from tests.support import config_of, rows_of, summary_of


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


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def make_newer(run):
    for file in run.glob("checkpoints/*.pt"):
        archive.write(file, {"format": FORMAT + 1})
    with (run / "config.yaml").open("a") as file:
        file.write(f"format: {FORMAT + 1}\na_later_key: 1\n")


def check_refused(command, folder, lines):
    before = contents(folder)
    for line in lines:
        code, _, errors = command(*line.split())
        errors = " ".join(errors.split())
        assert code == 2, line
        assert f"has format version {FORMAT + 1}" in errors and "Upgrade rltrain" in errors, line
        assert contents(folder) == before, line


def test_a_run_of_a_newer_format_is_refused_and_untouched(run, command):
    make_newer(run)
    on_the_run = [
        "resume run",
        "resume run --trust",
        "eval run",
        "play run --video a.gif",
        "export run --output a.onnx",
    ]
    with_the_run = ["--config-path run", "init_from=run", "agent=bc env=pendulum demos=./run"]
    check_refused(command, run, [*on_the_run, *with_the_run, "report run", "report . --trust"])


@pytest.mark.parametrize("stored", ["sweep-2162120", "search-1d8088a"])
def test_a_sweep_of_a_newer_format_is_refused_and_untouched(stored, command, workdir):
    sweep = shutil.copytree(STORED / stored, workdir / "sweep")
    plan = json.loads((sweep / "sweep.json").read_text())
    (sweep / "sweep.json").write_text(json.dumps(plan | {"format": FORMAT + 1, "a_later_key": 1}))
    check_refused(
        command, sweep, ["resume sweep", "resume sweep --trust", "report sweep", "report sweep --trust"]
    )


def test_an_older_format_passes_through_each_step(run, monkeypatch):
    steps = {FORMAT: lambda old: old | {"env_steps": old["env_steps"] + 1}}
    steps[FORMAT + 1] = lambda old: old | {"env_steps": old["env_steps"] * 2}
    monkeypatch.setattr(migrations, "FORMAT", FORMAT + 2)
    monkeypatch.setattr(checkpoint_steps, "STEPS", checkpoint_steps.STEPS | steps)
    monkeypatch.setattr(
        configs, "STEPS", configs.STEPS | dict.fromkeys(steps, lambda old: old.update(seed=old["seed"] + 5))
    )
    content = checkpoints.read(run / "checkpoints/last.pt")
    assert (content["env_steps"], content["config"]["seed"], content["format"]) == (122, 10, FORMAT + 2)


@pytest.mark.parametrize("name", ["ppo", "dqn", "cacla", "auto"])
def test_a_stored_config_gets_todays_keys_and_keeps_its_meaning(name):
    stored = RunFolder(STORED / f"format-1-{name}").read_config()
    config, today = validate(stored), config_of(f"agent={name}").plain()
    for section in ("agent", "env", "train", "eval", "device", "tracker"):
        assert stored[section].keys() == today[section].keys()
    assert config.agent.obs_clip == (None if name == "auto" else 5)
    if name == "ppo":
        assert config.agent.reward_clip == 10
    else:
        assert config.buffer.packs_images == (name == "auto")


def test_a_stored_run_keeps_its_step_limit_and_trains_again_from_its_config(workdir):
    run = shutil.copytree(STORED / "format-1", workdir / "run")
    assert config_of("--config-path run").eval.max_steps == 10_000
    rltrain.resume(run, ["train.total_steps=80"])
    stored = yaml.safe_load((run / "config.yaml").read_text())
    assert (stored["format"], stored["eval"]["max_steps"]) == (FORMAT, 10_000)


def test_a_stored_run_still_leaves_a_feature_that_hardly_varies_unscaled(run):
    rltrain.resume(run, ["train.total_steps=80"])  # so that it has passed through today's format
    agent = rltrain.load_policy(run, "last").agent
    agent.load_state_dict(checkpoints.read(run / "checkpoints/last.pt")["loop"]["agent"])
    agent.moments.variance[0] = 1e-14
    agent.observe(np.float32([agent.moments.mean]), warmup_over=True)
    assert agent.normalizer.scale[0] == 1


def test_the_default_schedules_of_a_stored_sweeps_job_still_follow_its_env():
    file = Sweep(STORED / "sweep-2162120").records / "2.json"
    stored = json.loads(file.read_text())["config"]
    stored["train"] |= {"warmup_steps": 1000, "random_steps": 7}
    config = validate(configs.upgrade_job_config(stored, file))
    assert (config.plain()["train"]["warmup_steps"], config.plain()["train"]["random_steps"]) == (None, 7)
    assert config.train.warmup_steps == 1000


VECTOR_ENVS = """
import gymnasium as gym

def fixed():
    return gym.make_vec("Pendulum-v1", 2)

def obedient(num_envs=2):
    return gym.make_vec("Pendulum-v1", num_envs)
"""


@pytest.mark.parametrize(("name", "copies"), [("fixed", 2), ("obedient", 4)])
def test_a_stored_sweeps_job_asks_a_vector_env_for_its_copies_and_takes_any_number(name, copies, workdir):
    Path("vectors.py").write_text(VECTOR_ENVS)
    file = Sweep(STORED / "sweep-2162120").records / "2.json"
    stored = json.loads(file.read_text())["config"]
    stored["env"] |= {"id": f"./vectors.py:{name}", "num_envs": 4, "keep_copies": False}
    launch.start(changes.apply(configs.upgrade_job_config(stored, file), []), workdir / "job", quiet=True)
    assert summary_of(workdir / "job")["status"] == "finished"
    assert RunFolder("job").read_config()["env"]["num_envs"] == copies
