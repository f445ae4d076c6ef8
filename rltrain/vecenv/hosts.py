"""Where a simulator lives. `Host` keeps it in this process, and a subclass keeps it anywhere else."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Self, TypeVar, TypeVarTuple

from rltrain.base.errors import ConfigError, RunError
from rltrain.vecenv.simulator import Simulator

T = TypeVar("T")
Args = TypeVarTuple("Args")
Pending = Callable[[], T]  # gives a job's result, or raises its error
ENV_ERRORS = (Exception, SystemExit)  # an env may exit, as when its window is closed


class HostLost(RunError):
    """The machine that held an env is gone. That is no fault of the env's, so a new one always takes over."""


class Host:
    """Runs jobs, which are functions of the simulator. Elsewhere, jobs and results must be picklable."""

    simulator: Simulator

    def __init__(self, make: Callable[[], Simulator]) -> None:
        self.make = make

    @property
    def is_open(self) -> bool:
        return hasattr(self, "simulator")

    def open(self) -> Pending[None]:
        """Make the simulator, in place of any earlier one."""
        self.close()
        return lambda: setattr(self, "simulator", self.make())

    def submit(self, job: Callable[[Simulator, *Args], T], *args: *Args, calls: int = 1) -> Pending[T]:
        """`calls` is how often the job may call the env, each time within `env.timeout_seconds`."""
        return partial(job, self.simulator, *args)

    def run(self, job: Callable[[Simulator, *Args], T], *args: *Args, calls: int = 1) -> T:
        return result_of(self.submit(job, *args, calls=calls))

    @classmethod
    def wait(cls, hosts: Sequence[Self], seconds: float) -> list[Self]:
        """For `answered`. Here a job runs only when its result is asked for."""
        return list(hosts)

    def close(self) -> None:
        if self.is_open:
            vars(self).pop("simulator").close()


def reported(error: BaseException) -> ConfigError | RunError:
    """Whatever a user's code raised, as one of rltrain's errors."""
    return error if isinstance(error, ConfigError) else RunError.of(error)


def result_of(pending: Pending[T]) -> T:
    try:
        return pending()
    except ENV_ERRORS as error:
        raise reported(error) from None


def answered(hosts: Sequence[Host], seconds: float = math.inf) -> list[Host]:
    """Of hosts that each have a job, those that have done it or failed. It waits so long for the first."""
    return hosts[0].wait(hosts, seconds) if hosts else []


def run_all(hosts: Sequence[Host], job: Callable[[Simulator, *Args], T], *args: *Args) -> list[T]:
    """Workers do it at the same time."""
    return [result_of(pending) for pending in [host.submit(job, *args) for host in hosts]]
