"""The part that runs on a Dask worker: an actor that keeps one env in a process of its own.

So envs do not share generators or a working folder, and one that hangs or crashes takes no other along.
Jobs and results pass through as bytes, and the Dask worker never imports the user's code.
"""

import asyncio
import multiprocessing
import pickle
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from multiprocessing.util import Finalize
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rltrain.base.errors import ConfigError, RunError
from rltrain.base.loading import extend_path
from rltrain.vecenv.cluster.sources import Places
from rltrain.vecenv.simulator import Simulator
from rltrain.vecenv.workers import WorkerHost, kill_children

_starting = threading.Lock()  # or one env's process would inherit another's end of a pipe


class ChildHost(WorkerHost):
    # Dask would have each import torch anew.
    start_method = "fork" if sys.platform == "linux" else "spawn"

    def __init__(self, timeout: float | None) -> None:
        super().__init__(partial(_make, b"", []), timeout)
        self.messages: list[str] = []

    def notify(self, message: str) -> None:
        self.messages.append(message)


class RemoteEnv:
    """Its methods are coroutines, since Dask runs the plain methods of all actors on a single thread."""

    def __init__(self, timeout: float | None) -> None:
        self.host, self.folder = ChildHost(timeout), TemporaryDirectory(prefix="rltrain-")
        self.thread = ThreadPoolExecutor(1, "env")  # on Linux the env's process ends with it
        # Dask drops the actor when its trainer has gone. A worker that exits would wait for its children.
        Finalize(self, _discard, (self.thread, self.host), exitpriority=0)

    async def unpack(self, sources: bytes) -> Places:
        return pickle.loads(sources).unpack(Path(self.folder.name))

    async def open(self, make: bytes, folders: list[str]) -> bytes:
        def work() -> None:
            self.host.make = partial(_make, make, folders)
            with _starting:
                multiprocessing.current_process().daemon = False  # as Dask starts it, it may have no children
                opened = self.host.open()
            opened()

        return await self._answer(work)

    async def run(self, request: bytes, calls: int) -> bytes:
        return await self._answer(lambda: self.host.submit(_run, request, calls=calls)())

    async def close(self) -> bytes:
        if self.host.is_busy and (process := self.host.process):
            kill_children(process.pid)
            process.kill()  # the thread is waiting for it
        return await self._answer(self.host.close)

    async def _answer(self, work: Callable[[], Any]) -> bytes:
        """The result or the error, the notices, and whether the env's process lives."""
        result, error = None, None
        try:
            result = await asyncio.get_running_loop().run_in_executor(self.thread, work)
        except (ConfigError, RunError) as caught:
            error = caught
        except OSError as caught:
            error = RunError(f"its Dask worker failed with {caught!r}")
        messages, self.host.messages = self.host.messages, []
        return pickle.dumps((result, error, messages, self.host.is_open))


def _discard(thread: ThreadPoolExecutor, host: ChildHost) -> None:
    with suppress(RuntimeError):  # Python is exiting, which kills it
        thread.submit(host.close)
    thread.shutdown(wait=False)


def _make(make: bytes, folders: list[str]) -> Simulator:
    extend_path(folders)
    return pickle.loads(make)()


def _run(simulator: Simulator, request: bytes) -> bytes:
    job, args = pickle.loads(request)
    return pickle.dumps(job(simulator, *args), pickle.HIGHEST_PROTOCOL)
