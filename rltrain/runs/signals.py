"""Turning a signal into a stop that saves, and a second one into a quick exit."""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from rltrain.base.errors import Interrupted
from rltrain.base.notices import notify

# SIGHUP comes when a terminal closes, SIGUSR2 before a Slurm job's time is up, and SIGBREAK from Ctrl-Break.
STOP_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR2", "SIGBREAK")
STOPS = [getattr(signal, name) for name in STOP_NAMES if hasattr(signal, name)]
PATIENCE = 0.5  # seconds that a stop may take without a word
GRACE = 3.0  # seconds from a second signal until the process is ended by force
ECHO = 0.1  # `timeout` and a closing terminal send one request twice, within this many seconds


class Requests:
    """Tells a second request from an echo of the first. A second Ctrl-C is always meant."""

    def __init__(self, echo: float) -> None:
        self.echo = echo
        self.first: tuple[int, float] | None = None

    def is_second(self, number: int) -> bool:
        if self.first is None:
            self.first = (number, time.monotonic())
            return False
        return number == self.first[0] == signal.SIGINT or time.monotonic() - self.first[1] > self.echo


class Stop:
    signal: int | None = None
    reminder: threading.Timer | None = None

    def __init__(self, echo: float = ECHO) -> None:
        self.requests = Requests(echo)
        self.numbers: list[int] = []

    def request(self, number: int, frame: FrameType | None = None) -> None:
        first = self.requests.first is None
        self.signal = self.signal or number
        if self.requests.is_second(number):
            raise Interrupted(number)
        if first and number == signal.SIGINT and self.reminder:
            self.reminder.start()

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """With a slow env Ctrl-C would seem unheard, and the second one costs what is not yet saved."""
        message = "Stopping once the env has finished its step. Ctrl-C again quits at once."
        self.reminder = reminder = threading.Timer(PATIENCE, notify, [message])
        self.reclaim()
        try:
            yield
        finally:
            self.reminder = None
            reminder.cancel()

    @contextmanager
    def listening(self, yet: bool = True) -> Iterator[None]:
        """Only the main thread can have handlers, and nohup's choice to ignore SIGHUP stands.

        If not `yet`, the handlers stay as they are until `deferred`: so far there is nothing to save.
        """
        if threading.current_thread() is threading.main_thread():
            self.numbers = [
                number
                for number in STOPS
                if not (number.name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN)
            ]
        before = {number: signal.getsignal(number) for number in self.numbers}
        if yet:
            self.reclaim()
        try:
            yield
        finally:
            self.numbers = []
            for number, handler in before.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def reclaim(self) -> None:
        """Simulators install handlers of their own, some from C, where `getsignal` wouldn't see them."""
        for number in self.numbers:
            signal.signal(number, self.request)

    @contextmanager
    def watched(self) -> Iterator[None]:
        """A thread hears the signals too, for when our handler is replaced or native code never returns."""
        if not self.numbers:
            yield
            return
        (reader, writer), ended = socket.socketpair(), threading.Event()
        writer.setblocking(False)
        before = signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
        _wakeups.append(before)
        watcher = threading.Thread(target=self._watch, args=(reader, ended), name="signals", daemon=True)
        watcher.start()
        try:
            yield
        finally:
            signal.set_wakeup_fd(_wakeups.pop())
            ended.set()
            with writer:
                writer.shutdown(socket.SHUT_WR)
            watcher.join()

    def _watch(self, reader: socket.socket, ended: threading.Event) -> None:
        requests = Requests(self.requests.echo)
        interactive = hasattr(sys, "ps1")  # a notebook or a prompt holds more than this run
        with reader:
            while heard := reader.recv(1):
                if (number := heard[0]) in self.numbers:
                    self.signal = self.signal or number
                    if requests.is_second(number) and not interactive and not ended.wait(GRACE):
                        os._exit(128 + number)


_wakeups: list[int] = []  # the wake-up descriptors that `watched` has replaced


def _unwatch_in_child() -> None:
    """Or a child's signals would be counted as ours."""
    if _wakeups:
        signal.set_wakeup_fd(-1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unwatch_in_child)
