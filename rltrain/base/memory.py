"""Refusing a buffer that cannot fit, at the start instead of hours in."""

import math

import psutil

from rltrain.base import cgroups
from rltrain.base.errors import ConfigError, RunError

LIBRARIES = 1.2e9  # bytes of address space that a small run maps, with PyTorch's CPU build on two cores


def available() -> int:
    """Free memory in bytes, within `ulimit -v` and the limits of a container or a cluster's job."""
    used = psutil.Process().memory_info()
    limits = cgroups.read("memory.max") + cgroups.read("memory.limit_in_bytes", controller="memory")
    free = [psutil.virtual_memory().available, *(limit - used.rss for (limit,) in limits)]
    return int(min(*free, _address_space() - used.vms))


def check_address_space() -> None:
    """Under a lower limit, libraries fail to load with errors that name no cause, or retry for ever."""
    if (limit := _address_space()) < LIBRARIES:
        raise RunError(
            f"ulimit -v allows {limit / 1e9:.1f} GB of memory, and the libraries alone need "
            f"{LIBRARIES / 1e9:.1f} GB or more. Raise the limit."
        )


def _address_space() -> float:
    limit = psutil.Process().rlimit(psutil.RLIMIT_AS)[0] if psutil.LINUX else -1
    return math.inf if limit < 0 else limit


def check_fits(capacity: int | None, needed: int) -> None:
    free = available()
    if capacity and needed > free:
        fits = int(float(f"{0.8 * capacity * max(free, 0) / needed:.2g}"))
        raise ConfigError(
            f"buffer.capacity={capacity} needs {needed / 1e9:.1f} GB of memory, "
            f"and {free / 1e9:.1f} GB is available. buffer.capacity={fits} would fit."
        )
