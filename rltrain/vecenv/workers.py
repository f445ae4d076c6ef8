"""A simulator in a process of its own, so that many run at once and one that hangs can be ended."""

import atexit
import ctypes
import gc
import math
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import partial
from multiprocessing.connection import Connection, wait
from typing import Any, Self

import psutil
import torch
from gymnasium.vector.utils import CloudpickleWrapper

from rltrain.base import notices
from rltrain.base.errors import RunError
from rltrain.base.garbage import collector_paused
from rltrain.vecenv.hosts import ENV_ERRORS, Args, Host, Pending, T, reported
from rltrain.vecenv.simulator import Simulator

CLOSING_SECONDS = 10
PR_SET_PDEATHSIG = 1
STOPS = [
    getattr(signal, name)
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR2", "SIGBREAK")
    if hasattr(signal, name)
]
_threaded: set[str] = set()  # envs whose threads live on in this process


def count_threads() -> int:
    return psutil.Process().num_threads()


def may_fork(env: str, threads_before: int) -> bool:
    """For an env that has run here, and is closed. A fork would wait for ever for any threads it left."""
    if count_threads() > threads_before and multiprocessing.get_context().get_start_method() == "fork":
        _threaded.add(env)
    if env in _threaded:
        notices.notify(
            "The env keeps threads of its own, so it stays in this process. To run copies side by side, "
            "set env.workers=true and env.num_envs."
        )
    return env not in _threaded


class WorkerHost(Host):
    start_method: str | None = None  # the platform's

    def __init__(self, make: Callable[..., Any], timeout: float | None, *shared: Any) -> None:
        """`shared` are arguments for `make` that only multiprocessing can pickle, such as a `RawArray`."""
        super().__init__(make)
        self.timeout, self.shared, self.is_busy = timeout, shared, False
        self.process: Any = None

    @property
    def is_open(self) -> bool:
        return self.process is not None

    def open(self) -> Pending[None]:
        self.close()
        # A process that is forked once CUDA has started cannot use it.
        context: Any = multiprocessing.get_context(
            "spawn" if torch.cuda.is_initialized() else self.start_method
        )
        self.pipe, theirs = context.Pipe()
        make: Any = self.make
        # No daemon, since a daemon may have no processes of its own.
        arguments = theirs, CloudpickleWrapper(make), self.shared, bool(self.timeout)
        process = context.Process(target=_serve, args=arguments)
        with collector_paused():  # until the worker has set aside what it inherits
            process.start()
        self.process = process
        atexit.register(self._kill)
        theirs.close()
        if self.timeout:
            with suppress(EOFError, OSError):
                self.pipe.recv()  # its greeting: starting Python is not the env's time
        self._expect(1)
        return self._receive

    def submit(self, job: Callable[[Simulator, *Args], T], *args: *Args, calls: int = 1) -> Pending[T]:
        if self.is_busy:  # with an answer that nobody wants any more
            with suppress(Exception):
                self._receive()
        with suppress(OSError):  # `_receive` finds it dead
            self.pipe.send_bytes(pickle.dumps((job, args), pickle.HIGHEST_PROTOCOL))
        self._expect(calls)
        return self._receive

    @classmethod
    def wait(cls, hosts: Sequence[Self], seconds: float) -> list[Self]:
        if ended := [host for host in hosts if not host.is_open]:
            return ended
        seconds = min(seconds, min(host.deadline for host in hosts) - time.monotonic())
        ready = set(wait([host.pipe for host in hosts], None if seconds == math.inf else max(0, seconds)))
        now = time.monotonic()
        return [host for host in hosts if host.pipe in ready or host.deadline <= now]

    def close(self) -> None:
        if self.process and self.is_busy and self.pipe.poll(1):
            with suppress(Exception):
                self._receive()
        if self.process and not self.is_busy:
            with suppress(OSError):
                self.pipe.send(None)
            self.process.join(self.timeout or CLOSING_SECONDS)
        self._kill()

    def notify(self, message: str) -> None:
        notices.notify(message)

    def _expect(self, calls: int) -> None:
        self.is_busy, self.deadline = (
            True,
            time.monotonic() + (calls * self.timeout if self.timeout else math.inf),
        )

    def _receive(self) -> Any:
        if self.process is None:
            raise RunError("its worker process has ended")
        try:
            if self.timeout and not self.pipe.poll(max(0, self.deadline - time.monotonic())):
                self._kill()
                raise RunError(f"it did not answer within env.timeout_seconds={self.timeout:g}")
            result, error, messages = self.pipe.recv()
        except (EOFError, OSError):
            raise RunError(f"its worker process died (exit code {self._kill(patience=1)})") from None
        self.is_busy = False
        for message in messages:
            self.notify(message)
        if error:
            raise error
        return result

    def _kill(self, patience: float = 0) -> int | None:
        """With the processes that the env started. Gives the exit code."""
        process, self.process = self.process, None
        if process is None:
            return None
        atexit.unregister(self._kill)
        process.join(patience)
        if process.exitcode is None:
            kill_children(process.pid)
        process.kill()
        process.join()
        self.pipe.close()
        return process.exitcode


def _serve(pipe: Connection, make: Any, shared: tuple[Any, ...], greets: bool) -> None:
    # Freeing the trainer's garbage, such as an ONNX session, would wait for threads that a fork has lost.
    gc.freeze()
    gc.enable()
    _outlive_stops()
    _end_with_trainer()
    torch.set_num_threads(1)  # a fork has lost the trainer's threads, and would wait for them
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=pipe.close)  # or a dead worker would seem to be alive
    host, messages = Host(partial(make.fn, *shared)), list[str]()

    def answer(pending: Pending[Any]) -> None:
        try:
            content = pickle.dumps((pending(), None, messages), pickle.HIGHEST_PROTOCOL)
        except ENV_ERRORS as error:
            content = pickle.dumps((None, reported(error), messages))
        pipe.send_bytes(content)
        messages.clear()

    with notices.channel(messages.append), suppress(EOFError, ConnectionError), closing(host):
        if greets:
            pipe.send(None)
        answer(host.open())
        while request := pipe.recv():
            answer(host.submit(request[0], *request[1]))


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
        kill_children(os.getpid())
        os._exit(1)

    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    threading.Thread(target=watch, daemon=True).start()


def kill_children(pid: int | None) -> None:
    with suppress(psutil.Error):
        for child in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                child.kill()
