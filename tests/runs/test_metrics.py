"""metrics.csv after a spreadsheet has had it."""

import math
import re
import shutil
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import pytest

import rltrain
from rltrain.base import archive, files
from rltrain.report.results import Result
from rltrain.runs.folder import RunFolder
from rltrain.runs.metrics import csv_text, json_line, read_rows
from tests.store_run import STORED, extend
from tests.support import TINY, after_step, interrupted, rows_of, sigterm_at, train
from tests.toys import Counter

EDITS = {
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ",").encode("utf-16"),
    "rounded": lambda text: re.sub(r"(\.\d)\d+", r"\1", text).encode(),
    "a note": lambda text: f"{text}a note\r\n".encode(),
}


def edit(run, name):
    (run / "metrics.csv").write_bytes(saved := EDITS[name]((run / "metrics.csv").read_bytes().decode()))
    return saved


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    return interrupted(112, "env=pendulum train.epochs=3", folder=tmp_path_factory.mktemp("stopped"))


@pytest.mark.parametrize("name", EDITS)
def test_an_edited_file_is_kept_and_changes_neither_a_report_nor_a_resume(name, stopped, workdir):
    run = shutil.copytree(stopped, workdir / "run")
    rows, curve, saved = rows_of(run), Result.read(run).curve_over("seconds"), edit(run, name)
    assert Result.read(run).curve_over("seconds").tolist() == curve.tolist() != []
    rltrain.resume(run)
    assert (rows_of(run)[:2], len(rows_of(run))) == (rows, 3)
    assert (run / "metrics-edited.csv").read_bytes() == saved


def test_an_edit_during_the_run_is_kept(workdir):
    with after_step(64, lambda: edit(Path("run"), "a note")):
        run = train("hydra.run.dir=run", env=Counter)
    assert rows_of(run) == read_rows(RunFolder(run)) and len(rows_of(run)) == 2
    assert (run / "metrics-edited.csv").read_text().endswith("a note\n")


@pytest.mark.parametrize("state", ["whole", "edited", "locked"])
def test_the_rows_of_a_format_1_run_are_taken_over(state, workdir):
    run = shutil.copytree(STORED / "format-1-ddpg", workdir / "run")
    first = rows_of(run)[0]  # its second row came after the last save
    if state == "edited":
        edit(run, "decimal commas")
    if state == "locked":
        last, stored = archive.read(run / "checkpoints/last.pt"), read_rows(RunFolder(run))
        last["metrics"] |= {"rows": 0, "waiting": stored[:1]}
        archive.write(run / "checkpoints/last.pt", last)
        (run / "metrics.csv").write_bytes(csv_text([]).encode())
    extend(run)
    for name in ("epoch", "env_steps", "eval/return", "loss/critic"):
        assert rows_of(run)[0][name] == pytest.approx(first[name])
    assert [row["env_steps"] for row in rows_of(run)] == [40, 80, 120]
    assert (run / "metrics-edited.csv").exists() == (state == "edited")


def test_any_number_survives_and_a_cut_line_is_left_out(tmp_path):
    row = {"epoch": 1, "env_steps": 5, "a": math.inf, "b": math.nan, "c, €": 0.1 + 0.2}
    (tmp_path / "metrics.jsonl").write_text(json_line(row) + json_line(row)[:-3])
    assert repr(read_rows(RunFolder(tmp_path))) == repr([row]) and "NaN" not in json_line(row)


@contextmanager
def locked():
    """As by a spreadsheet on Windows."""
    real_open, real_replace = Path.open, files.replace

    def opening(path, mode="r", *args, **kwargs):
        if path.name == "metrics.csv" and mode.startswith("a"):
            raise PermissionError(13, "in use by another process")
        return real_open(path, mode, *args, **kwargs)

    def replacing(source, target, *args, **kwargs):
        if target.name == "metrics.csv":
            raise PermissionError(13, "in use by another process")
        real_replace(source, target, *args, **kwargs)

    with patch.object(Path, "open", opening), patch.object(files, "replace", replacing):
        yield


def test_no_row_is_lost_while_the_file_is_locked(workdir):
    run = interrupted(64, "train.epochs=4", env=Counter)
    with locked(), sigterm_at(160):
        rltrain.resume(run, env=Counter)
    assert len(rows_of(run)) == 1
    assert [row["epoch"] for row in rows_of(rltrain.resume(run, env=Counter))] == [1, 2, 3, 4]
    assert not list(run.glob("metrics-*"))
    with locked():
        rltrain.resume(run, ["train.epochs=5"], env=Counter)
    (run / "metrics-complete.csv").replace(run / "metrics.csv")
    assert [row["epoch"] for row in rows_of(run)] == [1, 2, 3, 4, 5]


def test_escape_characters_stay_text(command, workdir):
    def make(note):
        return Counter()

    for note in ("a\x1b[2Jb\x9b\x07", "plain"):
        run = rltrain.train(
            [*TINY.split(), "train.epochs=1", f"env.kwargs.note='{note}'", f"hydra.run.dir='runs/{note}'"],
            make,
        )
        assert "\x1b" not in (run / "train.log").read_text()
    _, output, _ = command("report", "runs", "--output", "\x1b]0;title")
    assert r"env.kwargs.note=a\x1b[2Jb\x9b\x07" in output
    _, _, errors = command("eval", "\x1b[2J")
    assert errors == "error: There is no folder \\x1b[2J.\n"
    assert not re.search("[\x1b\x9b\x07]", output)
