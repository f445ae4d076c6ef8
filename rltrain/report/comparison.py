"""A comparison of runs: as a table, and as plain data."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from rltrain.base.waits import duration
from rltrain.report.groups import Group, group, split
from rltrain.report.results import Result, find
from rltrain.report.verdict import judge
from rltrain.runs.console import make_console, score, shown

HEADINGS = ("seeds", "mean", "IQM", "95% interval", "last", "steps", "time")
DIAGNOSED = 5  # groups of an env whose findings are shown
UNWRAPPED = 1000  # columns
LEGEND = (
    "A run's score is its test_return: that of its best checkpoint on held-out episodes. IQM is the "
    "interquartile mean of the scores, with its bootstrap interval; last is the final epoch's evaluation. "
    "Steps and time are for one run."
)


@dataclass
class Comparison:
    """Of the runs on one env."""

    env: str
    groups: list[Group]
    winner: Group | None
    verdict: str

    @property
    def headings(self) -> tuple[str, ...]:
        has_success = any(_success_rate(each) is not None for each in self.groups)
        return (*HEADINGS, "success") if has_success else HEADINGS

    def cells(self, group: Group) -> list[str]:
        """Under `headings`."""
        steps, seconds = _mean_total(group, "env_steps"), _mean_total(group, "seconds")
        cells = [
            str(len(group.counted)),
            score(group.mean),
            score(group.iqm),
            " to ".join(map(score, group.interval)) if group.interval else "-",
            score(group.mean_of(lambda run: run.final)),
            "-" if steps is None else f"{steps:,.0f}",
            "-" if seconds is None else duration(seconds),
        ]
        if "success" in self.headings:
            success = _success_rate(group)
            cells.append("-" if success is None else f"{success:.0%}")
        return cells

    def findings(self) -> list[str]:
        """A line for each kind in each group, in the words of its first seed. Only of the best groups."""
        lines = []
        for each in self.groups[:DIAGNOSED]:
            for kind, count in Counter(kind for run in each.counted for kind in run.findings).items():
                first = next(run for run in each.counted if kind in run.findings)
                seeds = ""
                if len(each.counted) > 1:
                    seeds = f", {count} of {len(each.counted)} seeds, such as {first.seed}"
                lines.append(f"{each.label}{seeds}: {first.findings[kind]}")
        return lines


class Report:
    def __init__(self, folders: Iterable[str | Path]) -> None:
        self.runs = find(folders)
        self.unreadable = [run for run in self.runs if run.status == "unreadable"]
        readable = sorted((run for run in self.runs if run.status != "unreadable"), key=lambda run: run.env)
        self.comparisons = []
        for runs in split(readable, lambda run: run.env):
            groups = group(runs)
            self.comparisons.append(Comparison(runs[0].env, groups, *judge(groups)))

    def print(self) -> None:
        console = make_console()
        if not console.is_terminal:
            console.width = UNWRAPPED  # a line for each group, for grep
        for comparison in self.comparisons:
            console.print("", _table(comparison, console), sep="\n", soft_wrap=False)
            if comparison.verdict:
                console.print(Text(comparison.verdict, "bold green" if comparison.winner else "bold"))
            for line in comparison.findings():
                console.print(Text(line, "yellow"))
        if notes := self.notes():
            console.print("", *(Text(note, "yellow") for note in notes), sep="\n")
        if self.comparisons:
            console.print("", Text(LEGEND, "dim"), sep="\n", soft_wrap=False, width=100)

    def notes(self) -> list[str]:
        """A line for each run that the statistics leave out or take differently."""
        groups = [group for comparison in self.comparisons for group in comparison.groups]
        notes = [
            f"{shown(run.folder.path)}: {_why_left_out(group, run)}"
            for group in groups
            for run in group.runs
            if not group.counts(run)
        ]
        notes += [
            f"{shown(run.folder.path)}: its config.yaml or summary.json is unreadable."
            for run in self.unreadable
        ]
        if any(group.counted and not group.by_test for group in groups):
            notes.append(
                "A group with no held-out score is scored by best_return, which is optimistic, and ranks "
                "after those that have one. `rltrain resume RUN eval.test_episodes=N` adds one."
            )
        if any(not (run.evaluated or run.by_test) for run in self.runs):
            notes.append("Runs with eval.episodes=0 are scored by their last training return.")
        return notes

    def plain(self) -> dict[str, list[dict[str, Any]]]:
        groups = [(comparison, group) for comparison in self.comparisons for group in comparison.groups]
        runs = [_plain_run(run, group) for _, group in groups for run in group.runs]
        return {
            "groups": [_plain_group(comparison, group) for comparison, group in groups],
            "runs": runs + [_plain_run(run, None) for run in self.unreadable],
            "verdicts": [
                {"env": each.env, "winner": each.winner and each.winner.label, "text": each.verdict}
                for each in self.comparisons
            ],
        }


def cautions(group: Group) -> str:
    """What to know before reading the group's row."""
    found = [f"{count} {standing}" for standing, count in sorted(group.left_out.items())]
    if group.missing_constraints:
        found.append(f"{group.missing_constraints} missed the constraints")
    if group.counted and not group.by_test:
        found.append("no held-out score")
    return ", ".join(found)


