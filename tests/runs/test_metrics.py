"""metrics.csv after a spreadsheet has had it."""

import re
from pathlib import Path
from unittest.mock import patch

import pytest

import rltrain
from rltrain.report.results import Result
from rltrain.runs.metrics import Table
from tests.support import TINY, interrupted, rows_of, sigterm_at
from tests.toys import Counter

SAVED = {
    "plain": "epoch,env_steps,eval/return\n1,12000,-1234.5\n2,24000,1.5e-05\n",
    "semicolons": "epoch;env_steps;eval/return\r\n1;12000;-1234,5\r\n2;24000;1,5E-05\r\n",
    "semicolons and points": "epoch;env_steps;eval/return\n1;12000;-1234.5\n2;24000;0.000015\n",
    "grouped": "sep=;\nepoch;env_steps;eval/return\n1;12.000;-1.234,500\n2;24 000;0,000015\n",
    "quoted commas": 'epoch,env_steps,eval/return\n1,12000,"-1234,5"\n2,24000,"1,5E-05"\n',
    "quoted groups": 'epoch,env_steps,eval/return\n1,"12,000","-1,234.50"\n2,"24,000",1.50E-05\n',
    "tabs": "epoch\tenv_steps\teval/return\n1\t12000\t-1234,5\n2\t24000\t1,5E-05\n",
    "sorted, with a total": "epoch,env_steps,eval/return\n2,24000,1.5e-05\n1,12000,-1234.5\nsum,,-1234\n,,\n",
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", SAVED)
def test_each_way_of_saving_reads_the_same(name, encoding, tmp_path):
    (tmp_path / "metrics.csv").write_bytes(SAVED[name].encode(encoding))
    table = Table.read(tmp_path / "metrics.csv")
    assert [list(map(float, row.values())) for row in table.up_to(9)] == [
        [1, 12000, -1234.5],
        [2, 24000, 1.5e-5],
    ]
    assert table.fault() == ""


def test_a_number_that_was_garbled_is_named(tmp_path):
    (tmp_path / "metrics.csv").write_text("epoch;env_steps;loss/actor;eval/return\n1;10;0,5;-1.234.567.890\n")
    assert "'-1.234.567.890' for eval/return in epoch 1" in Table.read(tmp_path / "metrics.csv").fault()


def test_a_resaved_file_is_reported_and_resumed(workdir):
    run = interrupted(112, "env=pendulum train.epochs=3")
    file, rows, curve = run / "metrics.csv", rows_of(run), Result.read(run).curve
    header, *lines = re.sub(r"\.", ",", file.read_text().replace(",", ";")).splitlines()
    file.write_text(resaved := "\n".join([header, *reversed(lines)]))
    assert Result.read(run).curve.tolist() == curve.tolist()
    rltrain.resume(run)
    assert (rows_of(run)[:2], len(rows_of(run))) == (rows, 3)
    assert (run / "metrics-edited.csv").read_text() == resaved


def test_rows_wait_while_windows_keeps_the_file_locked(workdir):
    run, real = interrupted(64, "train.epochs=4", env=Counter), Path.open

    def locked(path, mode="r", *args, **kwargs):
        if path.name == "metrics.csv" and mode.startswith("a"):
            raise PermissionError(13, "in use by another process")
        return real(path, mode, *args, **kwargs)

    with patch.object(Path, "open", locked), sigterm_at(160):
        rltrain.resume(run, env=Counter)
    assert len(rows_of(run)) == 1
    assert [row["epoch"] for row in rows_of(rltrain.resume(run, env=Counter))] == [1, 2, 3, 4]
    assert not list(run.glob("metrics-*"))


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
