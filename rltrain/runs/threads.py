"""PyTorch's threads, on cores that other processes may want too.

Idle OpenMP threads spin, which is fastest on free cores and many times slower on shared ones. Using fewer
threads would change how torch rounds, so the number stays and the spinning stops: GNU OpenMP hardly spins
while it holds more threads than there are CPUs (see GOMP_SPINCOUNT in its manual).
"""

import ctypes
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import torch

from rltrain.base import cores

INTERVAL = 0.25  # seconds between looks at the load
TOLERATED = 0.2  # cores that may be wanted beyond those there are


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before, ended = torch.get_num_threads(), threading.Event()
    torch.set_num_threads(count)
    follower = threading.Thread(target=_follow_load, args=(count, ended), name="load", daemon=True)
    if count > 1 and sys.platform == "linux" and hasattr(_torch_library(), "GOMP_parallel"):
        follower.start()
    try:
        yield
    finally:
        ended.set()
        if follower.is_alive():
            follower.join()
        torch.set_num_threads(before)


def _follow_load(count: int, ended: threading.Event) -> None:
    cpus, over_quota = cores.allowed(), count > cores.quota()
    release: threading.Event | None = None
    used, since = _seconds_of_others(cpus), time.monotonic()
    while not ended.wait(INTERVAL):
        used_before, before, used, since = used, since, _seconds_of_others(cpus), time.monotonic()
        crowded = over_quota or count + (used - used_before) / (since - before) > len(cpus) + TOLERATED
        if crowded and not release:
            release = threading.Event()
            spare = max(1, len(cpus) - count + 1)
            threading.Thread(target=_hold_threads, args=(spare, release), name="spare", daemon=True).start()
        elif release and not crowded:
            release.set()
            release = None
    if release:
        release.set()


def _seconds_of_others(cpus: set[int]) -> float:
    times = (each for cpu, each in enumerate(psutil.cpu_times(percpu=True)) if cpu in cpus)
    return sum(each.user + each.nice + each.system for each in times) - time.process_time()


def _hold_threads(spare: int, release: threading.Event) -> None:
    """OpenMP keeps a team's threads, asleep, until the thread that started the team ends."""
    _torch_library().GOMP_parallel(ctypes.CDLL(None).getpid, None, 1 + spare, 0)
    release.wait()


def _torch_library() -> ctypes.CDLL:
    """It gives the symbols of the libraries that it was linked with, OpenMP among them."""
    return ctypes.CDLL(torch._C.__file__)