def _table(comparison: Comparison, console: Console) -> Table:
    """A narrow terminal gives the labels the room of two columns."""
    table = Table(box=None, pad_edge=False, padding=(0, 0, 0, 2), header_style="bold cyan")
    table.add_column(Text(comparison.env), overflow="fold")
    for heading in comparison.headings:
        table.add_column(heading, justify="right", no_wrap=True)
    for each in comparison.groups:
        label = Text(each.label, "bold" if each is comparison.winner else "")
        if caution := cautions(each):
            label.append(f" ({caution})", "yellow")
        table.add_row(label, *comparison.cells(each))
    if console.measure(table, options=console.options.update_width(UNWRAPPED)).maximum > console.width:
        table.columns = [column for column in table.columns if column.header not in ("last", "steps")]
    return table


def _why_left_out(group: Group, run: Result) -> str:
    standing, summary = group.standing(run), run.summary
    if standing == "repeated":
        return f"repeats another run's config and seed {run.seed}, which counts once."
    if standing == "unscored":
        return "finished without a return."
    state = "running, or killed," if standing == "running" else standing
    reached = f"at step {summary.get('env_steps', 0):,} of {summary.get('total_steps', 0):,}"
    return f"{state} {reached}. {' '.join(summary.get('error', '').split())}".strip()


def _mean_total(group: Group, name: str) -> float | None:
    return group.mean_of(lambda run: run.summary.get(name))


def _success_rate(group: Group) -> float | None:
    return _mean_total(group, "test_success_rate")


def _plain_group(comparison: Comparison, group: Group) -> dict[str, Any]:
    low, high = group.interval or (None, None)
    return {
        "env": comparison.env,
        "group": group.label,
        "ranked_by": "test_return" if group.by_test else "best_return",
        "seeds": len(group.counted),
        "mean": group.mean,
        "iqm": group.iqm,
        "interval_low": low,
        "interval_high": high,
        "final_mean": group.mean_of(lambda run: run.final),
        "env_steps": _mean_total(group, "env_steps"),
        "seconds": _mean_total(group, "seconds"),
        "failed": group.left_out["failed"],
        "unfinished": group.left_out["interrupted"] + group.left_out["running"],
        "settings": group.varied,
        "test_success_rate": _success_rate(group),
    }


def _plain_run(run: Result, group: Group | None) -> dict[str, Any]:
    return {
        "env": run.env,
        "group": group.label if group else None,
        "seed": run.seed,
        "status": run.status,
        "counted": group is not None and group.counts(run),
        "score": run.score,
        "best_return": run.summary.get("best_return"),
        "test_return": run.summary.get("test_return"),
        "test_success_rate": run.summary.get("test_success_rate"),
        "final_return": run.final,
        "env_steps": run.summary.get("env_steps"),
        "seconds": run.summary.get("seconds"),
        "folder": str(run.folder.path),
        "findings": run.findings,
        "error": run.summary.get("error"),
    }
