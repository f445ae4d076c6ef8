"""A run folder carries its env."""

import json
import shlex
import shutil
from contextlib import chdir
from importlib.metadata import version
from pathlib import Path

from rltrain.runs.observers import snapshot
from tests.support import train

ENV = """
from pathlib import Path
from scipy import signal
from snap_constants import PAY
from tests.toys import Counter

class Plant(Counter):
    def __init__(self, near, far, big, token_file):
        super().__init__(1)
        self.extra = sum(float(Path(file).read_text()) for file in (near, far))

    def reward(self):
        from snap_parts.late import BONUS
        return PAY + BONUS + self.extra
"""
CARRIED = {
    "project/plant.py": ENV,
    "project/snap_constants.py": "PAY = 1",
    "project/snap_parts/__init__.py": "",
    "project/snap_parts/late.py": "from .deep import BONUS",
    "project/snap_parts/deep.py": "BONUS = 20",
    "data/near.txt": "300",
    "data/far.txt": "4000",
}
LEFT = ("project/signal.txt", "project/snap_unused.py", "project/snap_parts/unused.py", "project/mine.txt")


def test_a_colleague_needs_only_the_folder(command, workdir, monkeypatch):
    for name, text in (CARRIED | dict.fromkeys(LEFT, "") | {"project/big.bin": "x" * 2000}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    monkeypatch.setattr(snapshot, "MOST_BYTES", 2000)
    kwargs = f"near=../data/near.txt far={workdir}/data/far.txt big=big.bin token_file=mine.txt".split()
    with chdir("project"):
        run = train(
            "env=./plant.py:Plant train.epochs=1 train.cycles=1", *(f"env.kwargs.{x}" for x in kwargs)
        )
    copy = run.joinpath("snapshot/files", *workdir.parts[1:])
    assert {file.relative_to(copy).as_posix() for file in copy.rglob("*") if file.is_file()} == set(CARRIED)
    assert "no copy of" in (run / "train.log").read_text() and "big.bin" in (run / "train.log").read_text()
    assert f"\nnumpy=={version('numpy')}\n" in (run / "snapshot/packages.txt").read_text()

    def score(*arguments):
        code, output, error = command("eval", *arguments, "--episodes=1", "--json")
        return json.loads(output)["mean_return"] if code == 0 else None, error

    Path("project/plant.py").write_text(ENV.replace("PAY +", "2 * PAY +"))
    result, error = score(run)
    assert (
        result == 4322 and "plant.py has changed since the run was trained, and is used as it is now" in error
    )
    (setting,) = shlex.split(error.strip().partition("give eval or assess ")[2].removesuffix("."))
    result, error = score(run, setting)
    assert result == 4321 and "Using the run's own copy" in error

    shutil.copytree(run, "sent")
    for folder in ("project", "data"):
        shutil.rmtree(folder)
    monkeypatch.setenv("RLTRAIN_HOME", str(workdir / "their home"))
    result, error = score("sent")
    assert result is None and "--trust" in error
    result, error = score("sent", "--trust")
    assert result == 4321 and "Using the run's own copy" in error
    monkeypatch.setattr("rltrain.assess.plots.episodes", lambda *_: b"")
    code, output, error = command("assess", "sent", "--episodes=1", "env.num_envs=1", "--json")
    assert code == 0 and json.loads(output)["scenarios"][0]["policies"][0]["mean_return"] == 4321, error
    monkeypatch.setattr("rltrain.export.c._find_compiler", lambda: None)
    code, _, error = command(
        "export", "sent", "--output=policy.c", "env.max_episode_steps=5"
    )  # makes the env
    assert code == 0 and "Using the run's own copy" in error and "policy_act" in Path("policy.c").read_text()
    code, output, _ = command("resume", "sent", "train.epochs=2")
    assert code == 0 and "Using the run's own copy" in output
    assert score("sent", "--checkpoint=last")[0] == 4321


def test_files_that_are_named_like_secrets_stay_out(workdir):
    private = ("snap_credentials.py", ".env", ".ssh/id_rsa", "site.txt")
    Path(".ssh").mkdir()
    for name in private:
        Path(name).write_text("")
    Path("door_key.py").write_text(
        "import snap_credentials\nfrom tests.toys import Counter\n\ndef make(**_):\n    return Counter(1)\n"
    )
    named = "env.kwargs.settings=.env env.kwargs.login=.ssh/id_rsa env.vary.token_file={choices:[site.txt]}"
    run = train("env=./door_key.py:make train.epochs=1 train.cycles=1", named)
    copy = run.joinpath("snapshot/files", *workdir.parts[1:])
    assert [file.name for file in copy.rglob("*") if file.is_file()] == ["door_key.py"]
    log = (run / "train.log").read_text()
    assert all(f"{name}, since it is named like a secret" in log for name in private)
