import base64
import csv
import io
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

from rltrain.config.checks import validate
from rltrain.report.comparison import Report, cautions
from rltrain.report.plots import _is_flat, band
from rltrain.runs.folder import RunFolder
from tests.store_run import STORED
from tests.support import summary_of, train


def made_up(folder, score, seed=0, status="finished", error=None, env="toy", **settings):
    """A run folder, whose config has the `settings` with __ for a dot."""
    config = {"seed": seed, "agent": {"name": "ddpg", "tau": 0.01}, "env": {"id": "Toy-v0", "kwargs": {}}}
    for key, value in settings.items():
        *sections, name = key.split("__")
        section = config
        for part in sections:
            section = section.setdefault(part, {})
        section[name] = value
    summary = {
        "status": status,
        "env": env,
        "best_return": score and score + 50,
        "final_return": score and score - 1,
    }
    summary |= {"env_steps": 200, "total_steps": 200 if status == "finished" else 900, "seconds": 10 + seed}
    if status == "finished" and score is not None:
        summary["test_return"] = score
    path = Path("runs", folder)
    path.mkdir(parents=True)
    (path / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    (path / "summary.json").write_text(json.dumps(summary | ({"error": error} if error else {})))
    (path / "metrics.csv").write_text(f"env_steps,seconds,eval/return\n100,1,0\n200,2,{score}\n")
    return path


def seeds(name, scores, **settings):
    for seed, score in enumerate(scores):
        made_up(f"{name}/{seed}", score, seed, **settings)


def report(command, *folders):
    code, output, _ = command("report", *(folders or ["runs"]), "--json")
    assert code == 0
    return json.loads(output)


def labels(command):
    return [group["group"] for group in report(command)["groups"]]


@pytest.fixture
def undrawn(monkeypatch):
    """Drawing takes most of a report's time."""
    monkeypatch.setattr("rltrain.report.plots.curves", lambda *_: b"")


def test_real_runs_and_baselines_make_a_table_csvs_and_a_self_contained_page(command):
    runs = [train("agent=ddpg env=pendulum eval.test_episodes=1", f"seed={seed}") for seed in (0, 1)]
    train("agent=random env=pendulum train.train_steps=0 eval.test_episodes=1")
    code, output, _ = command("report", "runs")
    assert code == 0
    assert re.search(r"agent=ddpg +2 ", output) and re.search(r"agent=random +1 ", output)
    groups = {
        row["group"]: row
        for row in csv.DictReader(io.StringIO(Path("report/groups.csv").read_text("utf-8-sig")))
    }
    assert float(groups["agent=ddpg"]["mean"]) == pytest.approx(
        np.mean([summary_of(run)["test_return"] for run in runs])
    )
    page = Path("report/report.html").read_text()
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)"', page))
    pictures = [base64.b64decode(data) for data in re.findall(r"image/png;base64,([^\"]*)", page)]
    assert pictures == [Path(f"report/pendulum_{x}.png").read_bytes() for x in ("steps", "seconds")]
    colors = {color[:3] for _, color in Image.open("report/pendulum_steps.png").getcolors(10**6)}
    assert {(31, 119, 180), (255, 127, 14)} <= colors


def test_statistics(command):
    seeds("a", [1, 2, 3, 4, 5, 6, 7, 100])
    (group,) = report(command)["groups"]
    assert (group["seeds"], group["mean"], group["iqm"], group["final_mean"]) == (8, 16, 4.5, 15)
    assert group["seconds"] == 13.5
    draws = np.sort(np.random.default_rng(1).choice([1, 2, 3, 4, 5, 6, 7, 100], (50_000, 8)))
    expected = np.percentile(draws[:, 2:6].mean(axis=1), [2.5, 97.5])
    assert [group["interval_low"], group["interval_high"]] == pytest.approx(expected, abs=0.8)
    assert report(command)["groups"] == [group]
    assert not Path("report").exists()


