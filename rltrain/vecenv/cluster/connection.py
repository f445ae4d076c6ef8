"""The link to a Dask scheduler, which all of a process's envs on that cluster share."""

import asyncio
import os
import threading
from collections import Counter
from collections.abc import Awaitable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, ClassVar

from rltrain.base.errors import ConfigError, require
from rltrain.config.env import MOST_ENVS
from rltrain.vecenv.failures import EnvFailure
from rltrain.vecenv.hosts import HostLost, T

CONNECT_SECONDS = 5.0
SILENT_SECONDS = 60.0  # after which a scheduler counts as lost
LOOK_SECONDS = 0.5  # between two looks at its list of workers
QUEUE_SECONDS = 600.0  # that a cluster may be without workers


class Connection:
    """Dask's client is asynchronous, and runs on a thread of its own. Its coroutines belong there."""

    _shared: ClassVar[dict[tuple[int, str], "Connection"]] = {}

    def __init__(self, address: str) -> None:
        self.address, self.users = address, 0
        self.workers: dict[str, int] = {}  # their threads, by address
        self.envs = Counter[str]()  # on each of them
        self.sources: dict[str, bytes] = {}  # read once, so that an edit does not reach a run under way
        self.is_lost = False
        self.distributed = require("distributed", "cluster")
        self.loop = asyncio.new_event_loop()
        self.thread = threading.Thread(target=self.loop.run_forever, name="dask", daemon=True)
        self.thread.start()
        try:
            self.start(self._connect()).result()
        except BaseException:
            self._close()
            raise

    @classmethod
    def acquire(cls, address: str) -> "Connection":
        key = os.getpid(), address  # a fork has lost the thread
        if key not in cls._shared:
            cls._shared[key] = cls(address)
        cls._shared[key].users += 1
        return cls._shared[key]

    def release(self) -> None:
        self.users -= 1
        if not self.users:
            del self._shared[os.getpid(), self.address]
            self._close()

    def start(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self.loop)

    async def place(self) -> str:
        """The worker with the fewest envs for each thread. The caller takes its env off `envs` again."""
        await self._look()
        deadline = self.loop.time() + QUEUE_SECONDS
        while not self.workers:
            if self.is_lost:
                raise EnvFailure(
                    f"The Dask scheduler at {self.address} was lost. Resume with a new one's address "
                    "in env.cluster, or with env.cluster=null."
                )
            if self.loop.time() > deadline:
                raise EnvFailure(
                    f"The Dask scheduler at {self.address} has had no workers for {QUEUE_SECONDS:g} seconds."
                )
            await asyncio.sleep(LOOK_SECONDS)
        worker = min(self.workers, key=lambda each: (self.envs[each] + 1) / self.workers[each])
        self.envs[worker] += 1
        return worker

    async def answer_of(self, worker: str, call: Awaitable[T]) -> T:
        """Dask itself would wait for a lost worker to come back."""
        task = asyncio.ensure_future(call)
        try:
            while worker in self.workers:
                if (await asyncio.wait([task], timeout=LOOK_SECONDS))[0]:
                    if task.cancelled():
                        break
                    return task.result()
        finally:
            task.cancel()
        raise HostLost(f"its Dask worker, {worker}, was lost")

    async def _connect(self) -> None:
        try:
            self.client = self.distributed.Client(
                self.address, asynchronous=True, direct_to_workers=True, connection_limit=2 * MOST_ENVS
            )
            async with asyncio.timeout(CONNECT_SECONDS):
                await self.client
        except (OSError, ValueError) as error:  # a timeout is an OSError
            reason = "does not answer" if isinstance(error, OSError) else f"cannot be used ({error})"
            raise ConfigError(
                f"env.cluster={self.address} {reason}. Give the address of a running Dask scheduler, as in "
                "tcp://HOST:8786. With env.cluster=null, the envs run on this machine."
            ) from None
        await self._look()
        self.watcher = asyncio.create_task(self._watch())

    async def _watch(self) -> None:
        while not self.is_lost:
            await asyncio.sleep(LOOK_SECONDS)
            await self._look()

    async def _look(self) -> None:
        with suppress(OSError):
            if self.client.status == "running" and not self.is_lost:
                look = asyncio.ensure_future(self.client.nthreads())
                deadline = self.loop.time() + SILENT_SECONDS
                while self.client.status == "running" and self.loop.time() < deadline:
                    if (await asyncio.wait([look], timeout=LOOK_SECONDS))[0]:
                        self.workers = look.result()
                        return
                look.cancel()
        self.workers, self.is_lost = {}, True

    def _close(self) -> None:
        async def leave() -> None:
            with suppress(AttributeError, OSError):  # there is no client, or no answer
                async with asyncio.timeout(CONNECT_SECONDS):
                    await self.client.close()
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)

        self.start(leave()).result()
        self.loop.call_soon_threadsafe(self.loop.stop)
        self.thread.join()
        self.loop.close()
