"""MLflow on a local store, and W&B offline. Most tests run the sender here, to spare its start-up.

To test against an MLflow server of your own, give its address in RLTRAIN_TEST_MLFLOW.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from unittest.mock import Mock, patch

import pytest
from filelock import FileLock

import rltrain
from rltrain.runs.folder import RunFolder
from rltrain.runs.observers import tracker
from rltrain.runs.trackers.sender import Sender
from rltrain.runs.trackers.services import MLflow, WandB
from tests.support import TINY, after_step, rows_of, sigterm_at, summary_of, train, words
from tests.toys import Counter


class Chatty(Counter):
    def info(self):
        return {"cost (€)/../x": self.total}


@pytest.fixture(autouse=True)
def offline(workdir, monkeypatch):
    settings = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true", "WANDB_MODE": "offline"}
    settings |= {"WANDB_ERROR_REPORTING": "false", "MLFLOW_ALLOW_FILE_STORE": "true"}
    settings |= {f"WANDB_{name}_DIR": str(workdir / "home") for name in ("CONFIG", "CACHE", "DATA")}
    for name, value in (settings | {"PYTHONPATH": str(Path(rltrain.__file__).parents[1])}).items():
        monkeypatch.setenv(name, value)
    with patch.dict(os.environ):  # the sender sets some
        yield


@pytest.fixture(scope="module")
def uri(tmp_path_factory):
    files = (
        tmp_path_factory.mktemp("store") / "runs"
    ).as_uri()  # making an SQL store would take five seconds
    return os.environ.get("RLTRAIN_TEST_MLFLOW", files)


@pytest.fixture
def client(uri):
    return pytest.importorskip("mlflow").MlflowClient(uri)


@pytest.fixture
def no_sender():
    with patch.object(tracker.Tracker, "_launch"):
        yield


def send(run):
    ended = threading.Event()
    ended.set()
    Sender(RunFolder(run)).follow(ended)
    return receipt_of(run)


def receipt_of(run):
    return json.loads((run / "tracker.json").read_text())


def history(client, run, name):
    return sorted((each.step, each.value) for each in client.get_metric_history(receipt_of(run)["id"], name))


def test_mlflow_gets_the_config_metrics_and_summary_and_a_resume_continues(client, uri):
    with patch.object(tracker, "PATIENCE", 600):
        run = train(f"tracker=mlflow tracker.uri={uri} eval.test_episodes=1", env=Chatty)
    first = receipt_of(run)
    assert first["complete"], (run / "tracker.log").read_text()
    tracked = client.get_run(first["id"])
    assert (tracked.info.status, tracked.info.run_name) == ("FINISHED", run.name)
    assert (tracked.data.params["agent.hidden"], tracked.data.metrics["test_return"]) == ("[8]", 10)
    assert [value for name, value in tracked.data.metrics.items() if name.startswith("info/cost")] == [72.5]

    with patch.object(tracker.Tracker, "_launch"):
        rltrain.resume(run, ["train.epochs=3"], Chatty)
    assert [(each["id"], each["complete"]) for each in (send(run), send(run))] == [(first["id"], True)] * 2
    assert history(client, run, "loss/critic") == [
        (row["env_steps"], row["loss/critic"]) for row in rows_of(run)
    ]
    assert client.get_run(first["id"]).data.tags["resumed.train.epochs"] == "3"


def test_an_outage_loses_no_row_and_a_sweep_is_one_group(client, uri, no_sender):
    Path("sweep").mkdir()
    Path("sweep/sweep.json").write_text("{}")
    run = train(f"tracker=mlflow tracker.uri={uri} tracker.project=swept hydra.run.dir=sweep/a", env=Counter)
    other, log = shutil.copytree(run, run.with_name("b")), MLflow.log

    def failing(service, row):
        assert row["env_steps"] < 96, "gone"
        log(service, row)

    with patch.object(MLflow, "log", failing):
        receipt = send(run)
    assert (receipt["env_steps"], receipt["complete"], "gone" in receipt["error"]) == (48, False, True)
    parents = {client.get_run(send(each)["id"]).data.tags["mlflow.parentRunId"] for each in (run, other)}
    assert [client.get_run(parent).info.run_name for parent in parents] == ["sweep"]
    assert history(client, run, "eval/return") == [(48, 10), (96, 10)]


def test_a_tracker_that_never_answers_holds_nothing_up(client, uri, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "600")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with socket.create_server(("127.0.0.1", 0)) as silent, patch.object(tracker, "PATIENCE", 0):
        run = train(f"tracker=mlflow tracker.uri=http://127.0.0.1:{silent.getsockname()[1]}", env=Counter)
        assert summary_of(run)["status"] == "finished"
        assert "sends the rest" in (run / "train.log").read_text()
        silent.settimeout(600)
        silent.accept()[0].close()  # only now does its first request end
        with FileLock(run / ".tracker.lock"):
            assert "127.0.0.1" in receipt_of(run)["error"]
    with patch.object(tracker.Tracker, "_launch") as launch:
        rltrain.resume(run, [f"tracker.uri={uri}"])
    assert launch.called and send(run)["complete"]
    assert history(client, run, "eval/return") == [(48, 10), (96, 10)]


def assert_same_curves(client, run):
    rows = rows_of(run)
    for name in ("loss/critic", "eval/return", "epoch", "updates"):
        assert history(client, run, name) == [(row["env_steps"], row[name]) for row in rows]


class Killed(rltrain.Callback):
    """Ends the run without a save, as kill -9 does."""

    def on_epoch(self, run, metrics):
        if metrics["epoch"] == 3:
            raise KeyboardInterrupt


@pytest.mark.parametrize(("change", "continues"), [([], True), (["agent.critic_lr=0.1"], False)])
def test_rows_that_a_resume_computes_otherwise_go_to_a_new_run(change, continues, client, uri, no_sender):
    with pytest.raises(KeyboardInterrupt):
        rltrain.train(
            words(TINY, f"tracker=mlflow tracker.uri={uri} train.epochs=3 hydra.run.dir=run"),
            Counter,
            [Killed],
        )
    run = Path("run").absolute()
    first, live = send(run), Sender(RunFolder(run))
    ends = Mock(**{"is_set.side_effect": [False, True], "wait.side_effect": lambda _: rltrain.resume(run)})
    with sigterm_at(64):
        rltrain.resume(run, ["callbacks=[]", *change])
    live.follow(ends)  # it looks once while the run has fewer rows than it sent, and once at the end
    assert (receipt_of(run)["id"] == first["id"]) == continues
    assert_same_curves(client, run)
    assert client.get_run(first["id"]).data.tags["status"] == ("finished" if continues else "replaced")


def test_a_copy_gets_a_run_of_its_own_and_a_moved_folder_keeps_its(client, uri, no_sender):
    run = train(f"tracker=mlflow tracker.uri={uri} train.target_return=99", env=Counter)
    first, near, far = send(run), shutil.copytree(run, Path("near").absolute()), Path("far").absolute()
    shutil.copytree(run, far)
    assert send(rltrain.resume(near, ["train.epochs=3", "agent.critic_lr=0.1"]))["id"] != first["id"]
    moved = run.rename(Path("moved").absolute())
    assert send(rltrain.resume(moved, ["train.epochs=3"]))["id"] == first["id"]
    assert send(rltrain.resume(far, ["train.epochs=4", "agent.critic_lr=0.2"]))["id"] != first["id"]
    for each in (near, moved, far):
        assert_same_curves(client, each)


def test_a_deleted_run_is_sent_anew_and_a_deleted_experiment_is_named(client, uri, no_sender):
    project = f"doomed-{uuid.uuid4()}"
    run = train(f"tracker=mlflow tracker.uri={uri} tracker.project={project}", env=Counter)
    client.delete_run(send(run)["id"])
    with after_step(112, lambda: send(run)):
        rltrain.resume(run, ["train.epochs=3"])
    assert "new run, since the earlier one was deleted" in (run / "train.log").read_text()
    assert send(run)["complete"]
    assert_same_curves(client, run)
    client.delete_experiment(client.get_experiment_by_name(project).experiment_id)
    assert f"the experiment {project} was deleted" in send(run)["error"]


def test_names_that_mlflow_forbids_stay_apart(client, uri, no_sender):
    class Costs(Counter):
        def info(self):
            names = ["cost €", "cost $", "cost _", "a/../b", "a/./b", "x" * 300 + "1", "x" * 300 + "2"]
            return {name: float(value) for value, name in enumerate(names)}

    run = train(f"tracker=mlflow tracker.uri={uri}", env=Costs)
    metrics = client.get_run(send(run)["id"]).data.metrics
    assert sorted(value for name, value in metrics.items() if name.startswith("info/final/")) == list(
        range(7)
    )
    assert metrics["info/cost _"] == 2 and receipt_of(run)["notes"] == []


def test_the_default_store_ignores_an_old_mlruns_and_telemetry_is_off_unless_set(no_sender, monkeypatch):
    mlflow, seen = pytest.importorskip("mlflow"), []
    Path("mlruns/0").mkdir(parents=True)
    Path("mlruns/0/meta.yaml").write_text("name: Default\n")
    monkeypatch.delenv("MLFLOW_DISABLE_TELEMETRY")  # DO_NOT_TRACK still keeps the library quiet
    monkeypatch.delenv("WANDB_ERROR_REPORTING")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "7")
    names = ("MLFLOW_DISABLE_TELEMETRY", "WANDB_ERROR_REPORTING", "MLFLOW_HTTP_REQUEST_TIMEOUT")

    def opening(uri):
        seen.extend([uri or mlflow.get_tracking_uri(), *map(os.environ.get, names)])
        raise OSError("making an SQL store would take five seconds")

    with patch.object(mlflow, "MlflowClient", opening):
        send(train("tracker=mlflow", env=Counter))
    assert seen == ["sqlite:///mlflow.db", "true", "false", "7"]


class Picky(BaseHTTPRequestHandler):
    """An MLflow server that is busy once, and takes no parameter of over 100 characters."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        info = {"run_id": "1", "lifecycle_stage": "active"}
        status, reply = 200, {"experiment": {"experiment_id": "1"}, "run": {"info": info}}
        if "metrics" in body and self.server.is_busy:
            status, reply, self.server.is_busy = 429, {}, False
        elif any(len(each["value"]) > 100 for each in body.get("params", ())):
            status, reply = 400, {"error_code": "INVALID_PARAMETER_VALUE"}
        else:
            self.server.taken.append(body)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    do_GET = do_POST


