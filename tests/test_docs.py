"""The pages that teach, as a reader types them. Only training is cut short."""

import re
import runpy
import shlex
import shutil
import subprocess
from itertools import count
from pathlib import Path

import pytest

from rltrain.config.keys import GROUPS, flatten_keys
from rltrain.config.synonyms import OUR_KEYS
from tests.support import config_of

DOCS = Path(__file__).parents[1] / "docs"
SHORT = "train.cycles=1 train.rollout_steps=64 train.train_steps=1 train.warmup_steps=0 eval.episodes=1 "
SHORT += "eval.confirm_episodes=0 eval.test_episodes=0 device=cpu device.engine=torch"


@pytest.fixture
def follow(command, capsys):
    """Saves a page's files and runs its commands, in order. Gives what each one printed."""

    def run(page):
        printed, lengths = {}, count(64, 64)
        for kind, note, text in re.findall(
            r"```(\w+) ?(.*?)\n(.*?)```", (DOCS / page).read_text("utf-8"), re.S
        ):
            if note.startswith("title="):
                Path(note[7:-1]).write_text(text, "utf-8")
            for line in text.replace("\\\n", "").splitlines() if kind == "sh" else ():
                program, *words = shlex.split(line, comments=True)
                if program == "rltrain":
                    if words[0] == "check":
                        words += ["--steps=2001" if note == "fails" else "--steps=200", "--seconds=60"]
                    elif "=" in words[0] or words[0] == "resume":
                        words += SHORT.split() * ("=" in words[0]) + [f"train.total_steps={next(lengths)}"]
                    code, printed[line], error = command(*words)
                    assert code == (note == "fails"), f"{line}: {error}"
                elif program == "python":
                    runpy.run_path(words[0])
                    printed[line] = capsys.readouterr().out
                else:
                    printed[line] = subprocess.check_output([program, *words], text=True)
        return printed

    return run


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_the_tutorial(follow):
    printed = follow("tutorial.md")
    assert "Set env.max_episode_steps." in printed["rltrain check env=./oven.py:Oven"]
    assert float(printed["./oven"]) == pytest.approx(
        float(printed["python control.py"].strip("[]\n")), rel=1e-4
    )


def test_coming_from_stable_baselines3(follow):
    assert len(follow("sb3.md")) == 4
    page = (DOCS / "sb3.md").read_text("utf-8")
    rows = re.findall(r"(?m)^\| (`.+?) \| (.+?) \|", page.partition("## Arguments")[2])
    names = [[re.findall("`(.+?)`", cell) for cell in row] for row in rows]
    assert {name: " ".join(ours) for theirs, ours in names for name in theirs} == OUR_KEYS


def test_the_keys_that_these_pages_name_exist():
    known = {"hydra.run.dir", *GROUPS}
    for agent in ("auto", "td3", "sac", "dqn", "ppo"):
        known |= flatten_keys(config_of(f"agent={agent} env=pendulum").plain()).keys()
    for page in ("tutorial.md", "sb3.md", "check.md", "export.md"):
        spans = " ".join(re.findall(r"(?<!`)`([^`\n]+)`", (DOCS / page).read_text("utf-8")))
        named = re.findall(r"(?<![\w.])(?:agent|env|train|eval|buffer|noise|checkpoint)\.\w+", spans)
        assert set(named) - {".".join(key.split(".")[:2]) for key in known} == set(), page


def commands_in(page):
    text = page.read_text("utf-8")
    lines = [*text.splitlines(), *re.findall(r"(?<!`)`([^`\n]+)`", text)]
    starts = r"""(rltrain|pip|python|tensorboard) -*[\w./]+[ =]|["'][\w.+/]+="""
    if page.name == "README.md":  # whose comments are its guide to the commands
        lines = [line.partition(" # ")[0] for line in lines]
    return [line for line in lines if re.match(starts, line) and "`" not in line]


def test_the_commands_mean_the_same_in_cmd_exe():
    """It knows no single quotes, no $NAME, no comments and no backslash at the end of a line."""
    commands = [
        each for page in (DOCS.parent / "README.md", *DOCS.glob("*.md")) for each in commands_in(page)
    ]
    assert len(commands) > 50
    outside_quotes = {command: re.sub(r'"[^"$%]*"', "", command) for command in commands}
    assert [command for command, rest in outside_quotes.items() if re.search(r"""['"$%#]|\\$""", rest)] == []
