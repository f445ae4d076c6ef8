"""A simulator on a worker of a Dask scheduler."""

import math
import pickle
from collections.abc import Sequence
from concurrent import futures
from contextlib import suppress
from functools import partial
from typing import Any, Self

from gymnasium.vector.utils import CloudpickleWrapper

from rltrain.base import waits
from rltrain.base.errors import ConfigError, RunError
from rltrain.base.notices import notify
from rltrain.config.env import EnvConfig
from rltrain.vecenv.cluster.connection import LOOK_SECONDS, Connection
from rltrain.vecenv.cluster.remote import RemoteEnv
from rltrain.vecenv.cluster.sources import Places, Sources
from rltrain.vecenv.failures import EnvFailure
from rltrain.vecenv.hosts import Args, Host, HostLost, Pending
from rltrain.vecenv.simulator import Simulator
from rltrain.vecenv.workers import CLOSING_SECONDS

ATTEMPTS = 3  # at making an env, each on a worker that is lost meanwhile


class ClusterHost(Host):
    def __init__(self, make: "partial[Simulator]", config: EnvConfig) -> None:
        super().__init__(make)
        self.maker, self.config = make, config
        self.connection: Connection | None = None
        self.worker, self.places = "", Places({}, [], config.folder)
        self.actor: Any = None
        self.is_running = False  # the env's process
        self.job: futures.Future[bytes] = futures.Future()

    @property
    def is_open(self) -> bool:
        return self.is_running

    def open(self) -> Pending[None]:
        self.connection = self.connection or Connection.acquire(str(self.config.cluster))
        self._leave()
        modules = [getattr(part, "__module__", "") for part in self.maker.args if callable(part)]
        key = repr((self.config.id, self.config.wrappers, self.config.kwargs, self.config.folder, modules))
        if key not in self.connection.sources:
            self.connection.sources[key] = pickle.dumps(Sources.of(self.config, modules))
        self.sources = self.connection.sources[key]
        if not (self.connection.workers or self.connection.is_lost):
            notify(f"Waiting for a worker to join the Dask scheduler at {self.config.cluster}.")
        self.job, self.is_running = self.connection.start(self._open(self.connection)), True
        return self._await_opening

    def submit(self, job: Any, *args: *Args, calls: int = 1) -> Pending[Any]:
        if not (self.connection and self.actor):
            return partial(_raise, HostLost("its Dask worker was lost"))
        request = pickle.dumps((job, self._as_there(args)), pickle.HIGHEST_PROTOCOL)
        self.job = self.connection.start(self._call("run", request, calls))
        return lambda: pickle.loads(self._receive())

    @classmethod
    def wait(cls, hosts: Sequence[Self], seconds: float) -> list[Self]:
        timeout = None if seconds == math.inf else seconds
        futures.wait([host.job for host in hosts], timeout, futures.FIRST_COMPLETED)
        return [host for host in hosts if host.job.done()]

    def close(self) -> None:
        if self.connection:
            self._leave()
            self.connection.release()
            self.connection = None

    def _await_opening(self) -> None:
        assert self.connection
        with waits.Wait("Waiting for the Dask cluster"):
            while not futures.wait([self.job], LOOK_SECONDS).done:
                if not self.connection.workers and waits.run_must_end():
                    self._leave()
                    raise EnvFailure(
                        f"The Dask scheduler at {self.config.cluster} had no workers when the run was "
                        "stopped or its time ran out."
                    )
                waits.tick(0)
        self._receive()

    def _receive(self) -> Any:
        try:
            answer = self.job.result()
        except RunError:
            self.is_running = False
            raise
        result, error, messages, self.is_running = pickle.loads(answer)
        for message in messages:
            notify(message)
        if error:
            raise error
        return result

    def _leave(self) -> None:
        """Closes the env, if its worker still answers."""
        assert self.connection
        self.job.cancel()
        with suppress(RunError, TimeoutError):
            self.connection.start(self._drop()).result(2 * (self.config.timeout_seconds or CLOSING_SECONDS))
        self.is_running = False

    def _as_there(self, args: Sequence[Any]) -> list[Any]:
        return [self.places.config_there(arg) if isinstance(arg, EnvConfig) else arg for arg in args]

    async def _open(self, connection: Connection) -> bytes:
        for _ in range(ATTEMPTS):
            self.worker = await connection.place()
            with suppress(HostLost):
                await self._make_actor(connection)
                self.places = await self._call("unpack", self.sources)
                make: Any = partial(self.maker.func, *self._as_there(self.maker.args))
                return await self._call("open", pickle.dumps(CloudpickleWrapper(make)), self.places.folders)
            await self._drop()
        raise HostLost(f"{ATTEMPTS} Dask workers in a row were lost as they made the env")

    async def _make_actor(self, connection: Connection) -> None:
        async def made() -> Any:
            timeout, only = self.config.timeout_seconds, [self.worker]
            return await connection.client.submit(RemoteEnv, timeout, actor=True, pure=False, workers=only)

        try:
            self.actor = await connection.answer_of(self.worker, made())
        except HostLost:
            raise
        except Exception as error:
            raise ConfigError(
                f"The Dask cluster at {self.config.cluster} cannot hold an env ({error!r}). Its scheduler "
                "and workers need the same Python and rltrain as this machine."
            ) from None

    async def _call(self, method: str, *args: Any) -> Any:
        assert self.connection
        try:
            return await self.connection.answer_of(self.worker, getattr(self.actor, method)(*args))
        except (OSError, RuntimeError):  # Dask's words for a lost actor; an env's own errors come as bytes
            self.actor = None
            raise HostLost(f"its Dask worker, {self.worker}, was lost") from None

    async def _drop(self) -> None:
        assert self.connection
        try:
            if self.actor:
                await self._call("close")
        finally:
            self.connection.envs[self.worker] -= 1
            self.worker, self.actor = "", None


def _raise(error: RunError) -> None:
    raise error
