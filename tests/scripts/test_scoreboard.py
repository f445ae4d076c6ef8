import json
from pathlib import Path

import pytest

from tests.support import TINY


@pytest.fixture
def board(workdir, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts")
    import scoreboard

    return scoreboard


def test_a_row_is_replaced_and_the_rest_is_kept(board, workdir):
    page, (first, second, *_) = workdir / "scores.md", board.ROWS.values()
    kept = f"| `{second.arguments}` | **7** | as it was |\n"
    page.write_text(f"Before\n\n{board.HEADER}{kept}\nAfter\n", "utf-8")
    results = [{"mean": mean, "std": 2, "env_steps": 1000, "seconds": mean / 10} for mean in (300, 100, 110)]
    board.rewrite(page, first, results)
    text = page.read_text("utf-8")
    assert "| **110.0** | 300.0 ± 2; 100.0 ± 2; 110.0 ± 2 | 100 | 1,000 | 11 |" in text
    assert text.startswith("Before\n") and text.endswith("\n\nAfter\n") and kept in text
    assert text.count("unmeasured") == len(board.ROWS) - 2


def test_a_finished_run_is_reused_unless_its_settings_differ(board, workdir):
    row, folder = board.Row(f"agent=ddpg env=pendulum {TINY}", episodes=2), workdir / "run"
    first = board.scored(row, 0, folder)
    assert first["mean"] == json.loads((folder / "score-2.json").read_text())["mean"] < 0
    assert board.scored(row, 0, folder) == first
    with pytest.raises(SystemExit, match=r"another agent\.gamma"):
        board.scored(board.Row(f"{row.arguments} agent.gamma=0.5", episodes=2), 0, folder)
