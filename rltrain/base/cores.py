"""How many cores this process may use."""

import math
import os

from rltrain.base import cgroups


def available() -> int:
    """Within its affinity and a container's quota."""
    return max(1, int(min(len(allowed()), quota())))


def threads(cores: int) -> int:
    """How many to compute with on so many cores, unless OMP_NUM_THREADS asks for fewer."""
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cores, int(asked)) if asked.isdecimal() and int(asked) else cores


def allowed() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def quota() -> float:
    limits = cgroups.read("cpu.max") + cgroups.read("cpu.cfs_quota_us", "cpu.cfs_period_us", controller="cpu")
    return min((limit[0] / limit[1] for limit in limits if len(limit) == 2), default=math.inf)
