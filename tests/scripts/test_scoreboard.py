import json
from pathlib import Path

import pytest

from tests.support import TINY


@pytest.fixture
def board(workdir, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts/scores")
    import scoreboard

    return scoreboard


def test_a_row_is_replaced_and_the_rest_is_kept(board, workdir):
    page, (first, second, *_) = workdir / "scores.md", board.ROWS.values()
    kept = f"| `{second.arguments}` | **7** | as it was |\n"
    page.write_text(f"Before\n\n{board.HEADER}{kept}\nAfter\n", "utf-8")
    results = [{"mean": mean, "std": 2, "env_steps": 1000} for mean in (300, 100, 110)]
    board.rewrite(page, first, results)
    text = page.read_text("utf-8")
    assert "| **110.0** | 100.0 | 300.0 ± 2; 100.0 ± 2; 110.0 ± 2 | 100 | 1,000 |" in text
    assert text.startswith("Before\n") and text.endswith("\n\nAfter\n") and kept in text
    assert text.count("unmeasured") == len(board.ROWS) - 2


def test_a_finished_run_is_reused_unless_its_settings_differ(board, workdir):
    row, folder = board.Row(f"agent=ddpg env=pendulum {TINY}", episodes=2), workdir / "run"
    first = board.scored(row, 0, folder)
    assert first["mean"] == json.loads((folder / "score-2.json").read_text())["mean"] < 0
    assert board.scored(row, 0, folder) == first
    with pytest.raises(SystemExit, match=r"another agent\.gamma"):
        board.scored(board.Row(f"{row.arguments} agent.gamma=0.5", episodes=2), 0, folder)


def test_autos_row_shows_every_seed_and_a_missed_goal(board, workdir):
    import scoreboard_auto as auto

    page, task = workdir / "scores.md", auto.TUNED_ON["Hopper"]
    page.write_text("".join(f"Text\n\n{header}\n" for header in auto.HEADERS) + "End\n", "utf-8")
    for seed, mean in enumerate((3500, 900, 3000)):
        result = {"mean": mean, "cpu_seconds": 300, "env_steps": 200_000}
        (workdir / f"auto-{seed}.json").write_text(json.dumps(result))
    (workdir / "sb3-0.json").write_text(json.dumps({"mean": 412.5, "env_steps": 30_000}))
    auto.rewrite(page, "Hopper", auto.line(task, workdir))
    auto.rewrite(page, "Ant", auto.line(auto.TUNED_ON["Ant"], workdir / "none"))
    text = page.read_text("utf-8")
    assert (
        "| 200k of 300k | **3,000** | 900 | 3,500; 900; 3,000 | 300 | 412.5 after 30k steps | 3,300: missed |"
        in text
    )
    assert text.count("| unmeasured |  |  |") == len(auto.TUNED_ON) - 1 and text.endswith("|\n\nEnd\n")


def test_the_page_has_the_tables_that_the_scripts_rewrite(board):
    import scoreboard_auto as auto
    import scoreboard_outside as outside

    page = (board.ROOT / "docs/scores.md").read_text("utf-8")
    names = {header: [task.env for task in tasks.values()] for header, tasks in auto.HEADERS.items()}
    names[board.HEADER] = [row.arguments for row in board.ROWS.values()]
    names[outside.HEADER] = list(outside.TASKS)
    for header, wanted in names.items():
        rows = page.split(header)[1].split("\n\n")[0].splitlines()
        assert [row.split("`")[1] for row in rows] == wanted
        assert {row.count("|") for row in rows} == {header.count("|") // 2}


@pytest.mark.parametrize("name", ["Battery", "Reactor", "Pump"])
def test_each_examples_rule_beats_chance(board, monkeypatch, name):
    import scoreboard_auto as auto

    monkeypatch.chdir(board.ROOT)
    file = f"./examples/{name.lower()}.py"
    env, rule = auto.locate(f"{file}:{name}")(), auto.locate(f"{file}:rule")
    env.action_space.seed(0)
    chance = auto.mean_return(lambda _: env.action_space.sample(), env, range(3))
    assert auto.mean_return(rule, env, range(3)) > chance
