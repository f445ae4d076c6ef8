"""The commands and examples of docs/learning.md and docs/callbacks.md, as they stand there but shorter."""

import re
import shlex
from pathlib import Path

import pytest

from tests.support import TINY, rows_of, summary_of, words

ROOT = Path(__file__).parents[1]
LEARNING, CALLBACKS = ((ROOT / f"docs/{name}.md").read_text("utf-8") for name in ("learning", "callbacks"))
SHORTER = {"train.total_steps=1e5": "train.total_steps=144", "100": "2"}


def commands(page):
    lines = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).splitlines()
    for line in lines:
        arguments = [SHORTER.get(word, word) for word in shlex.split(line, comments=True)[1:]]
        tiny = [word for word in words(TINY) if arguments[0] != "agent=random" or "train_steps" not in word]
        yield [*arguments, *tiny] if "=" in arguments[0] else arguments


def test_the_steps_to_take(command, monkeypatch):
    monkeypatch.setattr("rltrain.report.plots.curves", lambda *_: b"")
    for arguments in commands(LEARNING):
        if arguments[0] == "check":
            arguments += ["--steps=400", "--seconds=60"]
        code, output, errors = command(*arguments)
        assert code == 0, (arguments, output, errors)
    assert summary_of(Path("runs/try/auto"))["env_steps"] == 144


def test_every_metric_has_its_meaning():
    source = "".join(file.read_text("utf-8") for file in (ROOT / "rltrain").rglob("*.py"))
    metrics = set(re.findall(r'"((?:train|eval|loss|speed)/\w+)"', source)) - {"eval/video"}
    assert len(metrics) > 15
    assert [name for name in sorted(metrics) if f"`{name}`" not in LEARNING] == []


@pytest.mark.parametrize(("good", "lengths"), [(-1e9, [0.5, 0.75, 1]), (1, [0.5] * 4)])
def test_the_curriculum(good, lengths, command):
    ((name, content),) = re.findall(r'```python title="(.+?)"\n(.*?)```', CALLBACKS, re.DOTALL)
    Path(name).write_text(content)
    (arguments,) = commands(CALLBACKS)
    with_arguments = re.search(r'`"(callbacks=.*?)"`', CALLBACKS)[1].replace("-300", str(good))
    more = words("train.epochs=4 env.max_episode_steps=10 hydra.run.dir=run")
    assert command(*arguments, with_arguments, *more)[0] == 0
    assert [row["curriculum/length"] for row in rows_of(Path("run"))] == lengths
