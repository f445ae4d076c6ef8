"""Writing to the terminal, where users' text stays text."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from rich.console import Console, ConsoleOptions, Group, RenderableType
from rich.live import Live
from rich.segment import Segment
from rich.text import Text

from rltrain.base.notices import printable
from rltrain.base.shell import quote

Summary = dict[str, Any]

SILENCE = 3.0  # seconds without a line, after which a log gets one on a wait
LONGEST_SILENCE = 30.0  # the same, once it has had many in a row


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


def score(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.1f}" if abs(value) >= 100 else f"{value:.3g}"


def unless_closed() -> suppress:
    """A closed terminal or pipe must not cost a run. Rich exits on a broken pipe."""
    return suppress(OSError, SystemExit)


class Display:
    """The screen and a log file. Lines wait for the log until there is a folder."""

    def __init__(self, quiet: bool = False, stderr: bool = False) -> None:
        self.console = make_console(quiet=quiet, stderr=stderr)
        self.is_live = is_live(self.console) and not quiet
        self.live = Live(console=self.console, auto_refresh=False)
        self.panel: RenderableType | None = None
        self.file: Path | None = None
        self.unlogged: list[str] = []
        self.said_at, self.reminders = time.perf_counter(), 0  # the latter since any other line

    def notice(self, message: str) -> None:
        self.say(message, "yellow")

    def facts(self, **facts: str) -> None:
        for name, value in facts.items():
            self.say(Text.assemble((f"{name:<8}", "dim"), value))

    def say(self, text: str | Text, style: str = "", to_screen: bool = True) -> None:
        self.log(str(text))
        self.said_at, self.reminders = time.perf_counter(), 0
        if to_screen:
            with unless_closed():
                self.console.print(text, style=style)

    def remind(self, line: str, silence: float = 0) -> None:
        """Says it if nothing else has been said for a while, and ever more rarely."""
        reminders = self.reminders
        if time.perf_counter() - self.said_at >= max(silence, min(SILENCE + reminders / 2, LONGEST_SILENCE)):
            self.say(line, "dim")
            self.reminders = reminders + 1

    def show(self, panel: RenderableType) -> None:
        """Redraws the panel that stays under the lines."""
        self.panel = panel
        self._draw(panel)

    def show_wait(self, line: str | None) -> None:
        """A channel for `base.waits`."""
        if not self.is_live:
            if line:
                self.remind(line)
        elif line:
            self._draw(Group(self.panel, Text(line)) if self.panel else Text(line))
        elif self.panel:
            self._draw(self.panel)
        else:
            self.close_panel(keep=False)

    def _draw(self, content: RenderableType) -> None:
        with unless_closed():
            self.live.update(content)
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