def test_a_busy_server_is_asked_again_and_a_refused_parameter_holds_nothing_up(no_sender):
    pytest.importorskip("mlflow")
    with HTTPServer(("127.0.0.1", 0), Picky) as server:
        server.is_busy, server.taken = True, []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        settings = f"tracker=mlflow tracker.uri=http://127.0.0.1:{server.server_port}"
        receipt = send(train(settings, f"env.kwargs.note={'long' * 30}", env=lambda note: Counter()))
        server.shutdown()
    assert receipt["complete"] and "env.kwargs.note" in receipt["notes"][0] and not server.is_busy
    metrics, params = (
        [each for body in server.taken for each in body.get(kind, ())] for kind in ("metrics", "params")
    )
    assert [int(each["step"]) for each in metrics if each["key"] == "eval/return"] == [48, 96]
    assert {"agent.hidden", "env.id", "seed"} <= {each["key"] for each in params}


def test_the_senders_thread_does_not_wait_on_standard_input():
    """On Windows that would hang the import of any library in C."""
    script = (
        "import os, runpy, sys, types; sys.argv.append('.'); "
        "is_free = lambda: os.path.samestat(os.fstat(0), os.stat(os.devnull)); "
        "follow = lambda self, ended: print(is_free(), ended.wait(600)); "
        "sender = type('Sender', (), {'__init__': lambda *_: None, 'follow': follow}); "
        "sys.modules['rltrain.runs.trackers.sender'] = types.SimpleNamespace(Sender=sender); "
        "runpy.run_module('rltrain.runs.trackers')"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], input="\n", capture_output=True, text=True, check=True
    )
    assert done.stdout.split() == ["True", "True"]


