"""Writing to the terminal, where users' text stays text."""

import os
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from rich.console import Console, ConsoleOptions, RenderableType
from rich.live import Live
from rich.segment import Segment
from rich.text import Text

from rltrain.base.notices import printable
from rltrain.base.shell import quote

Summary = dict[str, Any]


class _Escaping(Console):
    def render(self, renderable: RenderableType, options: ConsoleOptions | None = None) -> Iterable[Segment]:
        for segment in super().render(renderable, options):
            yield segment if segment.control else Segment(printable(segment.text), segment.style)


def make_console(**options: Any) -> Console:
    """Text is never read as markup or as escape sequences, and commands are never broken across lines."""
    plain: dict[str, Any] = {"color_system": None} if os.environ.get("NO_COLOR") else {}  # nor bold
    return _Escaping(markup=False, highlight=False, emoji=False, soft_wrap=True, **plain | options)


def is_live(console: Console) -> bool:
    return console.is_terminal and not console.is_dumb_terminal and not os.environ.get("NO_COLOR")


def shown(path: Path) -> str:
    """As one would type it here."""
    text = str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
    return printable(quote(f"./{text}" if text.startswith("-") else text))


def duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def score(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.1f}" if abs(value) >= 100 else f"{value:.3g}"


def unless_closed() -> suppress:
    """A closed terminal or pipe must not cost a run. Rich exits on a broken pipe."""
    return suppress(OSError, SystemExit)


class Display:
    """The screen and a log file. Lines wait for the log until there is a folder."""

    def __init__(self, quiet: bool = False) -> None:
        self.console = make_console(quiet=quiet)
        self.is_live = is_live(self.console) and not quiet
        self.live = Live(console=self.console, auto_refresh=False)
        self.file: Path | None = None
        self.unlogged: list[str] = []

    def notice(self, message: str) -> None:
        self.say(message, "yellow")

    def facts(self, **facts: str) -> None:
        for name, value in facts.items():
            self.say(Text.assemble((f"{name:<8}", "dim"), value))

    def say(self, text: str | Text, style: str = "", to_screen: bool = True) -> None:
        self.log(str(text))
        if to_screen:
            with unless_closed():
                self.console.print(text, style=style)

    def show(self, panel: RenderableType) -> None:
        """Redraws the panel that stays under the lines."""
        with unless_closed():
            self.live.update(panel)
            self.live.start()
            self.live.refresh()

    def close_panel(self, keep: bool) -> None:
        self.live.transient = not keep
        with unless_closed():
            self.live.stop()

    def log(self, line: str) -> None:
        self.unlogged.append(f"{datetime.now():%Y-%m-%d %H:%M:%S}  {printable(line)}\n")
        if self.file:
            self.log_to(self.file)

    def log_to(self, file: Path) -> None:
        self.file, lines, self.unlogged = file, self.unlogged, []
        with suppress(OSError), file.open("a", encoding="utf-8", errors="replace") as log:
            log.writelines(lines)
