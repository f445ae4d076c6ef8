"""Refusing a buffer that cannot fit, at the start instead of hours in."""

import psutil

from rltrain.base import cgroups
from rltrain.base.errors import ConfigError


def available() -> int:
    """Free memory in bytes, within `ulimit -v` and the limits of a container or a cluster's job."""
    process = psutil.Process()
    used = process.memory_info()
    limits = cgroups.read("memory.max") + cgroups.read("memory.limit_in_bytes", controller="memory")
    free = [psutil.virtual_memory().available, *(limit - used.rss for (limit,) in limits)]
    if psutil.LINUX and (address_space := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        free.append(address_space - used.vms)
    return min(free)


def check_fits(capacity: int | None, needed: int) -> None:
    free = available()
    if capacity and needed > free:
        fits = int(float(f"{0.8 * capacity * max(free, 0) / needed:.2g}"))
        raise ConfigError(
            f"buffer.capacity={capacity} needs {needed / 1e9:.1f} GB of memory, "
            f"and {free / 1e9:.1f} GB is available. buffer.capacity={fits} would fit."
        )
