"""Marked secrets are planted in every way that a config can hold one, and searched for in every byte."""

import json
import os
import socket
import stat
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from unittest.mock import patch

import pytest

import rltrain
from rltrain.base import archive, records, secrets
from rltrain.base.redaction import redacted
from rltrain.runs.observers.tracker import Tracker
from tests.runs.test_trackers import offline, send  # noqa: F401 (a fixture)
from tests.support import TINY, config_of, summary_of, train, words

MARK = "HUSH"
SIM = """
import os, gymnasium as gym, rltrain, torch
from rltrain.agents import DQN

def expect(*given):
    if not all("HUSH" in str(value) and "${" not in str(value) for value in given):
        raise SystemError("a reference was not resolved")

def make(api_key, account, copied, login, dsn, pin_secret, backup, max_tokens, sort_key, keys, fail=False):
    expect(api_key, account, copied, login, dsn, backup)
    assert (pin_secret, max_tokens, sort_key, keys) == (73196428, 5, "time", ["a", "b"])
    assert account == os.environ["SIM_ACCOUNT"] and copied == f"for-{account}"
    if fail:
        raise PermissionError(f"{api_key} {account} {login} {dsn} {pin_secret} {backup} were refused")
    return gym.make("CartPole-v1")

class Feed(gym.Wrapper):
    def __init__(self, env, token):
        super().__init__(env)
        expect(token)

class Post(rltrain.Callback):
    def __init__(self, headers):
        expect(headers["Authorization"])

class Net(torch.nn.Linear):
    def __init__(self, spec, action_size, outputs, hubToken):
        super().__init__(spec.obs_size, outputs)
        expect(hubToken)

class Mine(DQN):
    def __init__(self, spec, config, rng):
        super().__init__(spec, config, rng)
        expect(config.license_key, config.server)
"""
ENV_FILE = """
defaults: [base, _self_]
id: ./sim.py:make
kwargs:
  account: ${oc.env:SIM_ACCOUNT}
  copied: for-${env.kwargs.account}
  login: {user: me, password: "HUSH in 'a' file"}
  dsn: postgresql://me:HUSH@uri@db/plant?sslmode=on&access_token=HUSH-query
  pin_secret: 73196428
  backup: ${oc.env:UNSET_TOKEN,HUSH-default}
"""
PLANTED = words(
    "--config-dir conf agent=dqn env=sim env.kwargs.api_key=HUSH-typed",
    "env.kwargs.max_tokens=5 env.kwargs.sort_key=time env.kwargs.keys=[a,b]",
    "env.wrappers=[{_target_:./sim.py:Feed,token:HUSH-wrapper}] eval.env.kwargs.api_key=HUSH-eval",
    "callbacks=[{_target_:./sim.py:Post,headers:{Authorization:HUSH-header}}]",
    "agent.network={_target_:./sim.py:Net,hubToken:HUSH-network}",
    "agent._target_=./sim.py:Mine +agent.license_key=HUSH-agent +agent.server=${oc.env:SIM_ACCOUNT}",
    "+hydra.job.env_set.SERVICE_TOKEN=HUSH-variable",
)


@pytest.fixture
def project(workdir, monkeypatch):
    Path("sim.py").write_text(SIM)
    Path("conf/env").mkdir(parents=True)
    Path("conf/env/sim.yaml").write_text(ENV_FILE)
    monkeypatch.setenv("SIM_ACCOUNT", "HUSH-environment")
    with patch.object(Tracker, "_launch"):
        yield


@pytest.fixture
def cleanly(command):
    """Runs a command, which must end with this code and print no secret."""

    def run(*arguments, code=0):
        found, out, err = command(*arguments)
        assert found == code, err
        assert not has_secret((out + err).encode()), out + err
        return out + err

    return run


def has_secret(content):
    return MARK.encode() in content or b"73196428" in content


