"""Telling the user something from any floor, without knowing where it will be shown."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Show = Callable[[str], None]


class Channel:
    """Passes each message on once. Messages wait until there is somewhere to show them."""

    def __init__(self) -> None:
        self.show: Show | None = None
        self.seen: set[str] = set()
        self.waiting: list[str] = []

    def send(self, message: str) -> None:
        if message not in self.seen:
            self.seen.add(message)
            (self.show or self.waiting.append)(message)

    def connect(self, show: Show) -> None:
        self.show = show
        while self.waiting:
            show(self.waiting.pop(0))


_open: list[Channel] = []


def notify(message: str) -> None:
    """In a run: its display and train.log. In another command: stderr. In any other Python: a warning.

    A run or command shows the same text only once, so leave out numbers that change.
    """
    if _open:
        _open[-1].send(message)
    else:
        warnings.warn(message, stacklevel=2)


@contextmanager
def channel(show: Show | None = None) -> Iterator[Channel]:
    """Takes the notices of every thread. Any that still wait at the end go to the enclosing channel."""
    opened = Channel()
    opened.show = show
    _open.append(opened)
    try:
        yield opened
    finally:
        _open.remove(opened)
        for message in opened.waiting:
            notify(message)
