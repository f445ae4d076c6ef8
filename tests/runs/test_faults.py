"""Signals, kills, full disks, damage and divergence: the last whole checkpoint survives them all."""

import errno
import os
import shutil
import signal
import sys
import threading
from contextlib import chdir
from pathlib import Path
from unittest.mock import patch

import pytest
import torch

import rltrain
from rltrain.agents import DDPG
from rltrain.base import archive
from rltrain.base.errors import RunError
from rltrain.runs import checkpoints, signals
from rltrain.runs.console import Display
from rltrain.runs.folder import RunFolder
from scripts.resume import kill_test
from scripts.resume.kill_test import differences
from tests.support import TINY, after_step, config_of, interrupted, sigterm_at, summary_of, train, words

pytestmark = pytest.mark.usefixtures("workdir")
RUN = "env=pendulum checkpoint.every_seconds=0 buffer.capacity=40"


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return rltrain.train([*words(TINY, RUN), f"hydra.run.dir={tmp_path_factory.mktemp('unbroken')}"])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["SIGINT", "SIGTERM"])
def test_a_signal_saves_and_says_how_to_go_on(number, command, workdir, unbroken):
    handler = signal.getsignal(number)
    with after_step(32, lambda: os.kill(os.getpid(), number)):
        code, output, errors = command(
            *words(TINY, RUN), "checkpoint.every_seconds=999", "hydra.run.dir=my run"
        )
    assert (code, errors) == (128 + number, "")
    assert "rltrain resume 'my run'" in output
    assert summary_of(workdir / "my run")["status"] == "interrupted"
    assert signal.getsignal(number) == handler
    code, output, _ = command("resume", "my run")
    assert code == 0
    assert "Resuming at step 32" in output
    assert differences(unbroken, workdir / "my run") == []


def test_a_second_sigint_quits_at_once(command, workdir):
    with after_step(32, lambda: [signal.raise_signal(signal.SIGINT) for _ in range(2)]):
        code, *_ = command(*words(TINY), "env=pendulum", "hydra.run.dir=run")
    assert code == 130
    assert summary_of(workdir / "run")["status"] == "interrupted"
    assert rltrain.load_policy("run", "last").env_steps == 0


@pytest.mark.skipif(sys.platform != "linux", reason="the script forks")
def test_the_kill_script(capsys):
    small = words(
        "train.epochs=6 train.rollout_steps=10 train.train_steps=2 agent.hidden=[8] device.engine=torch",
        "train.warmup_steps=20 train.random_steps=20 buffer.capacity=50 env.max_episode_steps=17",
    )
    assert kill_test.main(["--kills=2", "--seed=7", *small]) == 0  # one is aimed at a save
    assert "\n0 of " in capsys.readouterr().out


def test_a_kill_after_each_step_of_a_save(workdir, unbroken):
    """Copies the folder as a kill would leave it before each rename of one save."""
    copies, replace = [], Path.replace

    def copying(source, target):
        if 48 <= summary_of(workdir / "run")["env_steps"] < 64 and summary_of(workdir / "run")["epoch"]:
            copies.append(shutil.copytree(workdir / "run", workdir / f"copy{len(copies)}"))
        return replace(source, target)

    run = interrupted(16, RUN)
    with patch.object(Path, "replace", copying):
        rltrain.resume(run)
    assert any(not (copy / "checkpoints/last.pt").exists() for copy in copies)
    for copy in copies:
        assert differences(unbroken, rltrain.resume(copy)) == []
        assert list(copy.rglob("*.partial")) == []


def test_a_kill_before_the_first_save(workdir, unbroken):
    folder = RunFolder(workdir)
    folder.lock_file.touch()
    folder.write_config(config_of(TINY, RUN))
    assert differences(unbroken, rltrain.resume(workdir)) == []


@pytest.mark.parametrize("syncs", [2, 3], ids=["replay", "state"])
def test_a_full_disk(syncs, command, workdir, unbroken):
    left = [float("inf")]

    def fsync(descriptor):
        left[0] -= 1
        if left[0] < 0:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with patch("os.fsync", fsync), after_step(64, lambda: left.insert(0, syncs)):
        code, _, errors = command(*words(TINY, RUN), "hydra.run.dir=run")
        assert (code, errors.count("\n")) == (1, 1)
        assert "No space left on device" in errors
        assert command("resume", "run")[0] == 1  # while it is still full
    assert "Resuming at step 64" in command("resume", "run")[1]
    assert differences(unbroken, workdir / "run") == []


