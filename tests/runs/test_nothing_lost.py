"""No command deletes or replaces a checkpoint unless a better or newer one is on disk."""

import errno
import os
import shutil
from contextlib import chdir
from pathlib import Path
from unittest.mock import patch

import pytest

import rltrain
from rltrain.runs import checkpoints
from tests.support import assert_same, rows_of, sigterm_at, summary_of, train
from tests.toys import Counter


class Paying(Counter):
    pay = 1.0

    def reward(self):
        return self.pay


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """previous.pt is the save at step 0, as in any run shorter than checkpoint.every_seconds."""
    with chdir(tmp_path_factory.mktemp("finished")):
        return train("checkpoint.keep_every_epochs=1", env=Paying)


@pytest.fixture
def run(finished, workdir):
    return shutil.copytree(finished, workdir / "run")


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def delete(run, patterns):
    for path in (path for pattern in patterns.split() for path in list(run.glob(pattern))):
        shutil.rmtree(path) if path.is_dir() else path.unlink()


@pytest.mark.parametrize(
    "pruned",
    [
        "*/last.pt */previous.pt */replay",
        "*/last.pt */previous.pt */replay summary.json metrics.*",
        "*/replay",
        "*/replay/* */previous.pt",
        "checkpoints",
    ],
)
def test_a_pruned_run_is_refused_untouched(pruned, run, command):
    delete(run, pruned)
    before = contents(run)
    code, _, errors = command("resume", run, "train.total_steps=200")
    assert (code, errors.count("\n")) == (2, 1)
    assert "cannot be resumed" in errors
    assert "init_from" in errors
    assert contents(run) == before


def test_going_back_keeps_the_newer_policy_the_best_and_the_metrics(run):
    before = contents(run)
    os.truncate(next(run.glob("checkpoints/replay/*")), 100)
    with sigterm_at(16):
        rltrain.resume(run, env=Paying)
    assert rltrain.load_policy(run, "last-at-96").env_steps == 96
    assert (run / "checkpoints/best.pt").read_bytes() == before[run / "checkpoints/best.pt"]
    assert (run / "metrics-before-resume.csv").read_bytes() == before[run / "metrics.csv"]


def test_a_kept_epoch_is_not_replaced_by_an_earlier_one(run):
    delete(run, "*/last.pt")
    rltrain.resume(run, ["train.cycles=1", "train.total_steps=16"], Paying)
    assert [rltrain.load_policy(run, name).env_steps for name in ("epoch-1", "epoch-1-at-48")] == [16, 48]


@pytest.mark.parametrize(("pay", "kept"), [(0.5, True), (2.0, False)], ids=["never beaten", "beaten"])
def test_the_closing_evaluations_best(pay, kept, workdir, monkeypatch, capsys):
    run = train("train.total_steps=32", env=Paying)
    best = checkpoints.read(run / "checkpoints/best.pt")
    monkeypatch.setattr(Paying, "pay", pay)
    with sigterm_at(64):
        rltrain.resume(run, ["train.total_steps=96"], Paying)
    assert checkpoints.read(run / "checkpoints/best.pt")["return"] == max(10, 10 * pay)
    rltrain.resume(run, env=Paying)
    assert (
        checkpoints.read(run / "checkpoints/best.pt")["return"] == summary_of(run)["best_return"] == 10 * pay
    )
    assert ("--checkpoint best-at-32" in capsys.readouterr().out) == kept
    assert_same(checkpoints.peek(run / "checkpoints/best-at-32.pt"), best if kept else {})


def test_a_save_that_was_cut_short_before_its_rename_is_used(run):
    (run / "checkpoints/last.pt").rename(run / "checkpoints/next.pt")
    rltrain.resume(run, ["train.total_steps=144"], Paying)
    assert "Resuming at step 96" in (run / "train.log").read_text()
    assert len(rows_of(run)) == 3


def test_a_read_that_fails_is_not_taken_for_damage(run, command):
    before, read = contents(run), Path.read_bytes

    def failing(path):
        if path.name == "last.pt":
            raise OSError(errno.EIO, os.strerror(errno.EIO), str(path))
        return read(path)

    with patch.object(Path, "read_bytes", failing):
        code, _, errors = command("resume", run, "train.total_steps=144")
    assert (code, errors) == (1, f"error: {os.strerror(errno.EIO)}: {run / 'checkpoints/last.pt'}.\n")
    assert contents(run) == before
