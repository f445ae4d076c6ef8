"""The pages that teach, as a reader types them. Only training is cut short."""

import csv
import re
import runpy
import shlex
import shutil
import subprocess
import sysconfig
from itertools import count
from pathlib import Path

import pytest

import rltrain
from rltrain.base.loading import locate
from rltrain.config.checks import PARTS
from rltrain.config.keys import flatten_keys
from rltrain.config.options import targets
from rltrain.config.synonyms import OUR_KEYS
from scripts.manual import keys
from tests.support import config_of

DOCS = Path(__file__).parents[1] / "docs"
PAGES = [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]
RECORDED = ("format", "usual", "float_images")  # rltrain writes these into a config itself
SHORT = "train.cycles=1 train.rollout_steps=64 train.train_steps=1 train.warmup_steps=0 eval.episodes=1 "
SHORT += "eval.confirm_episodes=0 eval.test_episodes=0 device=cpu device.engine=torch"


@pytest.fixture
def follow(command, capsys, monkeypatch):
    """Saves a page's files and runs its commands, in order. Gives what each one printed."""
    for slow_drawing in ("rltrain.assess.plots.episodes", "rltrain.report.plots.curves"):
        monkeypatch.setattr(slow_drawing, lambda *_: b"")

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
                    elif words[0] == "eval":
                        words += ["--episodes=2"]
                    elif words[0] == "assess":
                        words += ["--episodes=2", "env.num_envs=1", "env.kwargs.length=50"]
                    elif "=" in words[0] or words[0] == "resume":
                        words += SHORT.split() * ("=" in words[0]) + [f"train.total_steps={next(lengths)}"]
                    code, printed[line], error = command(*words)
                    assert code == (note == "fails"), f"{line}: {error}"
                elif program == "python":
                    runpy.run_path(words[0])
                    printed[line] = capsys.readouterr().out
                else:
                    program = shutil.which(program, path=sysconfig.get_path("scripts")) or program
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


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_from_a_model_file_to_a_controller(follow):
    printed = follow("controller.md")
    assert "surface" in printed["rltrain check env=./Boiler.fmu"]
    assert "surface at most 95" in Path("assessment/assessment.html").read_text("utf-8")
    with Path("assessment/episodes.csv").open(encoding="utf-8-sig") as file:
        of_rule = [row for row in csv.DictReader(file) if row["policy"].endswith("PI")]
    assert len(of_rule) == 6 and all(float(row["constraints.surface.excess"]) < 0 for row in of_rule)
    watts = rltrain.load_policy("runs/boiler")([20, 20, 60]).item()
    first, second = printed["./controller"].splitlines()
    assert float(first.removeprefix("status 0:").removesuffix("W")) == pytest.approx(watts, rel=1e-4)
    assert second == "status 1: 0 W"


def test_coming_from_stable_baselines3(follow):
    assert len(follow("sb3.md")) == 4
    page = (DOCS / "sb3.md").read_text("utf-8")
    rows = re.findall(r"(?m)^\| (`.+?) \| (.+?) \|", page.partition("## Arguments")[2])
    names = [[re.findall("`(.+?)`", cell) for cell in row] for row in rows]
    assert {name: " ".join(ours) for theirs, ours in names for name in theirs} == OUR_KEYS


def keys_in_reference():
    return set(re.findall(r"(?m)^\| `([\w.]+)`", keys.PAGE.read_text("utf-8")))


def test_the_key_reference_is_current():
    assert keys.PAGE.read_text("utf-8") == keys.page(), "run `make keys`"


def test_the_key_reference_has_exactly_the_schemas_keys():
    config = config_of("agent=ddpg env=pendulum").plain()
    wanted = set(flatten_keys({name: config[name] for name in config.keys() - {*PARTS, *RECORDED}}))
    for group in PARTS:
        for target in targets(group).values():
            fields = locate(target).config_class.model_fields
            wanted |= {f"{group}.{name}" for name in fields.keys() - {"name", "target", *RECORDED}}
    assert keys_in_reference() == wanted | {"agent.name", "agent._target_"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_keys_that_a_page_names_exist(page):
    known = {".".join(key.split(".")[:2]) for key in keys_in_reference()}
    known |= {"buffer._target_", "noise._target_"}
    spans = " ".join(re.findall(r"(?<!`)`([^`\n]+)`", page.read_text("utf-8")))
    named = re.findall(
        r"(?<![\w./])(?:agent|env|train|eval|buffer|noise|checkpoint|device)\.\w+\b(?!\*)", spans
    )
    assert set(named) - known - {"train.log"} == set()


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    reached = set()
    for page in (*PAGES, DOCS.parent / "CHANGELOG.md"):
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            if page.name == "README.md":
                reached.add(target)
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8").lower())
                anchors = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
                assert anchor in anchors, (page.name, file, anchor)
    assert reached >= set(DOCS.glob("*.md"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_tables_rows_have_as_many_cells_as_its_header(page):
    for table in re.findall(r"(?m)(?:^\|.*\n)+", page.read_text("utf-8")):
        header, separator, *rows = table.replace(r"\|", "").splitlines()
        assert separator == "|---" * (header.count("|") - 1) + "|", header
        assert [row for row in rows if row.count("|") != header.count("|")] == []


def commands_in(page):
    text = page.read_text("utf-8")
    lines = [*text.splitlines(), *re.findall(r"(?<!`)`([^`\n]+)`", text)]
    starts = r"""(rltrain|pip|python|tensorboard) -*[\w./]+[ =]|["'][\w.+/]+="""
    if page.name == "README.md":  # whose comments are its guide to the commands
        lines = [line.partition(" # ")[0] for line in lines]
    return [line for line in lines if re.match(starts, line) and "`" not in line]


def test_the_commands_mean_the_same_in_cmd_exe():
    """It knows no single quotes, no $NAME, no comments and no backslash at the end of a line."""
    commands = [each for page in PAGES for each in commands_in(page)]
    assert len(commands) > 50
    outside_quotes = {command: re.sub(r'"[^"$%]*"', "", command) for command in commands}
    assert [command for command, rest in outside_quotes.items() if re.search(r"""['"$%#]|\\$""", rest)] == []