def leaks(folder):
    """The files with a secret in their name or their bytes, inside archives too."""
    found = []
    for file in Path(folder).rglob("*"):
        contents = [str(file).encode()]
        if file.is_file():
            contents.append(file.read_bytes())
        if file.suffix == ".pt":
            with zipfile.ZipFile(file) as packed:
                contents += map(packed.read, packed.namelist())
            contents.append(repr(archive.read(file).get("config")).encode())
        if any(map(has_secret, contents)):
            found.append(file)
    return found


def test_a_run_leaks_nothing(project, cleanly, monkeypatch):
    store = Path("out/store").absolute().as_uri().replace("file://", "file://me:HUSH-tracker@localhost")
    for flags in ("--cfg job", "--cfg all --resolve"):
        cleanly(*PLANTED, *flags.split())
    cleanly(*words(TINY), *PLANTED, "tracker=mlflow", f"tracker.uri={store}", "hydra.run.dir=out/run")
    config = Path("out/run/config.yaml").read_text()
    for kept in (
        "account: ${oc.env:SIM_ACCOUNT}",
        "for-${oc.env:SIM_ACCOUNT}",
        "sort_key: time",
        "tokens: 5",
    ):
        assert kept in config

    monkeypatch.setenv("SIM_ACCOUNT", "HUSH-rotated")
    cleanly("resume", "out/run", "train.epochs=3", "env.kwargs.api_key=HUSH-new")
    assert summary_of(Path("out/run"))["epoch"] == 3
    given = []
    with patch.dict(
        "rltrain.runs.trackers.sender.SERVICES", mlflow=lambda *all: given.append(all[0].uri) or 1 / 0
    ):
        send(Path("out/run"))
    assert given == [store]
    plain = Path("out/store").absolute().as_uri()
    cleanly("resume", "out/run", "train.epochs=4", f"tracker.uri={plain}")
    assert send(Path("out/run"))["complete"] and list(Path("out/store").rglob("env.kwargs.api_key"))

    assert "env_kwargs" in cleanly("eval", "out/run", "--episodes", 1, "--json", "--dataset", "out/set")
    assert "were refused" in cleanly("eval", "out/run", "env.kwargs.fail=true", code=1)
    cleanly("export", "out/run", "--output", "out/policy.c")
    exported = Path("out/policy.c").read_text()
    assert "wrappers: ['Feed']" in exported and "sim.py" not in exported and "token" not in exported
    cleanly(*words(TINY), *PLANTED, "env.kwargs.api_key=HUSH-other", "hydra.run.dir=out/other")
    cleanly("report", "out", "--json", "--output", "out/report")
    cleanly("--config-path", "out/run", "tracker.name=none", "train.epochs=1", "hydra.run.dir=out/again")
    cleanly("check", *PLANTED, "env.kwargs.fail=true", "--json", code=1)
    assert leaks("out") == []

    monkeypatch.delenv("SIM_ACCOUNT")
    assert "${oc.env:SIM_ACCOUNT}. Set that variable" in cleanly("resume", "out/run", code=2)


