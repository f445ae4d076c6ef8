"""Run folders: making, moving, changing and starting from them."""

import json
import shutil
from datetime import datetime
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
import yaml

import rltrain
from rltrain.base.errors import ConfigError
from rltrain.runs import checkpoints
from rltrain.runs.observers.progress import _best_and_last
from rltrain.training.candidate import Candidate, History
from scripts.resume.kill_test import differences
from tests.support import TINY, after_step, assert_same, interrupted, rows_of, summary_of, train, words
from tests.toys import Counter

pytestmark = pytest.mark.usefixtures("workdir")


@pytest.fixture(scope="module")
def stopped_once(tmp_path_factory):
    return interrupted(32, "env=pendulum noise=parameter", folder=tmp_path_factory.mktemp("stopped"))


@pytest.fixture
def stopped(stopped_once, workdir):
    return shutil.copytree(stopped_once, workdir / "run")


def weights(run, name="last"):
    return checkpoints.read(run / f"checkpoints/{name}.pt")["weights"]


def test_evaluating_and_saving_leave_the_weights_alone():
    quiet, busy = (
        weights(train("env=walker device.engine=fused train.total_steps=96", overrides))
        for overrides in ("eval.episodes=0", "eval.episodes=3 train.cycles=2 checkpoint.every_seconds=0")
    )
    assert_same(busy, quiet)


def test_what_a_run_folder_holds_and_that_its_config_reruns_it():
    run = train("agent=td3 env=pendulum seed=3 train.total_steps=90 checkpoint.keep_every_epochs=2")
    names = {path.name.partition(".tfevents")[0] for path in run.rglob("*") if path.parent.name != "replay"}
    assert names - {".lock"} == {
        *("config.yaml", "metrics.csv", "metrics.jsonl", "summary.json", "train.log", "events.out"),
        *("checkpoints", "best.pt", "last.pt", "previous.pt", "epoch-2.pt", "replay"),
        *("snapshot", "packages.txt"),
    }
    summary, rows = summary_of(run), rows_of(run)
    assert [summary[key] for key in ("status", "env_steps", "updates", "engine")] == [
        "finished",
        96,
        12,
        "torch",
    ]
    assert (summary["best_return"], summary["final_return"]) == (
        rows[-1]["eval/best_return"],
        rows[-1]["eval/return"],
    )
    assert summary["versions"]["numpy"] == np.__version__
    assert [row["env_steps"] for row in rows] == [48, 96]
    for file in run.rglob("*.pt"):
        assert isinstance(torch.load(file, weights_only=True), dict)
    assert differences(run, rltrain.train(["--config-path", run])) == []


def test_a_target_that_is_just_missed_ends_nothing():
    assert summary_of(train("train.target_return=10.5", env=Counter))["env_steps"] == 96


@pytest.mark.parametrize("overrides", ["device.engine=fused eval.average_steps=50", "agent=sac seed=1"])
def test_the_best_checkpoint_scores_its_record_again(overrides, command):
    run = train("env=pendulum agent.normalize=running train.epochs=4 agent.actor_lr=0.3", overrides)
    summary = summary_of(run)
    assert summary["best_env_steps"] < summary["env_steps"]
    assert not torch.equal(weights(run, "best")["normalizer"]["mean"], weights(run)["normalizer"]["mean"])
    result = json.loads(command("eval", run, "--seed", 10_000, "--episodes", 2, "--json")[1])
    assert result["mean_return"] == summary["best_return"]


def test_two_launches_in_one_second():
    with patch("rltrain.runs.folder.datetime") as clock:
        clock.now.return_value = datetime(2030, 1, 2, 3, 4, 5)
        names = [train("env=pendulum train.epochs=1").name for _ in range(2)]
    assert names == ["ddpg_pendulum_2030-01-02_03-04-05", "ddpg_pendulum_2030-01-02_03-04-05_2"]


