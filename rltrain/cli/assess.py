"""rltrain assess RUN --against ./file.py:rule env.kwargs.K=a,b,c"""

import itertools
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from importlib.util import find_spec
from pathlib import Path

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from rltrain.base import cores
from rltrain.base.errors import ConfigError, RunError, install_hint
from rltrain.base.imports import imports_restored
from rltrain.base.json_text import to_json
from rltrain.base.notices import printable
from rltrain.cli.evaluate import policy_parser
from rltrain.cli.outputs import output_file, writing
from rltrain.config.changes import values_of
from rltrain.config.keys import as_typed
from rltrain.config.schema import Config
from rltrain.runs.console import is_live, make_console, shown
from rltrain.sweeps.overrides import combinations, latest

TONES = {"good": "green", "bad": "red", "caution": "yellow", "plain": ""}


def main(argv: list[str]) -> None:
    parser = policy_parser(
        "assess",
        "Play a run and your own rule on the same episodes, in each scenario, and write a page of evidence. "
        "env.kwargs.K=a,b,c makes three scenarios.",
        episodes=30,
    )
    parser.add_argument(
        "--against", metavar="X", action="append", default=[], help="./file.py:rule or a run; may be repeated"
    )
    parser.add_argument(
        "--output", metavar="DIR", type=Path, help="for the page and the CSVs (default: a new folder)"
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    arguments = parser.parse_intermixed_args(argv)
    for override in arguments.overrides:
        if "=" not in override:
            raise ConfigError(
                f"Expected key=value after one run folder. To compare, add --against {override}."
            )
    scenarios = [
        each for *_, each in combinations(latest(as_typed(text, sweep=True) for text in arguments.overrides))
    ]

    from rltrain.assess import page  # after --help, since it loads PyTorch
    from rltrain.assess.assessment import Assessment
    from rltrain.assess.plan import make_plan
    from rltrain.assess.verdict import verdict, workload

    if arguments.output:
        folder = arguments.output.expanduser().absolute()
    else:
        folder = next(each for each in _default_folders() if not os.path.lexists(each))
    for name in page.FILES:
        output_file(folder / name, ".html", ".csv")
    seeds = range(arguments.seed, arguments.seed + arguments.episodes)
    against = list(dict.fromkeys(arguments.against))
    with imports_restored(), redirect_stdout(sys.stderr):  # what a rule prints must not end up in the JSON
        plan = make_plan(arguments.run, arguments.checkpoint, against, scenarios, seeds, arguments.trust)
        assessment = Assessment(plan)
        print(printable(workload(assessment)), file=sys.stderr)
        with _progress(assessment.episodes_to_play) as on_episodes:
            assessment.play(_workers(assessment.config, scenarios[0]), on_episodes)

    with_plots = find_spec("matplotlib") is not None
    with writing(folder):
        if not arguments.output:
            folder = _make_default_folder()
        page.write(assessment, folder, with_plots)
    statements = verdict(assessment)
    if arguments.json:
        print(
            to_json(
                {"verdict": [text for _, text in statements], "folder": str(folder), **assessment.plain()}
            )
        )
    else:
        console = make_console()
        for tone, text in statements:
            console.print(text, style=TONES[tone])
        print(f"\nWrote {shown(folder / page.PAGE)}, and beside it {page.EPISODES} and {page.STEPS}.")
    if not with_plots:
        print(f"Plots need the report extra. {install_hint('report')}", file=sys.stderr)
    for contender, showings in zip(plan.contenders, zip(*assessment.showings, strict=True), strict=True):
        if not any(showing.counted for showing in showings):
            raise RunError(printable(f"{contender.name} has a score in no scenario."))


def _default_folders() -> Iterator[Path]:
    yield Path("assessment").absolute()
    for number in itertools.count(2):
        yield Path(f"assessment-{number}").absolute()


def _make_default_folder() -> Path:
    """Only now, since another assessment may have taken the name while this one played."""
    folders = _default_folders()
    while True:
        with suppress(FileExistsError):
            (folder := next(folders)).mkdir()
            return folder


def _workers(config: Config, overrides: list[str]) -> int:
    if "env.num_envs" in values_of(overrides):
        return config.env.num_envs
    # A run with no evaluation had only one env, as real hardware may demand.
    return cores.available() if config.eval.episodes or config.eval.held_out_episodes else 1


@contextmanager
def _progress(total: int) -> Iterator[Callable[[int], None]]:
    """A bar, or in a log a line for each tenth."""
    console = make_console(stderr=True)
    columns = "Episodes", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    # Without a thread that refreshes it, since workers are forked meanwhile.
    bar = Progress(*columns, console=console, auto_refresh=False, transient=True, redirect_stderr=False)
    task, done = bar.add_task("", total=total), 0

    def advance(count: int) -> None:
        nonlocal done
        before, done = done, done + count
        if is_live(console):
            bar.update(task, completed=done, refresh=100 * done // total > 100 * before // total)
        elif 10 * done // total > 10 * before // total:
            console.print(f"Played {done:,} of {total:,} episodes.")

    if not is_live(console):
        yield advance
        return
    with bar:
        yield advance
