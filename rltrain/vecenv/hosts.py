"""Where an env lives: in this process, or in a worker. Either way, its errors come back as values."""

import atexit
import ctypes
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from multiprocessing.connection import Connection
from typing import Any

import psutil
import torch
from gymnasium.vector.utils import CloudpickleWrapper

from rltrain.base import notices
from rltrain.base.errors import ConfigError, RunError
from rltrain.config.env import EnvConfig

CLOSING_SECONDS = 10
PR_SET_PDEATHSIG = 1
STOPS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR2") if hasattr(signal, name)
]


class Host:
    """Calls methods of a runner in this process. The method `open` makes the runner."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self.make = make
        self.runner: Any = None
        self.reply: Any = None

    @property
    def is_gone(self) -> bool:
        return self.runner is None

    def send(self, method: str, *args: Any, calls: int = 1) -> None:
        """`calls` is how often the method may call the env, each time within the time limit."""
        try:
            if method == "open":
                self.reply, self.runner = None, self.make()
            else:
                self.reply = getattr(self.runner, method)(*args)
        except (Exception, SystemExit) as error:  # as when its window is closed
            self.reply = as_reply(error)

    def receive(self) -> Any:
        return self.reply

    def ask(self, method: str, *args: Any, calls: int = 1) -> Any:
        self.send(method, *args, calls=calls)
        return self.receive()

    def settle(self) -> None:
        """Wait for an answer that nobody wants any more."""

    def close(self) -> None:
        runner, self.runner = self.runner, None
        if runner is not None:
            runner.close()


class Worker(Host):
    """The same in a process of its own, so that many run at once and one that hangs can be ended."""

    def __init__(self, make: Callable[[], Any], timeout: float | None) -> None:
        super().__init__(make)
        self.timeout, self.is_busy = timeout, False
        self.process: multiprocessing.Process | None = None

    @property
    def is_gone(self) -> bool:
        return self.process is None

    def send(self, method: str, *args: Any, calls: int = 1) -> None:
        if method == "open":
            self._start()
        with suppress(OSError):  # `receive` finds it dead
            self.pipe.send_bytes(pickle.dumps((method, args), pickle.HIGHEST_PROTOCOL))
        self.is_busy, self.deadline = True, time.monotonic() + calls * (self.timeout or 0)

    def receive(self) -> Any:
        if self.process is None:
            return RunError("its worker process has ended")
        try:
            if self.timeout and not self.pipe.poll(max(0, self.deadline - time.monotonic())):
                self._kill()
                return RunError(f"it did not answer within env.timeout_seconds={self.timeout:g}")
            reply, messages = self.pipe.recv()
        except (EOFError, OSError):
            return RunError(f"its worker process died (exit code {self._kill(patience=1)})")
        self.is_busy = False
        for message in messages:
            notices.notify(message)
        return reply

    def settle(self) -> None:
        if self.process and self.is_busy and self.pipe.poll(self.timeout or CLOSING_SECONDS):
            self.receive()

    def close(self) -> None:
        if self.process and not self.is_busy:
            self.send("close")
            self.process.join(self.timeout or CLOSING_SECONDS)
        self._kill()

    def _start(self) -> None:
        self.pipe, theirs = multiprocessing.Pipe()
        # No daemon, since a daemon may have no processes of its own.
        arguments = (theirs, CloudpickleWrapper(self.make), bool(self.timeout))
        process = multiprocessing.Process(target=_serve, args=arguments)
        process.start()
        self.process = process
        atexit.register(self._kill)
        theirs.close()
        if self.timeout:
            with suppress(EOFError, OSError):
                self.pipe.recv()  # its greeting: starting Python is not the env's time

    def _kill(self, patience: float = 0) -> int | None:
        """With the processes that the env started. Gives the exit code."""
        process, self.process = self.process, None
        if process is None:
            return None
        atexit.unregister(self._kill)
        process.join(patience)
        if process.exitcode is None:
            _kill_children(process.pid)
        process.kill()
        process.join()
        self.pipe.close()
        return process.exitcode


def make_host(make: Callable[[], Any], config: EnvConfig) -> Host:
    return Worker(make, config.timeout_seconds) if config.in_workers else Host(make)


def ask_all(hosts: Sequence[Host], method: str, *args: Any) -> list[Any]:
    """Workers answer at the same time."""
    for host in hosts:
        host.send(method, *args)
    return [host.receive() for host in hosts]


def as_reply(error: BaseException) -> ConfigError | RunError:
    return error if isinstance(error, ConfigError) else RunError.of(error)


def checked(reply: Any) -> Any:
    if isinstance(reply, Exception):
        raise reply
    return reply


def _serve(pipe: Connection, make: Callable[[], Any], greets: bool) -> None:
    _outlive_stops()
    _end_with_trainer()
    torch.set_num_threads(1)  # a fork has lost the trainer's threads, and would wait for them
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=pipe.close)  # or a dead worker would seem to be alive
    host, messages = Host(make), list[str]()
    with notices.channel(messages.append), suppress(EOFError, ConnectionError), closing(host):
        if greets:
            pipe.send(None)
        while (request := pipe.recv()) != ("close", ()):
            reply = host.ask(request[0], *request[1])
            try:
                content = pickle.dumps((reply, messages), pickle.HIGHEST_PROTOCOL)
            except Exception as error:  # each object refuses in its own way
                content = pickle.dumps((RunError.of(error), messages))
            pipe.send_bytes(content)
            messages.clear()


def _outlive_stops() -> None:
    """A terminal or a scheduler signals the whole group, and a worker must last until the run is saved.

    With a handler that does nothing: the env's own processes would inherit `SIG_IGN`.
    """

    def take_stops_again() -> None:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers)

    numbers = [number for number in STOPS if signal.getsignal(number) != signal.SIG_IGN]
    for number in numbers:
        signal.signal(number, lambda *_: None)
    if hasattr(os, "register_at_fork"):  # blocked meanwhile, so that a child misses none
        os.register_at_fork(
            before=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, numbers),
            after_in_parent=lambda: signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers),
            after_in_child=take_stops_again,
        )


def _end_with_trainer() -> None:
    """However the trainer ends. On Linux the kernel sees to it, even if the env hangs holding the GIL."""

    def watch() -> None:
        trainer = multiprocessing.parent_process()
        assert trainer is not None
        trainer.join()
        _kill_children(os.getpid())
        os._exit(1)

    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    threading.Thread(target=watch, daemon=True).start()


def _kill_children(pid: int | None) -> None:
    with suppress(psutil.Error):
        for child in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                child.kill()