def test_a_folder_that_holds_a_run_or_its_names_is_refused(workdir, stopped):
    run = stopped
    before = {file: file.read_bytes() for file in run.rglob("*.*")}
    with pytest.raises(ConfigError, match="already holds a run"):
        train("env=pendulum hydra.run.dir=run")
    assert {file: file.read_bytes() for file in run.rglob("*.*")} == before
    (workdir / "config.yaml").write_text("mine: 1")
    with pytest.raises(ConfigError, match=r"would overwrite .*config\.yaml"):
        train("env=pendulum hydra.run.dir=.")
    with pytest.raises(ConfigError, match="is not a run folder"):
        rltrain.resume(".")
    assert (workdir / "config.yaml").read_text() == "mine: 1"


def test_a_second_resume_is_refused(command, stopped):
    run, second = stopped, []
    with after_step(64, lambda: second.extend(command("resume", run))):
        rltrain.resume(run)
    assert second[0] == 2
    assert "Another process is training" in second[2]
    assert summary_of(run)["status"] == "finished"


def test_resuming_a_finished_run_changes_nothing(command):
    run = train("env=pendulum train.total_steps=64")
    before = {
        name: (run / name).read_bytes() for name in ("metrics.csv", "checkpoints/best.pt", "summary.json")
    }
    code, output, _ = command("resume", run)
    assert code == 0
    assert "train.total_steps=128" in output
    assert {name: (run / name).read_bytes() for name in before} == before


def test_overrides_on_resume_apply(stopped):
    run, before = stopped, weights(stopped)
    rltrain.resume(run, ["train.total_steps=1.6e2", "agent.actor_lr=0", "device.engine=fused"])
    assert (summary_of(run)["env_steps"], summary_of(run)["engine"]) == (160, "fused")
    assert_same(weights(run)["actor"], before["actor"])
    assert not any(map(torch.equal, weights(run)["critics"].values(), before["critics"].values()))
    assert "actor_lr: 0.0" in (run / "config.yaml").read_text()


def test_overrides_on_resume_that_cannot_apply_are_refused(command, stopped):
    run = stopped
    config = (run / "config.yaml").read_text()
    for override, message in {
        "agent.hidden=[16]": "agent.hidden cannot change on resume",
        "seed=1": "seed cannot change on resume",
        "noise.sigma=0.77": "noise.sigma cannot change on resume",
        "env.kwargs.g=1": "env.kwargs.g cannot change on resume",
        "agent=sac": "agent cannot change",
        "train.total_step=5": "Did you mean train.total_steps?",
        "train.epochs=0": "train.epochs=0 must be",
        "env.id=MountainCarContinuous-v0": "space differs",
    }.items():
        code, _, errors = command("resume", run, override)
        assert code == 2
        assert message in errors
    assert (run / "config.yaml").read_text() == config
    (run / "config.yaml").write_text(config.replace("seed: 0", "seed: 5"))
    assert "seed cannot change on resume" in command("resume", run)[2]


@pytest.mark.parametrize(
    ("overrides", "reason"), [("env.replay=false", "env.replay is off"), ("", "led somewhere else")]
)
def test_an_env_that_cannot_be_restored_starts_a_new_episode(overrides, reason, capsys):
    steps = []

    class Hardware(Counter):
        def observe(self):
            steps.append(self.t)
            return np.array([len(steps)], np.float32)

    run = interrupted(32, overrides, "eval.episodes=0 agent.n_step=3", env=Hardware)
    steps.clear()
    rltrain.resume(run, env=Hardware)
    output = capsys.readouterr().out
    assert "Env 0 starts a new episode, since" in output
    assert reason in output
    assert np.count_nonzero(steps) == (64 if overrides else 66)  # two actions of the episode were replayed
    assert summary_of(run)["episodes"] == 3 + 6
    # The two transitions that the stop left open are dropped, and two are open at the end.
    assert checkpoints.read(run / "checkpoints/last.pt")["segments"]["transitions"][-1][1] == 96 - 2 - 2


