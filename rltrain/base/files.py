"""Files that are either whole or absent."""

import errno
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import platformdirs

if sys.platform != "win32":
    import fcntl

WINDOWS = sys.platform == "win32"
RETRIES = (0.01, 0.03, 0.1, 0.3, 1, 3)  # seconds


@contextmanager
def atomic(path: Path, durable: bool = True) -> Iterator[IO[bytes]]:
    """`path` changes only once all of it is written. If `durable`, that survives a power cut too."""
    partial = path.with_name(f"{path.name}.partial")
    try:
        partial.unlink(missing_ok=True)  # it may be a link, in a folder from someone else
        with partial.open("xb") as file:
            yield file
            file.flush()
            if durable:
                _flush_to_drive(file.fileno())
        replace(partial, path, durable)
    except BaseException:
        with suppress(OSError):
            partial.unlink()
        raise


def write_text(path: Path, text: str, durable: bool = True) -> None:
    with atomic(path, durable) as file:
        file.write(text.encode())


def replace(source: Path, target: Path, durable: bool = True) -> None:
    """Rename within a folder. Windows refuses while a reader or a virus scanner has either file open."""
    if WINDOWS:
        for seconds in RETRIES:
            with suppress(PermissionError):
                source.replace(target)
                return
            time.sleep(seconds)
    source.replace(target)
    if durable:
        sync_folder(target.parent)


def sync(path: Path) -> None:
    with path.open("ab") as file:
        _flush_to_drive(file.fileno())


def sync_folder(folder: Path) -> None:
    """Puts a new name on disk. Windows and some network file systems cannot sync a folder."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            _flush_to_drive(descriptor)
        finally:
            os.close(descriptor)


def _flush_to_drive(descriptor: int) -> None:
    if not WINDOWS and hasattr(fcntl, "F_FULLFSYNC"):  # macOS, whose fsync stops at the drive's cache
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.EINVAL, errno.ENOTTY):  # as on a network share
                raise
    os.fsync(descriptor)


def keep_copy(path: Path, label: str) -> Path:
    """Copy `name.ext` to `name-label.ext`, with a number added if a different file has that name."""
    content = path.read_bytes()
    copy, count = path.with_stem(f"{path.stem}-{label}"), 1
    while copy.exists() and copy.read_bytes() != content:
        count += 1
        copy = path.with_stem(f"{path.stem}-{label}-{count}")
    with atomic(copy) as file:
        file.write(content)
    return copy


def cache_folder() -> Path | None:
    """Where compiled code can be kept between runs, or None if that folder cannot be written."""
    folder = Path(os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("rltrain")).absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return None
    return folder
