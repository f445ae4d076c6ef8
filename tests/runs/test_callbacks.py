import json
import os
import random
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch

import rltrain
from rltrain.base.errors import Interrupted
from rltrain.runs import checkpoints
from tests.support import TINY, assert_same, rows_of, sigterm_at, summary_of, words
from tests.toys import Counter

pytestmark = pytest.mark.usefixtures("workdir")

CURRICULUM = """
import rltrain
from tests.toys import Counter

class Levels(Counter):
    level = 1

    def harder(self, by):
        self.level += by
        return self.level

    def reward(self):
        return float(self.level)

class Saving(Levels):
    def state_dict(self):
        return {"t": self.t}

    def load_state_dict(self, state):
        self.t = state["t"]

class Flaky(Levels):
    def step(self, action):
        assert self.total < 60
        return super().step(action)

class Curriculum(rltrain.Callback):
    def __init__(self, by=1):
        self.by = by

    def on_epoch(self, run, metrics):
        self.by *= 2
        run.log("level", min(run.call_envs("harder", self.by)))

    def state_dict(self):
        return {"by": self.by}

    def load_state_dict(self, state):
        self.by = state["by"]
"""


def train(*overrides, callbacks=(), env=Counter):
    return rltrain.train(words(TINY, *overrides), env, callbacks)


def curriculum(env, *overrides):
    Path("mine.py").write_text(CURRICULUM)
    return train(f"env=./mine.py:{env} callbacks=[./mine.py:Curriculum] train.epochs=4", *overrides, env=None)


def last_state(run):
    return checkpoints.read(run / "checkpoints/last.pt")["loop"]


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    return last_state(train(f"hydra.run.dir={tmp_path_factory.mktemp('run')}"))


class Does(rltrain.Callback):
    def __init__(self, **hooks):
        vars(self).update(hooks)


def test_the_hooks_come_in_order_and_find_their_files():
    heard = []

    def on_best(run):
        obs = np.array([3], np.float32)
        assert run.policy(obs) == rltrain.load_policy(run.folder)(obs)
        if "best" not in heard:
            run.log("mine/best", 1)
        heard.append("best")

    def on_end(run):
        heard.append(summary_of(run.folder)["test_return"])
        for name, value in {"ended": run.env_steps, "nan": float("nan"), "inf": float("inf")}.items():
            run.log(name, value)

    callback = Does(
        on_start=lambda run: heard.append(run.env_steps),
        on_epoch=lambda run, metrics: heard.append((metrics["epoch"], metrics["eval/return"])),
        on_best=on_best,
        on_end=on_end,
    )
    run = train("eval.test_episodes=1", callbacks=[callback])
    assert heard == [0, (1, 10), "best", (2, 10), "best", 10]
    assert [row.get("mine/best") for row in rows_of(run)] == [1, None]
    summary = json.loads((run / "summary.json").read_text(), parse_constant=pytest.fail)
    assert summary["logged"] == {"ended": 96, "nan": None, "inf": None}


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        # Several calls fall within the episodes that are replayed.
        ("Levels", "env.kwargs.length=100 env.num_envs=2 env.workers=true"),
        ("Saving", ""),
    ],
)
def test_a_curriculum_steers_only_training_and_resumes_exactly(env, settings):
    whole = curriculum(env, settings)
    rows = rows_of(whole)
    assert [(row["train/reward"], row["level"]) for row in rows] == [(1, 3), (3, 7), (7, 15), (15, 31)]
    assert len({row["eval/return"] for row in rows}) == 1
    with sigterm_at(160):
        curriculum(env, settings, "hydra.run.dir=broken")
    with sigterm_at(176):
        rltrain.resume("broken")
    broken = rltrain.resume("broken")
    assert "new episode" not in (broken / "train.log").read_text()
    assert [row["level"] for row in rows_of(broken)] == [3, 7, 15, 31]
    assert_same(last_state(whole), last_state(broken))


def test_an_env_that_replaces_a_failed_one_is_steered_too():
    rows = rows_of(curriculum("Flaky", "env.on_error=skip eval.confirm_episodes=0"))
    assert rows[-1]["train/env_errors"] == 3
    assert [row["train/reward"] for row in rows] == [1, 3, 7, 15]


def test_a_callback_that_only_looks_and_draws_changes_nothing():
    class Drawing(Counter):
        def reward(self):
            return np.random.random() + random.random()

    def on_epoch(run, metrics):
        metrics.clear()
        run.log("drawn", np.random.random() + random.random() + torch.rand(1).item())
        run.policy(np.ones(1, np.float32))

    plain = train(env=Drawing)
    watched = train(env=Drawing, callbacks=[Does(on_epoch=on_epoch)])
    assert_same(last_state(plain), last_state(watched))
    assert len({row["drawn"] for row in rows_of(watched)}) == 2