def test_resume_from_elsewhere_after_a_move_and_an_edit(command, workdir, monkeypatch):
    source = workdir / "own.py"
    source.write_text("from tests.toys import Counter")
    unbroken, run = train("env=./own.py:Counter"), interrupted(32, "env=./own.py:Counter")
    moved = shutil.move(run, workdir / "moved [é] away")
    source.write_text("from tests.toys import Counter  # edited")
    monkeypatch.chdir(moved / "checkpoints")
    code, output, _ = command("resume", "..")
    assert code == 0
    assert f"{source} was edited" in output
    assert differences(unbroken, moved) == []


def test_a_project_that_moves_takes_its_code_along(command, workdir, monkeypatch):
    (workdir / "old/src").mkdir(parents=True)
    monkeypatch.chdir(workdir / "old")
    Path("own.py").write_text("from rltrain.agents import DDPG\nfrom tests.toys import Counter")
    run = interrupted(32, "env=./own.py:Counter agent._target_=./own.py:DDPG code_paths=[src]")
    assert yaml.safe_load((run / "config.yaml").read_text())["code_paths"][0] == str(workdir / "old/src")
    monkeypatch.chdir(workdir)
    monkeypatch.chdir(Path("old").rename("new"))
    assert rltrain.load_policy("run").env_steps == 32
    Path("own.py").write_text(Path("own.py").read_text() + "  # edited")
    code, output, _ = command("resume", "run")
    assert code == 0
    assert f"{workdir / 'new/own.py'} was edited" in output
    assert str(workdir / "old") not in Path("run/config.yaml").read_text()


def test_kwargs_come_back_as_they_were_given():
    given = []

    def make(**kwargs):
        given.append(repr(kwargs))
        return Counter()

    run = interrupted(32, "env.kwargs={far:inf,unknown:nan,prices:{1:2}}", env=make)
    rltrain.resume(run, env=make)
    assert set(given) == {"{'far': inf, 'unknown': nan, 'prices': {1: 2}}"}
    assert repr(rltrain.load_policy(run).config.env.kwargs) == given[0]


@pytest.mark.parametrize(("limit", "steps"), [("train.target_return=10", 48), ("train.max_seconds=1e-9", 0)])
def test_a_run_ends_early_and_the_command_offered_to_extend_it_does(limit, steps, command):
    settings = "env=tests.toys:Counter eval.target_episodes=2 hydra.run.dir=run"
    _, output, _ = command(*words(TINY, limit, settings))
    summary = summary_of(Path("run"))
    assert (summary["status"], summary["env_steps"]) == ("finished", steps)
    assert "rltrain play" not in output  # since the env draws nothing
    offered = output.splitlines()[-1].split()[2:]
    assert offered[-1].partition("=")[0] == limit.partition("=")[0]
    assert f"add {limit.partition('=')[0]}=" in command("resume", "run")[1]
    assert "Resuming at step" in command(*offered)[1]


def test_a_run_too_short_to_learn_says_so(capsys):
    for warmup, updates in ((80, 2), (81, 0)):
        assert summary_of(train(f"train.warmup_steps={warmup}", env=Counter))["updates"] == updates
        assert ("learns nothing" in capsys.readouterr().out) == (updates == 0)


def test_a_path_near_a_run_is_answered_with_the_run(command, stopped_once):
    shutil.copytree(stopped_once, "runs/one")
    for path in ("runs", "runs/one/checkpoints/last.pt"):
        assert f"is not a run folder. Did you mean {Path('runs/one')}?" in command("resume", path)[2]


def test_a_run_from_a_gpu(command):
    """Its tensors are tagged as CUDA's, and its config asks for that device."""
    with patch("torch.serialization.location_tag", return_value="cuda:0"):
        run = interrupted(32, "env=pendulum")
    assert b"cuda:0" in (run / "checkpoints/last.pt").read_bytes()
    config = run / "config.yaml"
    config.write_text(config.read_text().replace("name: cpu", "name: cuda"))
    assert command("eval", run, "--episodes", 1)[0] == 0
    assert command("resume", run, "device=cpu")[0] == 0
    assert differences(train("env=pendulum"), run) == []


