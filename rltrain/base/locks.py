"""Locks between processes, which never outlive their holder."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import BaseFileLock, FileLock, LeaseCompromise, SoftFileLease

NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
LEASE_SECONDS = 20.0
PATIENCE = 1.5  # how many leases long to watch for one to run out


@contextmanager
def locked(file: Path, wait: bool = False) -> Iterator[None]:
    """Unless `wait`, raises `filelock.Timeout` if another process has the lock.

    Some clusters' file systems have no flock. There the holder keeps renewing a lease, and it takes
    LEASE_SECONDS to tell whether a holder on another machine is alive.
    """
    lock: BaseFileLock = FileLock(file, fallback_to_soft=False)
    try:
        lock.acquire(timeout=-1 if wait else 0)
    except OSError as error:
        if error.errno not in NO_FLOCK:
            raise
        file.touch()
        lock = SoftFileLease(f"{file}.lease", lease_duration=LEASE_SECONDS, on_compromise=_exit_at_once)
        lock.acquire(timeout=-1 if wait else PATIENCE * LEASE_SECONDS)
    try:
        yield
    finally:
        lock.release()


def _exit_at_once(loss: LeaseCompromise) -> None:
    """This process was frozen for so long that another took the lease. Both must not write."""
    try:
        print(f"error: This process has lost its lock, {loss.lock_file}.", file=sys.stderr, flush=True)
    finally:
        os._exit(1)