def test_mlflow_quotes_no_password_when_it_cannot_connect(project, cleanly, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        uri = f"http://me:HUSH%2Fword@127.0.0.1:{closed.getsockname()[1]}"
        cleanly(*words(TINY, f"agent=random env=cartpole tracker=mlflow tracker.uri={uri} hydra.run.dir=out"))
        assert "http://me:***@127.0.0.1" in send(Path("out"))["error"] and leaks("out") == []


@pytest.mark.filterwarnings("ignore:Query string argument")
def test_a_search_leaks_nothing(project, cleanly):
    search = words(
        "-m hydra/sweeper=optuna hydra.sweeper.n_trials=1 hydra.sweep.dir=out/search",
        "env.kwargs.api_key=HUSH-one,HUSH-two hydra.sweeper.storage=sqlite:///out/study.db?token=HUSH-storage",
    )
    Path("out").mkdir()
    cleanly(*words(TINY, "train.epochs=1"), *PLANTED, *search)
    assert "2 of 2 finished" in cleanly("resume", "out/search", "hydra.sweeper.n_trials=2")
    assert Path("out/study.db").exists() and leaks("out") == []


def test_a_folder_that_is_named_after_the_command_holds_no_secret(workdir, monkeypatch, cleanly):
    Path("own.py").write_text("import gymnasium as gym\ndef make(**_): return gym.make('CartPole-v1')")
    monkeypatch.setenv("SITE", "HUSH-north")
    monkeypatch.setenv("OUT", "out-2024")
    given = words(TINY, "agent=random env=./own.py:make train.epochs=1 env.kwargs.site=${oc.env:SITE}")
    name = "${oc.env:OUT}/${env.kwargs.site}-${env.kwargs.token}-${seed}"
    for token in ("HUSH-1", "HUSH-2"):
        cleanly(*given, f"env.kwargs.token={token}", f"hydra.run.dir={name}")
    names = [f"hydra.sweep.dir={name}", "hydra.sweep.subdir=${env.kwargs.token}"]
    with patch("rltrain.cli.sweep.run", return_value=0):
        cleanly(*given, "-m", "env.kwargs.token=HUSH-3,HUSH-4", *names)
    assert len(list(Path("out-2024").glob("*-0"))) == 3 and leaks("out-2024") == []


def test_a_sweep_that_fails_leaks_nothing(project, cleanly):
    sweep = "-m env.kwargs.api_key=HUSH-one,HUSH-two env.kwargs.fail=true hydra.sweep.dir=out"
    assert "were refused" in cleanly(*words(TINY), *PLANTED, *words(sweep), code=1)
    assert len(list(Path("out").glob("env.kwargs.api_key=s*/output.log"))) == 2 and leaks("out") == []


@pytest.mark.parametrize(
    "mistake",
    [
        ["env.kwargs.token=HUSH-1,HUSH-2"],
        ["env.wrappers=[{_target_:a.B,token:HUSH-3"],
        ["env.wrappers=[{_target_:a.B,", "token:HUSH-4}]"],
        ["env.wrappers=[{token:HUSH-5}]"],
        ["env.api_key=HUSH-6"],
        ["--api-key=HUSH-7"],
        ["env.kwargs.token=HUSH-8"],
    ],
)
def test_a_mistake_quotes_no_secret(mistake, cleanly):
    cleanly(*words(TINY), "agent=dqn", "env=cartpole", *mistake, code=2)


def test_a_run_that_holds_a_secret_opens_and_writes_no_more_of_it(project, cleanly):
    """As earlier releases stored it."""
    Path("old.py").write_text("import gymnasium as gym\ndef make(token): return gym.make('CartPole-v1')")
    with patch.object(secrets, "hidden", lambda value, is_secret=False: value.copy()):
        run = train("agent=dqn env=./old.py:make env.kwargs.token=HUSH-old")
    assert run / "config.yaml" in leaks(run)
    train("agent=dqn env=./old.py:make env.kwargs.token=HUSH-new")
    cleanly("report", "runs", "--json", "--output", "out")
    cleanly("eval", run, "--trust", "--episodes", 1, "--json")
    cleanly("resume", run, "train.epochs=3", "env.kwargs.token=HUSH-rotated")
    assert leaks("out") == [] and not {run / "config.yaml", run / "checkpoints/last.pt"} & set(leaks(run))


def test_a_typed_secret_is_kept_for_its_owner_alone(workdir, monkeypatch):
    monkeypatch.setenv("RLTRAIN_HOME", str(workdir / "home"))
    kwargs = config_of("env.kwargs.password=HUSH-mine").env.kwargs
    [file] = records.folder("secrets").iterdir()
    assert json.loads(file.read_text()) == "HUSH-mine" and stat.S_IMODE(file.stat().st_mode) == 0o600
    file.unlink()
    with pytest.raises(rltrain.ConfigError, match=r"env\.kwargs\.password needs a secret that is missing"):
        secrets.resolved(kwargs, "env.kwargs")


def test_a_home_that_cannot_be_written_costs_nothing(workdir, monkeypatch, cleanly):
    Path("file").touch()
    Path("own.py").write_text("import gymnasium as gym\ndef make(token): return gym.make(token[5:])")
    monkeypatch.setenv("RLTRAIN_HOME", str(workdir / "file/home"))
    monkeypatch.setattr(tempfile, "tempdir", str(workdir))
    run = train("agent=dqn env=./own.py:make env.kwargs.token=HUSH-CartPole-v1")
    assert leaks(rltrain.resume(run, ["train.epochs=3"])) == []
    records.add_output(b"ours")
    Path("file").write_bytes(b"ours")
    script = "from rltrain.base import records; records.check_replaceable(records.Path('file'))"
    paths = {"TMPDIR": str(workdir), "PYTHONPATH": str(Path(rltrain.__file__).parents[1])}
    subprocess.run([sys.executable, "-c", script], env=os.environ | paths, check=True)

    monkeypatch.setattr(Path, "lstat", lambda path: os.stat_result([0, 0, 0, 0, os.getuid() + 1, *[0] * 5]))
    assert not records.has("outputs", b"ours")  # the spare folder is someone else's
    with pytest.raises(rltrain.RunError, match="Set RLTRAIN_HOME"):
        records.add_output(b"more")


def test_a_report_tells_runs_apart_by_a_variable_but_not_by_a_rotated_key(workdir, monkeypatch, cleanly):
    Path("own.py").write_text("import gymnasium as gym\ndef make(**_): return gym.make('CartPole-v1')")
    given = "env.kwargs.site=${oc.env:SITE} env.kwargs.api_key=${oc.env:PLANT}"
    for seed, site in enumerate(["HUSH-north", "HUSH-north", "HUSH-south"]):
        monkeypatch.setenv("SITE", site)
        monkeypatch.setenv("PLANT", f"HUSH-{seed}")
        train("agent=random env=./own.py:make train.epochs=1", given, f"seed={seed}")
    groups = json.loads(cleanly("report", "runs", "--json"))["groups"]
    assert sorted(group["seeds"] for group in groups) == [1, 2] and leaks("runs") == []


@pytest.mark.parametrize(
    "kwargs",
    [
        {"cache_password": "HUSH-1", "state_secret": "HUSH-2", "openaikey": "HUSH-3"},
        {"headers": ["Authorization: Bearer HUSH-4", "X-Api-Key: HUSH-5"]},
        {"options": '{"user": "me", "password": "HUSH-6"}'},
        {"arguments": ["--fast", "--token", "HUSH-7"], "command": "sim --fast --api-key HUSH-8"},
        {"source": "https://HUSH-0123456789abcdef@localhost/sim.git"},
    ],
)
def test_other_ways_to_type_a_secret(kwargs):
    assert MARK not in str(secrets.hidden(kwargs)) and secrets.resolved(secrets.hidden(kwargs)) == kwargs


def test_the_runs_own_settings_are_stored_as_values(monkeypatch):
    monkeypatch.setenv("TASK", "7")
    config = config_of("seed=${oc.env:TASK} env.kwargs.level=${oc.decode:${oc.env:TASK}}")
    assert (config.seed, config.env.kwargs) == (7, {"level": "${oc.decode:${oc.env:TASK}}"})
    assert secrets.resolved(config.env.kwargs) == {"level": 7}


def test_ordinary_values_stay_as_they_are():
    kwargs = {"max_tokens": 4096, "keys": ["a"], "sort_key": "time", "obs_key": "pixels", "eos_token": 50256}
    kwargs |= {"keyboard": "us", "has_key": True, "token_file": "a.txt", "tokenizer": "gpt2", "secret": 3}
    kwargs |= {"url": "http://host:8080/a@b?page=2", "monkey": "yes", "run": "runs/env.kwargs.key=C"}
    kwargs |= {
        "stats_key": "episode",
        "key_color": "yellow",
        "git": "ssh://git@host",
        "make": "token_env:Make",
    }
    assert secrets.hidden(kwargs) == kwargs and redacted(str(kwargs)) == str(kwargs)
