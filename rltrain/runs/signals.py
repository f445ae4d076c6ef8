"""Turning a signal into a stop at the end of the cycle."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

# SIGHUP comes when a terminal closes, and SIGUSR2 before a Slurm job's time is up.
STOPS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR2") if hasattr(signal, name)
]
PATIENCE = 1.0  # seconds that a stop may take without a word


class Stop:
    signal: int | None = None
    reminder: threading.Timer | None = None

    def request(self, number: int, frame: FrameType | None = None) -> None:
        if self.signal is not None and number == signal.SIGINT:
            raise KeyboardInterrupt
        first, self.signal = self.signal is None, self.signal or number
        if first and number == signal.SIGINT and self.reminder:
            self.reminder.start()

    @contextmanager
    def announced(self, notice: Callable[[str], None]) -> Iterator[None]:
        """With a slow env Ctrl-C would seem unheard, and the second one costs what is not yet saved."""
        message = "Stopping at the end of this cycle, to save. Ctrl-C again quits at once."
        self.reminder = reminder = threading.Timer(PATIENCE, notice, [message])
        try:
            yield
        finally:
            self.reminder = None
            reminder.cancel()

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Only the main thread can have handlers, and nohup's choice to ignore SIGHUP stands."""
        numbers = STOPS if threading.current_thread() is threading.main_thread() else []
        ignored = [
            number
            for number in numbers
            if number.name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN
        ]
        before = {number: signal.signal(number, self.request) for number in numbers if number not in ignored}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
