"""Telling the user something from any floor, without knowing where it will be shown."""

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rltrain.base.redaction import redacted

Show = Callable[[str], None]

# What a terminal would obey: control characters but for tab and newline, and overrides of direction.
CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

_channels: list[tuple[Show, set[str]]] = []


def notify(message: str) -> None:
    """In a run: its display and train.log. In another command: stderr. In any other Python: a warning.

    A run or command shows the same text only once, so leave out numbers that change.
    """
    if not _channels:
        warnings.warn(printable(message), stacklevel=2)
        return
    show, seen = _channels[-1]
    if message not in seen:
        seen.add(message)
        show(printable(message))


@contextmanager
def channel(show: Show) -> Iterator[None]:
    """Gives `show` the notices of every thread."""
    opened: tuple[Show, set[str]] = (show, set())
    _channels.append(opened)
    try:
        yield
    finally:
        _channels.remove(opened)


def printable(text: str) -> str:
    """Without secrets, and with control characters spelled out, such as \\x1b."""
    return CONTROLS.sub(lambda match: ascii(match[0])[1:-1], redacted(text))