def test_init_from_takes_weights_normaliser_and_layer_norm():
    source = train("env=walker agent.normalize=warmup agent.layer_norm=false")
    frozen = f"env=walker_balls seed=1 agent.normalize=warmup train.train_steps=0 init_from={source}"
    run = train(frozen)
    taken, given = weights(run), weights(source, "best")
    assert taken.pop("reward_scale")["inherited"] == given.pop("reward_scale")["largest"] > 0
    for end, wider in (
        ("low", np.less_equal),
        ("high", np.greater_equal),
    ):  # the range takes in the new steps
        assert wider(taken["moments"].pop(end), given["moments"].pop(end)).all()
    assert_same(taken, given)
    assert (summary_of(run)["env_steps"], summary_of(run)["updates"]) == (96, 0)
    shutil.rmtree(source)
    assert summary_of(rltrain.resume(run, ["train.epochs=3"]))["env_steps"] == 144


def test_init_from_a_run_that_does_not_fit(workdir):
    source = train("env=pendulum agent.activation=relu train.epochs=1")
    for overrides, message in {
        "env=pendulum agent.hidden=[4,4]": r"Set agent\.hidden=\[8\]",
        "env=pendulum agent.activation=tanh": r"Set agent\.activation=relu",
        "env=pendulum agent=sac": "Set agent=ddpg",
        "env=walker": "other spaces",
        "env=pendulum init_from=nowhere": "There is no folder",
    }.items():
        with pytest.raises(ConfigError, match=message):
            train(f"init_from={source}", overrides)
    assert list((workdir / "runs").iterdir()) == [source]


@pytest.mark.parametrize("terminal", [{}, {"FORCE_COLOR": "1", "NO_COLOR": "1"}], ids=["piped", "NO_COLOR"])
def test_plain_output_is_a_line_an_epoch(terminal, command, monkeypatch):
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    for name, value in terminal.items():
        monkeypatch.setenv(name, value)
    _, output, _ = command(*words(TINY), "env=pendulum", "hydra.run.dir=[bold]é :smile: [/x]")
    assert [line.split()[1] for line in output.splitlines() if line.startswith("epoch")] == ["1", "2"]
    assert "\x1b" not in output
    assert "rltrain eval '[bold]é :smile: [/x]'" in output and "rltrain play" in output


def test_a_terminal_gets_the_live_display(command, monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    _, output, _ = command(*words(TINY), "env=pendulum")
    assert "96/96 steps" in output
    assert "epoch 1" not in output


@pytest.mark.parametrize(
    ("overrides", "change"),
    [
        ("agent=cacla device.engine=fused", "agent.batch_size=3"),
        ("agent=sac", "agent.temperature_lr=0.1"),
        ("noise=ou", "noise.sigma=0.77"),
        ("noise=pink", "noise.sigma=0.77"),
    ],
)
def test_stored_state_hides_no_change_on_resume(overrides, change):
    run = interrupted(32, "env=pendulum train.epochs=1 eval.confirm_episodes=0", overrides)
    same = rltrain.resume(shutil.copytree(run, "same"))
    rltrain.resume(run, [change])
    assert any(name.startswith("/last/weights") for name in differences(run, same))


def test_the_last_line_never_sets_the_best_policy_against_itself():
    summary = {"best_return": 7, "best_episodes": 90, "best_env_steps": 20, "final_return": 8}
    history = History(None, Candidate({}, {}, None, 20, [8, 10, 3]), last_episodes=2, scored_at=20)
    assert _best_and_last(summary, history) == (
        "Best return 7 (over 90 episodes), from the last policy that was evaluated."
    )
    history.scored_at = 30
    assert _best_and_last(summary, history).endswith(
        "at step 20. The last policy scored 8 on the first 2 of those episodes, and the best policy 9."
    )