@pytest.fixture
def finished():
    """W&B's runs, as they are when they finish."""
    wandb, seen = pytest.importorskip("wandb"), []
    finish = wandb.Run.finish

    def finishing(run, **options):
        facts = {"epochs": run.config["train.epochs"], "status": run.summary["status"]}
        facts |= {"return": run.summary["eval/return"], "raises": run.settings.finish_timeout_raises}
        seen.append(facts | {name: getattr(run, name) for name in ("id", "project", "group", "step")})
        finish(run, **options)

    with patch.object(wandb.Run, "finish", finishing):
        yield seen
    wandb.teardown()


def test_wandb_offline(no_sender, finished, monkeypatch):
    Path("sweep").mkdir()
    Path("sweep/sweep.json").write_text("{}")
    monkeypatch.setenv("WANDB_PROJECT", "private")
    monkeypatch.setenv("WANDB_RUN_ID", "fromshell")
    run, other = (train(f"tracker=wandb hydra.run.dir=sweep/{name}", env=Counter) for name in "ab")
    first, second = send(run), send(other)
    assert len({first["id"], second["id"], "fromshell"}) == 3
    monkeypatch.delenv("WANDB_PROJECT")
    assert send(rltrain.resume(run, ["train.epochs=3"]))["complete"]
    same = {"id": first["id"], "project": "private", "group": "sweep", "return": 10, "status": "finished"}
    assert finished[::2] == [same | {"epochs": n, "step": 48 * n + 1, "raises": True} for n in (2, 3)]
    assert list(run.glob(f"wandb/offline-run-*/run-{first['id']}.wandb"))

    finish = WandB.finish

    def timing_out(service, summary):
        finish(service, summary)
        raise TimeoutError

    with patch.object(WandB, "finish", timing_out):
        receipt = send(rltrain.resume(other, ["train.epochs=3"]))
    assert (receipt["complete"], receipt["env_steps"]) == (False, 96)
    assert send(other)["complete"] and finished[-1]["step"] == 48 * 3 + 1


def test_a_project_that_wandb_would_refuse_is_refused_at_once():
    pytest.importorskip("wandb")
    with pytest.raises(rltrain.ConfigError, match="WANDB_ENTITY"):
        train("tracker=wandb tracker.project=team/x", env=Counter)


def test_without_its_extra_a_tracker_is_refused():
    with (
        patch("rltrain.runs.trackers.sender.find_spec", lambda name: None),
        pytest.raises(rltrain.ConfigError, match=r"\.\[wandb\]"),
    ):
        train("tracker=wandb", env=Counter)
    assert not Path("runs").exists()
