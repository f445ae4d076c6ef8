"""Long waits, on any floor: how far they have come, and when they must end."""

import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Self

Show = Callable[[str | None], None]  # a wait's line of progress, or None once it is over

UNREMARKED = 2.0  # seconds that a wait may last without a word
INTERVAL = 0.1  # seconds between two looks

_waits: list["Wait"] = []
_channels: list[Show] = []
_endings: list[Callable[[], bool]] = []


class Abandoned(Exception):
    """Work that gave way to a stop, or to the end of the time."""


class Wait:
    """A context in which `tick` counts steps, and shows them with the time left."""

    def __init__(
        self,
        label: str,
        steps: float | None = None,
        episodes: int | None = None,
        deadline: float = math.inf,
        look: Callable[[], None] | None = None,
    ) -> None:
        """`steps` and `episodes` are those to expect. `look` is called now and then, in place of showing.

        `deadline` is a reading of `perf_counter`. That of the wait around this one holds too.
        """
        self.label, self.episodes, self.deadline, self.look = label, episodes, deadline, look or self._show
        self.ended = self.ended_steps = 0
        self.is_shown = False
        self.expect(steps)

    def __enter__(self) -> Self:
        self.began = self.looked = time.perf_counter()
        if _waits:
            self.deadline = min(self.deadline, _waits[-1].deadline)
        _waits.append(self)
        return self

    def __exit__(self, *error: object) -> None:
        _waits.remove(self)
        if self.is_shown:
            _channels[-1](None)

    def expect(self, steps: float | None) -> None:
        """Counts and times the steps from here on."""
        self.steps, self.done, self.counted_from = steps, 0, time.perf_counter()

    def _show(self) -> None:
        now, steps = time.perf_counter(), self.steps
        if not _channels or now - self.began < UNREMARKED:
            return
        parts, left = [f"{self.done:,} steps"] if self.done else [], self.deadline - now
        if self.episodes:
            parts.insert(0, f"{self.ended:,} of {max(self.ended, self.episodes):,} episodes")
            if self.ended:
                steps = self.episodes * self.ended_steps / self.ended
        if steps and self.done:
            left = min(left, (now - self.counted_from) * (steps - self.done) / self.done)
        if math.isfinite(left):
            parts.append(f"about {duration(max(1, left))} left")
        else:
            parts.append(f"{duration(now - self.began)} so far")
        self.is_shown = True
        _channels[-1](f"{self.label}: {', '.join(parts)}")


def tick(steps: int = 1) -> None:
    """Counts for the innermost wait, if there is one. In a cycle of training it may raise `Abandoned`."""
    if _waits:
        wait = _waits[-1]
        wait.done += steps
        if time.perf_counter() - wait.looked >= INTERVAL:
            wait.look()
            wait.looked = time.perf_counter()


def count_episode(length: int) -> None:
    if _waits:
        _waits[-1].ended += 1
        _waits[-1].ended_steps += length


def is_late() -> bool:
    """Whether the innermost wait's deadline has passed."""
    return bool(_waits) and time.perf_counter() >= _waits[-1].deadline


def run_must_end() -> bool:
    """For a wait that nothing else would end in time."""
    return bool(_endings) and _endings[-1]()


@contextmanager
def ending_when(must_end: Callable[[], bool]) -> Iterator[None]:
    _endings.append(must_end)
    try:
        yield
    finally:
        _endings.pop()


@contextmanager
def channel(show: Show) -> Iterator[None]:
    _channels.append(show)
    try:
        yield
    finally:
        _channels.pop()


def duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


if hasattr(os, "register_at_fork"):  # or a worker would report on its parent's wait
    os.register_at_fork(after_in_child=_waits.clear)