@pytest.mark.parametrize(
    ("first", "second", "winner"),
    [
        ([100, 101, 102], [1, 2, 3], "agent=td3"),
        ([500, 500, 500], [200, 200, 200], "agent=td3"),
        ([500, 500, 500], [500, 500, 500], None),
        ([100, 101], [1, 2], None),
        ([100, 101, 102], [1], None),
        ([4, 5, 9], [1, 2, 3.9], None),  # their intervals don't overlap, which happens by chance 1 time in 10
        ([3, 4, 5, 6, 7], [2, 3, 4, 5, 6], None),
    ],
)
def test_a_winner_needs_the_seeds_to_support_it(command, first, second, winner):
    seeds("a", first, agent__name="td3")
    seeds("b", second)
    assert report(command)["verdicts"][0]["winner"] == winner


def test_a_group_does_not_win_by_missing_its_constraints(workdir):
    seeds("a", [100, 101, 102], agent__name="td3")
    seeds("b", [1, 2, 3])
    file = Path("runs/a/0/summary.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | {"constraints": {"T": {"met": False}}}))
    comparison = Report(["runs"]).comparisons[0]
    assert comparison.winner is None and cautions(comparison.groups[0]) == "1 missed the constraints"


def test_a_group_does_not_win_on_its_survivors(command):
    seeds("a", [100, 101, 102], agent__name="td3")
    seeds("b", [1, 2, 3])
    made_up("c", 50, 3, "failed", agent__name="td3")
    assert report(command)["verdicts"][0]["winner"] is None


@pytest.mark.parametrize(
    ("ours", "theirs", "key"),
    [
        ({}, {"env__kwargs__hardcore": True}, "env.kwargs.hardcore"),
        ({}, {"eval__env__kwargs__days": 2024}, "env.kwargs.days"),
        ({"eval__env__id": "Easy-v0"}, {"eval__env__id": None}, "env.id"),
        ({}, {"constraints__T__max": 90}, "constraints.T.max"),
        ({"eval__seed": 1}, {"eval__seed": 2}, "eval.seed"),
    ],
)
def test_returns_of_different_tasks_make_no_winner(command, ours, theirs, key):
    seeds("a", [100, 101, 102], **ours)
    seeds("b", [1, 2, 3], **theirs)
    (verdict,) = report(command)["verdicts"]
    assert verdict["winner"] is None and f"{key} differs" in verdict["text"]


def test_ways_to_train_compete_on_the_same_eval_env(command):
    seeds("a", [100, 101, 102], eval__env__kwargs__wind=9)
    seeds("b", [1, 2, 3], eval__env__kwargs__wind=9, env__kwargs__wind=0)
    assert labels(command) == ["agent=ddpg", "agent=ddpg env.kwargs.wind=0"]
    assert report(command)["verdicts"][0]["winner"] == "agent=ddpg"


def test_what_each_run_finds_out_about_its_env_does_not_part_seeds(command):
    older = {"env__action_mask": False, "env__ignore": None, "env__uses_torch": None, "agent__tau": 0}
    older |= {"env__reseed": None, "eval__max_steps": 10_000}
    newer = {"env__action_mask": None, "env__ignore": [], "env__uses_torch": False, "agent__tau": 0.0}
    newer |= {"env__reseed": True, "eval__max_steps": None}
    for seed, settings in enumerate((older, newer, newer)):
        made_up(str(seed), 1, seed, env__obs_offsets=[[0, 1e9 + seed]], **settings)
    assert [(each["group"], each["seeds"]) for each in report(command)["groups"]] == [("agent=ddpg", 3)]


def test_labels_name_what_varied_and_not_what_follows_from_it(command):
    made_up("a", 4, noise__name="parameter", agent__tau=0.005, agent__lr=1)
    made_up("b", 3, noise__name="parameter", agent__lr=1)
    made_up("c", 2, noise__name="gaussian", agent__name="td3", agent__lr=2, agent__critics=2)
    made_up("d", 1, env="zebra", agent__lr=3)
    assert labels(command) == [
        "agent=ddpg agent.tau=0.005",
        "agent=ddpg agent.tau=0.01",
        "agent=td3 agent.tau=0.01",
        "agent=ddpg",
    ]


def test_a_label_of_many_keys_is_cut_to_those_that_tell_groups_apart(command):
    for value in (2, 1):
        made_up(str(value), value, **{f"train__key{i}": value for i in range(6)})
    assert labels(command) == ["agent=ddpg train.key0=2 (+5 more)", "agent=ddpg train.key0=1 (+5 more)"]


def test_threads_and_paths_part_runs_only_when_they_were_swept(command):
    made_up("a", 2, 0, device__threads=1, code_paths=["/here"])
    made_up("b", 2, 1, device__threads=2, code_paths=["/there"])
    assert labels(command) == ["agent=ddpg"]
    made_up("c", 2, 0, device__threads=2)
    assert labels(command) == ["agent=ddpg device.threads=1", "agent=ddpg device.threads=2"]


def test_a_run_counts_once_however_it_is_reached(command):
    run = made_up("a", 5)
    shutil.copytree(run, "runs/copy")
    Path("runs/loop").symlink_to(Path("runs").absolute())
    result = report(command, "runs", run, "./runs")
    assert (len(result["runs"]), result["groups"][0]["seeds"]) == (2, 1)


def test_failed_unfinished_and_damaged_runs_are_shown_and_not_counted(command, undrawn):
    made_up("done", 5)
    made_up("broke", 90, 1, "failed", "the loss became NaN")
    made_up("stopped", None, 2, "interrupted")
    (made_up("going", 90, 3, "running") / "metrics.csv").write_text(
        "env_steps,seconds,eval/return\n100,1,4\n20"
    )
    (made_up("cut", 90, 4) / "summary.json").write_text('{"stat')
    (made_up("garbled", 90, 5) / "config.yaml").write_bytes(b"\xff: [")
    (group,) = report(command)["groups"]
    assert (group["seeds"], group["mean"], group["failed"], group["unfinished"]) == (1, 5, 1, 2)
    output = command("report", "runs")[1]
    for text in (output, Path("report/report.html").read_text()):
        assert "(1 failed, 1 interrupted, 1 running)" in text
        assert "runs/broke: failed at step 200 of 900. the loss became NaN" in text
        assert text.count("is unreadable") == 2


def test_without_evaluation_the_score_is_the_last_training_return(command):
    run = made_up("a", None, eval__episodes=0)
    (run / "metrics.csv").write_bytes(
        b"\xef\xbb\xbfenv_steps,seconds,train/return\r\n1,1,3\r\n2,2,7\r\n3,3,\r\n"
    )
    assert report(command)["groups"][0]["mean"] == 7


def test_users_text_stays_text(command):
    text = "=1+[bold]<script>é$\\nosuch$"
    made_up("a [x]", 2, env="../<b>$\\env$", env__kwargs__note=text)
    made_up("b", 1, env="../<b>$\\env$", env__kwargs__note="plain")
    code, output, _ = command("report", "runs", "--output", "out put")
    assert code == 0 and text in output
    page = Path("out put/report.html").read_text("utf-8")
    assert "<script>" not in page and "<b>" not in page and "&lt;script&gt;é" in page
    assert f",'{text}" in Path("out put/groups.csv").read_text("utf-8-sig")
    assert len(list(Path("out put").glob("*.png"))) == 2


def test_a_curve_holds_the_last_value_of_a_run_that_ended_early(workdir):
    made_up("a", 10, 0)
    (made_up("b", 6, 1) / "metrics.csv").write_text("env_steps,seconds,eval/return\n100,1,2\n300,2,6\n")
    grid, returns = band([run.curve_over("env_steps") for run in Report(["runs"]).runs], "env_steps")
    assert grid.tolist() == [100, 200, 300]
    assert returns.tolist() == [[0, 10, 10], [2, 4, 6]]


def test_a_baseline_is_a_level_even_in_a_sweep_that_sets_train_steps(workdir):
    made_up("a", 2, train__train_steps=50)
    made_up("b", 1, train__train_steps=50, agent__name="random")
    assert [_is_flat(group) for group in Report(["runs"]).comparisons[0].groups] == [False, True]


def test_a_narrow_terminal_keeps_labels_whole(workdir, capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")
    seeds("a", [-100, -110], agent__tau=0.005)
    seeds("b", [-120, -130])
    Report(["runs"]).print()
    assert re.search(r"agent=ddpg agent.tau=0.005.*-110.0 to -100.0.*0:00:10", capsys.readouterr().out)


def test_mistakes(command, undrawn):
    Path("empty").mkdir()
    Path("file").touch()
    made_up("a", 1)
    assert command("report", "nowhere") == (2, "", "error: There is no folder nowhere.\n")
    assert command("report", "empty") == (2, "", "error: There is no run in empty.\n")
    code, output, error = command("report", "runs", "--output", "file")
    assert (code, output) == (2, "") and "Cannot write the report to file" in error


def test_the_table_and_csvs_need_neither_torch_nor_matplotlib(workdir):
    made_up("a", 1)
    script = (
        "import sys; sys.modules['matplotlib'] = None; from rltrain.cli import main; "
        "sys.exit(main(['report', 'runs']) or 'torch' in sys.modules)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "agent=ddpg" in result.stdout and 'pip install ".[report]"' in result.stderr
    assert sorted(file.name for file in Path("report").iterdir()) == ["groups.csv", "report.html", "runs.csv"]


def test_runs_rank_by_held_out_scores_and_those_without_one_say_so_and_come_last(command, undrawn):
    def rewrite(folder, **changes):
        for run in Path("runs").glob(folder):
            summary = {
                name: value for name, value in (summary_of(run) | changes).items() if value is not None
            }
            (run / "summary.json").write_text(json.dumps(summary))

    def ranking():
        found = report(command)
        rows = [(each["settings"]["agent.tau"], each["mean"], each["ranked_by"]) for each in found["groups"]]
        return rows, found["verdicts"][0]["text"]

    seeds("lucky", [1, 2, 3], agent__tau=1)
    seeds("sound", [21, 22, 23], agent__tau=2)
    rewrite("lucky/*", best_return=99)
    assert ranking() == ([(2, 22, "test_return"), (1, 2, "test_return")], "agent=ddpg agent.tau=2 is ahead.")
    rewrite("lucky/0", test_return=None)
    assert ranking() == (
        [(2, 22, "test_return"), (1, 99, "best_return")],
        "No winner: agent=ddpg agent.tau=1 has no held-out score to compare.",
    )
    assert "agent.tau=1 (no held-out score)" in command("report", "runs")[1]
    rewrite("sound/*", test_return=None)
    assert ranking()[1] == "agent=ddpg agent.tau=1 is ahead. No held-out episodes have confirmed that."


def test_success_is_a_column_only_where_an_env_reports_it(command, undrawn):
    runs = [made_up(name, 1, seed=seed) for seed, name in enumerate("ab")]
    assert "success" not in command("report", "runs")[1]
    for run, rate in zip(runs, (0.5, 0.9), strict=True):
        (run / "summary.json").write_text(json.dumps(summary_of(run) | {"test_success_rate": rate}))
    headings, row = [line.split() for line in command("report", "runs")[1].splitlines() if line.strip()][:2]
    assert (headings[-1], row[-1]) == ("success", "70%")
    assert report(command)["groups"][0]["test_success_rate"] == pytest.approx(0.7)


def test_a_config_beyond_the_limits_is_unreadable(command):
    made_up("sound", 1)
    with (made_up("swollen", 2, seed=1) / "config.yaml").open("a") as file:
        file.write("a0: &a0 {x: 1}\n")
        file.writelines(f"a{n + 1}: &a{n + 1} {{x: *a{n}, y: *a{n}}}\n" for n in range(16))
    _, output, errors = command("report", "runs", "--json")
    assert [run["status"] for run in json.loads(output)["runs"]] == ["finished", "unreadable"]
    assert "holds more than the limit" in errors


@pytest.mark.parametrize("name", ["ddpg", "ppo", "dqn"])
def test_keys_that_the_release_lacked_part_runs_only_by_their_meaning(name, command):
    for copy in ("old", "same", "other"):
        shutil.copytree(STORED / f"format-1-{name}", f"runs/{copy}")
    for seed, (copy, own) in enumerate({"same": {}, "other": {"reseed": False}}.items(), 100):
        folder = RunFolder(f"runs/{copy}")
        config = validate(folder.read_config() | {"seed": seed})
        config = config.with_values({"env": config.env.replace(**own), "eval.target_episodes": 100})
        if name != "ppo":  # it changes only how they are stored
            config = config.with_values({"buffer.float_images": False})
        folder.write_config(config)
    groups = {group["settings"]["env.reseed"]: group for group in report(command)["groups"]}
    assert {value: group["seeds"] for value, group in groups.items()} == {True: 2, False: 1}
    assert groups[True]["group"] == f"agent={name} env.reseed=true"
