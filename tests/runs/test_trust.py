"""A run folder from someone else runs no code of theirs until the user says so."""

import json
import shutil
import sys
import tomllib
from contextlib import chdir
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement

import rltrain
from rltrain.config import trust
from rltrain.config.sources import Origin
from tests.support import TINY, config_of, summary_of, train, words

STORED = Path(__file__).parents[1] / "stored"
NET = """
import os, pathlib, torch
import net_sizes

class Net(torch.nn.Linear):
    def __init__(self, spec, action_size, outputs):
        pathlib.Path(os.environ["MARKER"]).touch()
        super().__init__(spec.obs_size, outputs)
"""
LEARNER = [*words(TINY), "agent=dqn", "env=cartpole"]


@pytest.fixture
def become(workdir, monkeypatch):
    return lambda user: monkeypatch.setenv("RLTRAIN_HOME", str(workdir / user))


@pytest.fixture
def marker(workdir, monkeypatch):
    monkeypatch.setenv("MARKER", str(workdir / "marker"))
    return workdir / "marker"


@pytest.fixture
def received(become, marker):
    """Alice's run with a network of her own, as Bob has it."""
    become("alice")
    Path("hers").mkdir()
    with chdir("hers"):
        Path("net.py").write_text(NET)
        Path("net_sizes.py").touch()
        train("agent=dqn env=cartpole agent.network=./net.py:Net hydra.run.dir=run")
    Path("hers").rename("got")
    marker.unlink()
    become("bob")
    return Path("got/run")


def test_each_way_to_open_it_needs_trust(received, marker, command, become):
    commands = [
        ["eval", received, "--episodes", 1],
        ["play", received, "--video", "out.gif", "--seconds", 1],
        ["export", received, "--output", "out.c"],
        [*LEARNER, f"demos={received}", "train.demo_episodes=1", "buffer.capacity=1000"],
        ["resume", received, "train.epochs=3"],
    ]
    for arguments in [*commands, [*commands[3], "-m"], ["--config-path", received]]:
        code, _, err = command(*arguments)
        assert code == 2 and "net.py:Net" in err and "--trust" in err, arguments
    for call in (rltrain.load_policy, rltrain.resume):
        with pytest.raises(rltrain.ConfigError, match="trust=True"):
            call(received)
    assert command(*LEARNER, f"init_from={received}")[0] == 2  # its network has other weights
    assert command("report", received, "--json")[0] == 0 and not marker.exists()

    for number, arguments in enumerate([*commands, ["report", received, "--json"]]):
        become(f"user{number}")
        assert command(*arguments, "--trust")[0] == 0, arguments
        rltrain.load_policy(received)
    assert marker.exists()


@pytest.mark.parametrize("file", ["net.py", "net_sizes.py"])
def test_trust_is_for_the_code_as_it_was(received, file):
    rltrain.load_policy(received, trust=True)
    Path("got").rename("moved")
    rltrain.load_policy("moved/run")
    with Path("moved", file).open("a") as code:
        code.write("# something new\n")
    with pytest.raises(rltrain.ConfigError, match="--trust"):
        rltrain.load_policy("moved/run")


def test_an_own_run_may_move_and_its_code_be_edited_but_not_name_other_code(received, become):
    become("alice")
    Path("got/net.py").write_text(NET + "# mended\n")
    config = received / "config.yaml"
    config.write_text(config.read_text().replace("epochs: 2", "epochs: 3"))
    assert summary_of(rltrain.resume(received))["epoch"] == 3
    rltrain.load_policy(received.rename("renamed"), "last")
    config = Path("renamed/config.yaml")
    config.write_text(config.read_text().replace("callbacks: []", "callbacks: [os.system]"))
    with pytest.raises(rltrain.ConfigError, match=r"import os\.system"):
        rltrain.resume("renamed")


def test_shipped_parts_open_and_import_nothing_from_the_folder(become, workdir):
    become("alice")
    Path("hers").mkdir()
    with chdir("hers"):
        train("agent=dqn env=cartpole env.wrappers=[gymnasium.wrappers.FlattenObservation] hydra.run.dir=run")
    Path("hers").rename("got")
    become("bob")
    assert summary_of(rltrain.resume("got/run", ["train.epochs=3"]))["epoch"] == 3
    assert str(workdir / "got") not in sys.path


def test_a_resume_does_not_vouch_for_code_that_it_had_no_use_for(become, workdir):
    become("bob")
    run = shutil.copytree(STORED / "format-1-bc", workdir / "run")
    rltrain.resume(run, ["train.total_steps=80", "device.engine=torch"])
    for folder in ("checkpoints", "snapshot"):
        shutil.rmtree(run / folder)
    for file in set(run.iterdir()) - {run / "config.yaml", run / ".lock"}:  # as if it had never saved
        file.unlink()
    with pytest.raises(rltrain.ConfigError, match="numpy:mean"):
        rltrain.resume(run)


