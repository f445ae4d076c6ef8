"""The file that a command was asked to write."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile

from rich.filesize import decimal

from rltrain.base import records
from rltrain.base.errors import ConfigError, RunError
from rltrain.base.files import atomic


def output_file(path: Path, *suffixes: str) -> Path:
    """Refuses a file that cannot be written before the work starts, rather than after it."""
    path = path.expanduser().absolute()
    if path.suffix.lower() not in suffixes:
        raise ConfigError(f"{path.name} must end in {' or '.join(suffixes)}.")
    try:
        if path.is_dir():
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        records.check_replaceable(path)
        TemporaryFile(dir=next(folder for folder in path.parents if folder.exists())).close()
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}.") from None
    return path


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(f"Cannot write {path}: {error.strerror or error}.") from None


def write(path: Path, content: bytes) -> None:
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic(path) as file:
            file.write(content)
        records.add_output(content)


def size_of(path: Path) -> str:
    return decimal(path.stat().st_size)
