"""What a person sees of a run: a banner, a live display or a line an epoch, and a closing summary."""

import os
import shlex
import time
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from rltrain.runs.folder import RunFolder

Summary = dict[str, Any]
SPARKS = "▁▂▃▄▅▆▇█"


def make_console(**options: Any) -> Console:
    """Users' text is never read as markup, and commands are never broken across lines."""
    plain: dict[str, Any] = {"color_system": None} if os.environ.get("NO_COLOR") else {}  # nor bold
    return Console(markup=False, highlight=False, emoji=False, soft_wrap=True, **plain | options)


def is_live(console: Console) -> bool:
    return console.is_terminal and not console.is_dumb_terminal and not os.environ.get("NO_COLOR")


def shown(path: Path) -> str:
    """As one would type it here."""
    text = str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
    return shlex.quote(f"./{text}" if text.startswith("-") else text)


def duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def score(value: float | None) -> str:
    return "-" if value is None else f"{value:,.1f}" if abs(value) >= 100 else f"{value:.3g}"


class Display:
    """Every line also goes to the run's log."""

    def __init__(self, folder: RunFolder, quiet: bool = False) -> None:
        self.folder, self.console = folder, make_console(quiet=quiet)
        self.live = (
            Live(console=self.console, auto_refresh=False) if is_live(self.console) and not quiet else None
        )
        self.returns: list[float] = []
        self.refreshed = 0.0

    def banner(self, facts: dict[str, str]) -> None:
        path = shown(self.folder.path)
        self._facts(facts | {"folder": path, "watch": f"tensorboard --logdir {path}"})
        if self.live:
            self.live.start()

    def notice(self, message: str) -> None:
        self._say(Text(message, "yellow"))

    def is_due(self) -> bool:
        return self.live is not None and time.monotonic() - self.refreshed > 0.25

    def refresh(self, summary: Summary, rate: float) -> None:
        if self.live:
            self.refreshed = time.monotonic()
            with suppress(OSError):
                self.live.update(self._panel(summary, rate), refresh=True)

    def epoch(self, summary: Summary, row: dict[str, Any], rate: float) -> None:
        last = row.get("eval/return", row.get("train/return"))
        self.returns = [*self.returns[-23:], last] if last is not None else self.returns
        line = (
            f"epoch {row['epoch']}  steps {summary['env_steps']:,}/{summary['total_steps']:,}  "
            f"train {score(row.get('train/return'))}  eval {score(row.get('eval/return'))}  "
            f"best {score(summary['best_return'])}  {row['speed/steps_per_second']:,.0f} steps/s  "
            f"{duration(summary['seconds'])}"
        )
        self._say(Text(line), to_screen=self.live is None)
        self.refresh(summary, rate)

    def close(self, summary: Summary | None, extension: str) -> None:
        """Without a summary, the run never really began."""
        if self.live:
            with suppress(OSError):
                self.live.stop()
        if summary is None:
            return
        path, status = shown(self.folder.path), summary["status"]
        outcome = (
            f"{status.capitalize()} after {summary['env_steps']:,} steps in {duration(summary['seconds'])}. "
            f"Best return {score(summary['best_return'])}{_over(summary)}, "
            f"last {score(summary['final_return'])}."
        )
        self._say(Text(outcome, {"finished": "bold green", "failed": "bold red"}.get(status, "bold yellow")))
        if status == "finished":
            longer = f"rltrain resume {path} {extension}"
            self._facts({"score": f"rltrain eval {path}", "watch": f"rltrain play {path}", "extend": longer})
        else:
            self._facts({"resume": f"rltrain resume {path}"})

    def log(self, line: str) -> None:
        with suppress(OSError), self.folder.log_file.open("a", encoding="utf-8", errors="replace") as file:
            file.write(f"{datetime.now():%Y-%m-%d %H:%M:%S}  {line}\n")

    def _facts(self, facts: dict[str, str]) -> None:
        for name, value in facts.items():
            self._say(Text.assemble((f"{name:<8}", "dim"), value))

    def _say(self, text: Text, to_screen: bool = True) -> None:
        self.log(text.plain)
        # A closed terminal or pipe must not cost the run. Rich exits on a broken pipe.
        with suppress(OSError, SystemExit):
            if to_screen:
                self.console.print(text)

    def _panel(self, summary: Summary, rate: float) -> RenderableType:
        done, total = summary["env_steps"], summary["total_steps"]
        left = duration(max(0, total - done) / rate) if rate else "-"
        top = Table.grid(padding=(0, 2))
        top.add_row(
            ProgressBar(total, done, width=min(36, max(10, self.console.width - 58))),
            f"{done:,}/{total:,} steps",
            f"{rate:,.0f} steps/s",
            f"{left} left",
        )
        returns = Text.assemble(
            ("return  last ", "dim"),
            (score(self.returns[-1] if self.returns else summary["final_return"]), "bold"),
            ("  best ", "dim"),
            (score(summary["best_return"]), "bold green"),
            (_over(summary), "dim"),
            (f"  {sparkline(self.returns)}", "cyan"),
        )
        return Group(Text(), top, returns, Text())


def _over(summary: Summary) -> str:
    """A best is confirmed on more episodes than the last evaluation had, so it can be the lower one."""
    episodes = summary.get("best_episodes", 0)
    return f" (over {episodes} episodes)" if episodes > 1 else ""


def sparkline(values: list[float]) -> str:
    low, span = min(values, default=0), max(values, default=0) - min(values, default=0)
    return "".join(SPARKS[round((value - low) / (span or 1) * (len(SPARKS) - 1))] for value in values)