@pytest.mark.parametrize(
    ("key", "value", "listed"),
    [
        ("agent._target_", "evil.Agent", "import evil.Agent"),
        ("buffer._target_", "rltrain.__main__.Run", "import rltrain.__main__.Run"),
        ("noise._target_", "/x/evil.py:Noise", "import /x/evil.py:Noise"),
        ("agent.network", {"_target_": "os.system"}, "import os.system"),
        ("env.id", "evil:Game-v0", "import evil:Game-v0"),
        ("eval.env.id", "/x/evil.py:Game", "import /x/evil.py:Game"),
        ("env.wrappers", ["rltrain.envs.elevator.traffic.Path"], "import rltrain.envs.elevator.traffic.Path"),
        ("eval.env.wrappers", [{"_target_": "gymnasium.wrappers.RecordVideo"}], "RecordVideo"),
        ("callbacks", ["evil.Hook"], "import evil.Hook"),
        ("env.kwargs", {"a": [{"_target_": "evil.Thing"}]}, "import evil.Thing"),
        ("env.kwargs", {"env_id": "evil:Game-v0"}, "import evil:Game-v0"),
        ("env.kwargs", {"a": "${oc.env:AWS_SECRET}"}, "read ${oc.env:AWS_SECRET}"),
        ("tracker.project", "${rltrain.secret:s1}", "read ${rltrain.secret:s1}"),
        ("tracker", {"name": "mlflow", "uri": "http://127.0.0.1:1"}, "send the run to http://127.0.0.1:1"),
        ("demos", "evil:act", "evil:act"),
    ],
)
def test_each_way_to_name_code(key, value, listed, become, workdir):
    become("alice")
    config = config_of("agent=dqn env=cartpole")
    trust.record_own(config)
    place = data = config.plain()
    *parents, name = key.split(".")
    for parent in parents:
        place = place[parent]
    place[name] = value
    with pytest.raises(rltrain.ConfigError, match="--trust") as refusal:
        trust.admit(data, Origin(workdir, {}), trust.STARTING, trust=False)
    assert listed in str(refusal.value)


@pytest.mark.parametrize(
    ("file", "change", "listed"),
    [
        ("sweep.json", {"flags": ["--config-dir=."]}, "read the config files"),
        ("sweep.json", {"overrides": ["hydra.searchpath=[pkg://evil]"]}, "pkg://evil"),
        ("sweep.json", {"launcher": {"_target_": "SlurmLauncher"}}, "submit jobs"),
        ("sweep.json", {"search": {"sampler": {"_target_": "os.system"}, "storage": None}}, "os.system"),
        (".jobs/1.json", {"environ": {"LD_PRELOAD": "evil.so"}}, "LD_PRELOAD"),
        (".jobs/1.json", {"changes": ["callbacks=[evil.Hook]"]}, "evil.Hook"),
        (".jobs/1.json", {"name": "../elsewhere"}, "write in ../elsewhere"),
        ("trial=001/config.yaml", {"callbacks": ["evil.Hook"]}, "import evil.Hook"),
    ],
)
def test_each_way_for_a_sweep_to_name_code(file, change, listed, command, workdir):
    path = shutil.copytree(STORED / "search-1d8088a", workdir / "got") / file
    content = json.loads(path.read_text()) if path.suffix == ".json" else yaml.safe_load(path.read_text())
    path.write_text(json.dumps(content | change))
    code, _, err = command("resume", "got")
    assert code == 2 and listed in err and "--trust" in err


@pytest.mark.parametrize(
    ("stored", "name"),
    [
        *(("format-1-dqn", name) for name in ("train.log", "metrics.csv", "events.out.tfevents.1")),
        *(("search-1d8088a", name) for name in ("sweep.log", "study.db", "trial=001/output.log")),
    ],
)
def test_no_log_is_written_through_a_link(stored, name, command, workdir):
    Path("mine").write_text("mine")
    link = shutil.copytree(STORED / stored, workdir / "got") / name
    link.unlink(missing_ok=True)
    link.symlink_to(workdir / "mine")
    code, _, err = command("resume", "got", "--trust")
    assert code == 2 and f"{link} is a link" in err and Path("mine").read_text() == "mine"


def test_a_link_to_a_folder_needs_trust_and_no_file_is_begun_through_one(command, workdir, become):
    become("bob")
    Path("mine").write_text("mine")
    run = shutil.copytree(STORED / "format-1-dqn", workdir / "got")
    (run / "checkpoints").symlink_to((run / "checkpoints").rename(workdir / "elsewhere"))
    (run / "summary.json.partial").symlink_to(workdir / "mine")
    (run / "report").symlink_to(workdir / "elsewhere")
    resume = ["resume", run, "train.total_steps=200", "device.engine=torch"]
    code, _, err = command(*resume)
    assert code == 2 and f"to {workdir / 'elsewhere'}" in err and "--trust" in err
    assert command(*resume, "--trust")[0] == 0 and summary_of(run)["env_steps"] >= 200
    with chdir(run):
        assert command("report", ".")[0] == 2
    assert Path("mine").read_text() == "mine" and not Path("elsewhere/report.html").exists()


def test_a_sweep_is_trusted_once(command, workdir, become):
    become("bob")
    record = shutil.copytree(STORED / "search-1d8088a", workdir / "got") / ".jobs/1.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"environ": {"MODE": "fast"}}))
    assert command("resume", "got", "--trust", "hydra.sweeper.n_trials=2")[0] == 0
    assert command("resume", "got")[0] == 0


@pytest.mark.parametrize(
    ("arguments", "file"),
    [
        ("report run", "report/groups.csv"),
        ("export run --output policy.c", "policy.c"),
        ("play run --seconds 1 --video film.gif", "film.gif"),
    ],
)
def test_only_our_own_files_are_replaced(arguments, file, command, workdir):
    shutil.copytree(STORED / "format-1-dqn", workdir / "run")
    assert [command(*arguments.split())[0] for _ in range(2)] == [0, 0]
    edited = Path(file).read_bytes() + b"my own line"
    Path(file).write_bytes(edited)
    code, _, err = command(*arguments.split())
    assert code == 2 and "no record of writing it" in err and Path(file).read_bytes() == edited


def test_pytorch_must_be_one_whose_weights_only_runs_no_code():
    project = tomllib.loads((Path(rltrain.__file__).parents[1] / "pyproject.toml").read_text())["project"]
    (torch,) = (each for each in map(Requirement, project["dependencies"]) if each.name == "torch")
    assert "2.9.1" not in torch.specifier and "2.10.0" in torch.specifier