def test_stop_finishes_the_run_and_only_a_resume_that_is_meant_to_train_does(monkeypatch):
    monkeypatch.setattr("rltrain.runs.observers.tracker.check_usable", lambda tracker: None)
    monkeypatch.setattr("rltrain.runs.observers.tracker.Tracker._launch", lambda tracker: None)
    run = train("eval.test_episodes=1", callbacks=[Does(on_epoch=lambda run, metrics: run.stop())])
    summary = summary_of(run)
    assert (summary["status"], summary["env_steps"], summary["test_return"]) == ("finished", 48, 10)
    with pytest.raises(rltrain.ConfigError, match="Does was a Python object"):
        rltrain.resume(run)
    assert summary_of(rltrain.resume(shutil.copytree(run, "copy"), callbacks=[Does()]))["env_steps"] == 96
    for override, steps in {"eval.test_episodes=2": 48, "tracker=mlflow": 48, "train.epochs=3": 144}.items():
        summary = summary_of(rltrain.resume(run, [override], callbacks=[Does()]))
        assert (summary["env_steps"], summary["test_episodes"]) == (steps, 2)


def test_a_stop_survives_a_signal_in_the_same_epoch():
    both = Does(on_epoch=lambda run, metrics: (run.stop(), signal.raise_signal(signal.SIGTERM)))
    with pytest.raises(Interrupted):
        train("hydra.run.dir=run", callbacks=[both])
    summary = summary_of(rltrain.resume("run", callbacks=[Does()]))
    assert (summary["status"], summary["env_steps"]) == ("finished", 48)


@pytest.mark.parametrize(("stops", "steps"), [(False, 96), (True, 48)])
def test_an_on_end_that_was_killed_is_called_again_once(stops, steps):
    def on_end(run):
        assert summary_of(run.folder)["status"] == "finished"
        shutil.copytree(run.folder, run.folder.with_name("killed"))  # all that a kill now would leave

    train(
        "hydra.run.dir=run",
        callbacks=[Does(on_epoch=lambda run, metrics: stops and run.stop(), on_end=on_end)],
    )
    heard = []
    for _ in range(1 if stops else 2):
        rltrain.resume("killed", callbacks=[Does(on_end=lambda run: heard.append(run.env_steps))])
    assert heard == [steps]


def test_on_best_is_not_called_for_a_worse_policy():
    class Tiring(Counter):
        def reward(self):
            return -self.total

    heard = []
    train(env=Tiring, callbacks=[Does(on_best=lambda run: heard.append(run.env_steps))])
    assert heard == [48]


@pytest.mark.parametrize(
    ("hook", "action", "steps", "message"),
    [
        ("on_start", lambda run: 1 / 0, 0, "ZeroDivisionError"),
        ("on_epoch", lambda run, metrics: run.log("eval/return", 1), 48, "rltrain's own"),
        ("on_best", lambda run: run.call_envs("harder"), 48, "no method harder"),
        ("on_best", lambda run: run.call_envs("info", Path()), 48, "an argument of call_envs"),
        ("on_end", lambda run: exit(3), 96, "SystemExit"),
    ],
)
def test_one_that_raises_saves_the_run_first(hook, action, steps, message, undisturbed):
    with pytest.raises(rltrain.RunError, match=f"Does.{hook} failed at step {steps}: .*{message}"):
        train("hydra.run.dir=run", callbacks=[Does(**{hook: action})])
    run = Path("run")
    assert (summary_of(run)["status"], len(rows_of(run))) == ("failed", steps // 48)
    assert last_state(run)["progress"]["env_steps"] == steps
    assert_same(last_state(rltrain.resume(run, ["callbacks=[]"])), undisturbed)


def test_the_command_line_gives_arguments_and_refuses_what_is_no_callback(command):
    Path("mine.py").write_text(CURRICULUM)
    start = words(TINY, "env=./mine.py:Levels hydra.run.dir=run")
    for entry, message in [
        ("./mine.py:Levels", "subclass of rltrain.Callback"),
        ("./mine.py:Curiculum", "Did you"),
    ]:
        code, _, errors = command(*start, f"callbacks=[{entry}]")
        assert (code, message in errors, Path("run").exists()) == (2, True, False)
    assert command(*start, "callbacks=[{_target_:./mine.py:Curriculum,by:5}]")[0] == 0
    assert [row["level"] for row in rows_of(Path("run"))] == [11, 31]


def test_hooks_run_in_the_projects_folder_and_keep_a_change_of_it_to_themselves(workdir, monkeypatch):
    seen = []

    class Wanderer(rltrain.Callback):
        def on_start(self, run):
            seen.append(Path.cwd())
            os.chdir(run.folder)

    with sigterm_at(32):
        rltrain.train(words(TINY, "hydra.run.dir=run"), Counter, [Wanderer])
    monkeypatch.chdir(workdir.parent)
    rltrain.resume(workdir / "run", callbacks=[Wanderer])
    assert (seen, Path.cwd()) == ([workdir] * 2, workdir.parent)


def test_ever_new_names_stop_at_the_limit(capsys):
    class Chatty(rltrain.Callback):
        def on_epoch(self, run, metrics):
            for number in range(300):
                run.log(f"own/{run.env_steps}/{number}", 1)

    rows = rows_of(rltrain.train(words(TINY), Counter, [Chatty]))
    assert [sum(name.startswith("own/") for name in row) for row in rows] == [300, 200]
    assert "more than 500 names" in capsys.readouterr().out
