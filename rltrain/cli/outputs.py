"""The file that a command was asked to write."""

import errno
import os
from pathlib import Path
from tempfile import TemporaryFile

from rich.filesize import decimal

from rltrain.errors import ConfigError


def output_file(path: Path, *suffixes: str) -> Path:
    """Refuses a file that cannot be written before the work starts, rather than after it."""
    path = path.expanduser().absolute()
    if path.suffix.lower() not in suffixes:
        raise ConfigError(f"{path.name} must end in {' or '.join(suffixes)}.")
    try:
        if path.is_dir():
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        path.parent.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}.") from None
    return path


def size_of(path: Path) -> str:
    return decimal(path.stat().st_size)
