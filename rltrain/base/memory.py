"""Refusing a buffer that cannot fit, at the start instead of hours in."""

from pathlib import Path

import psutil

from rltrain.base.errors import ConfigError

CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


def available() -> int:
    """Free memory in bytes, within the limits of a container or a cluster's job."""
    used = psutil.Process().memory_info().rss
    return min([psutil.virtual_memory().available, *(limit - used for limit in _cgroup_limits())])


def _cgroup_limits() -> list[int]:
    lines = MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else []
    groups = [Path(line.split(":", 2)[2].lstrip("/")) for line in lines]
    folders = {Path(), *groups, *(parent for group in groups for parent in group.parents)}
    files = [CGROUPS / folder / "memory.max" for folder in folders]
    files += [CGROUPS / "memory" / folder / "memory.limit_in_bytes" for folder in folders]
    return [int(text) for file in files if file.exists() and (text := file.read_text().strip()).isdigit()]


def check_fits(capacity: int | None, needed: int) -> None:
    free = available()
    if capacity and needed > free:
        fits = int(float(f"{0.8 * capacity * max(free, 0) / needed:.2g}"))
        raise ConfigError(
            f"buffer.capacity={capacity} needs {needed / 1e9:.1f} GB of memory, "
            f"and {free / 1e9:.1f} GB is available. buffer.capacity={fits} would fit."
        )