def flip_a_weight(file):
    """Leaves a file that torch still opens."""
    content, weights = file.read_bytes(), checkpoints.read(file)["policy"]["network.layers.0.linear.weight"]
    at = content.index(weights.numpy().tobytes())
    file.write_bytes(content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :])
    torch.load(file, weights_only=True)


DAMAGE = {
    "one bit": lambda folder: flip_a_weight(folder / "last.pt"),
    "replay": lambda folder: os.truncate(
        max(folder.glob("replay/*"), key=lambda file: int(file.stem.split("-")[-1])), 100
    ),
}


@pytest.fixture(scope="module")
def saved_at_48_and_64(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("saved")):
        run = interrupted(48, RUN)
        with sigterm_at(64):
            rltrain.resume(run, ["checkpoint.every_seconds=999"])
    return run


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_checkpoint_gives_way_to_the_one_before(
    damage, command, workdir, unbroken, saved_at_48_and_64
):
    run = shutil.copytree(saved_at_48_and_64, workdir / "run")
    DAMAGE[damage](run / "checkpoints")
    code, output, _ = command("resume", run)
    assert code == 0
    assert "is damaged" in output
    assert "Resuming at step 48" in output
    assert differences(unbroken, run) == []


def test_with_no_whole_checkpoint_nothing_is_overwritten(workdir, unbroken):
    run = shutil.copytree(unbroken, workdir / "run")
    for name in ("last.pt", "previous.pt"):
        os.truncate(run / "checkpoints" / name, 100)
    with pytest.raises(RunError, match="no whole checkpoint"):
        rltrain.resume(run)
    for name in ("metrics.csv", "checkpoints/best.pt"):
        assert (run / name).read_bytes() == (unbroken / name).read_bytes()


def test_a_damaged_best_is_found_in_the_last(workdir, unbroken):
    run = shutil.copytree(unbroken, workdir / "run")
    flip_a_weight(run / "checkpoints/best.pt")
    with pytest.warns(UserWarning, match="best.pt is damaged"):
        policy = rltrain.load_policy(run)
    assert policy([1, 0, 2]) == rltrain.load_policy(unbroken)([1, 0, 2])


def test_a_nan_loss_stops_the_run(command, workdir):
    run = interrupted(32, RUN, "device.engine=fused")
    code, _, errors = command("resume", run, "agent.critic_lr=1e18")
    assert code == 1
    assert "diverged at step 48" in errors
    assert summary_of(run)["status"] == "failed"
    assert command("resume", run, "agent.critic_lr=1e-3")[0] == 0
    assert differences(train(RUN, "device.engine=fused agent.critic_lr=1e-3"), run) == []


def test_nan_that_no_loss_has_shown_is_not_saved():
    update = DDPG.update

    def spoiling(agent, batch):
        result = update(agent, batch)
        if agent.updates == 6:
            next(agent.target_critics.parameters()).data.fill_(torch.nan)
        return result

    with patch.object(DDPG, "update", spoiling), pytest.raises(RunError, match="weights hold NaN"):
        train(RUN, "hydra.run.dir=run")
    assert rltrain.load_policy("run", "last").env_steps == 32


def test_a_save_writes_only_new_rows_and_keeps_few(workdir):
    written, write = [], archive.write

    def counting(path, tree):
        written.append(len(tree["reward"]) if "reward" in tree else 0)
        write(path, tree)

    with patch.object(archive, "write", counting):
        run = train(RUN, "train.epochs=3 agent.n_step=1")
    assert (sum(written), max(written)) == (144, 16)
    assert sum(len(archive.read(file)["reward"]) for file in run.glob("checkpoints/replay/*")) == 48


def test_a_ctrl_c_that_takes_a_while_is_answered(monkeypatch):
    notices, answered = [], threading.Event()
    monkeypatch.setattr(signals, "PATIENCE", 0)
    monkeypatch.setattr(Display, "notice", lambda self, text: (notices.append(text), answered.set()))
    slow = after_step(16, lambda: (signal.raise_signal(signal.SIGINT), answered.wait(60)))
    with slow, pytest.raises(KeyboardInterrupt):
        train("agent=ddpg env=pendulum")
    assert notices == ["Stopping once the env has finished its step. Ctrl-C again quits at once."]


def test_code_that_exits_has_not_finished_the_run(workdir):
    with after_step(16, sys.exit), pytest.raises(rltrain.RunError, match="SystemExit"):
        train("env=pendulum hydra.run.dir=run")
    assert summary_of(workdir / "run")["status"] == "failed"
