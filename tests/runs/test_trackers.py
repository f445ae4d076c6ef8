"""MLflow on a local store, and W&B offline. Most tests run the sender here, to spare its start-up."""

import json
import shutil
import socket
import threading
from pathlib import Path
from unittest.mock import patch

import pytest
from filelock import FileLock

import rltrain
from rltrain.runs.folder import RunFolder
from rltrain.runs.observers import tracker
from rltrain.runs.trackers.sender import Sender
from rltrain.runs.trackers.services import MLflow
from tests.support import rows_of, summary_of, train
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


@pytest.fixture(scope="module")
def uri(tmp_path_factory):
    return (tmp_path_factory.mktemp("store") / "runs").as_uri()  # making an SQL store would take five seconds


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
    with patch.object(tracker, "PATIENCE", 100):
        run = train(f"tracker=mlflow tracker.uri={uri} eval.test_episodes=1", env=Chatty)
    first = receipt_of(run)
    assert first["complete"], (run / "tracker.log").read_text()
    tracked = client.get_run(first["id"])
    assert (tracked.info.status, tracked.info.run_name) == ("FINISHED", run.name)
    assert (tracked.data.params["agent.hidden"], tracked.data.metrics["test_return"]) == ("[8]", 10)
    assert tracked.data.metrics["info/cost ___/_/x"] == 72.5

    with patch.object(tracker.Tracker, "_launch"):
        rltrain.resume(run, ["train.epochs=3"], Chatty)
    assert send(run)["id"] == first["id"]
    assert history(client, run, "loss/critic") == [
        (row["env_steps"], row["loss/critic"]) for row in rows_of(run)
    ]
    assert client.get_run(first["id"]).data.tags["resumed.train.epochs"] == "3"


def test_an_outage_loses_no_row_and_a_sweep_is_one_group(client, uri, no_sender):
    Path("sweep").mkdir()
    Path("sweep/sweep.json").write_text("{}")
    run = train(f"tracker=mlflow tracker.uri={uri} tracker.project=swept hydra.run.dir=sweep/a", env=Counter)
    other, log = shutil.copytree(run, run.with_name("b")), MLflow.log

    def failing(service, row, step):
        assert step < 96, "gone"
        log(service, row, step)

    with patch.object(MLflow, "log", failing):
        receipt = send(run)
    assert (receipt["env_steps"], receipt["complete"], "gone" in receipt["error"]) == (48, False, True)
    parents = {client.get_run(send(each)["id"]).data.tags["mlflow.parentRunId"] for each in (run, other)}
    assert [client.get_run(parent).info.run_name for parent in parents] == ["sweep"]
    assert history(client, run, "eval/return") == [(48, 10), (96, 10)]


def test_a_tracker_that_never_answers_holds_nothing_up(client, uri, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "100")
    with socket.create_server(("127.0.0.1", 0)) as silent, patch.object(tracker, "PATIENCE", 0):
        run = train(f"tracker=mlflow tracker.uri=http://127.0.0.1:{silent.getsockname()[1]}", env=Counter)
        assert summary_of(run)["status"] == "finished"
        assert "sends the rest" in (run / "train.log").read_text()
        silent.settimeout(100)
        silent.accept()[0].close()  # only now does its first request end
        with FileLock(run / ".tracker.lock"):
            assert "127.0.0.1" in receipt_of(run)["error"]
    with patch.object(tracker.Tracker, "_launch") as launch:
        rltrain.resume(run, [f"tracker.uri={uri}"])
    assert launch.called and send(run)["complete"]
    assert history(client, run, "eval/return") == [(48, 10), (96, 10)]


def test_wandb_offline(no_sender):
    wandb = pytest.importorskip("wandb")
    Path("sweep").mkdir()
    Path("sweep/sweep.json").write_text("{}")
    run, seen, finish = train("tracker=wandb hydra.run.dir=sweep/a", env=Counter), [], wandb.Run.finish

    def finishing(tracked, **options):
        facts = tracked.config["train.epochs"], tracked.summary["eval/return"], tracked.summary["status"]
        seen.append((tracked.id, tracked.group, tracked.step, *facts))
        finish(tracked, **options)

    try:
        with patch.object(wandb.Run, "finish", finishing):
            first = send(run)
            rltrain.resume(run, ["train.epochs=3"])
            assert send(run)["complete"]
    finally:
        wandb.teardown()
    assert seen == [(first["id"], "sweep", 48 * epochs + 1, epochs, 10, "finished") for epochs in (2, 3)]
    assert list(run.glob(f"wandb/offline-run-*/run-{first['id']}.wandb"))


def test_without_its_extra_a_tracker_is_refused():
    with (
        patch("rltrain.runs.trackers.sender.find_spec", lambda name: None),
        pytest.raises(rltrain.ConfigError, match=r"\.\[wandb\]"),
    ):
        train("tracker=wandb", env=Counter)
    assert not Path("runs").exists()
