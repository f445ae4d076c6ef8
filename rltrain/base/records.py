"""What rltrain remembers for this user, outside every folder that they might share or receive."""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs

from rltrain.base.errors import ConfigError

_unwritten: set[Path] = set()  # where the home cannot be written, a record lasts as long as the process


def folder(name: str) -> Path:
    return Path(os.environ.get("RLTRAIN_HOME") or platformdirs.user_data_dir("rltrain")).absolute() / name


def add(kind: str, content: Any) -> None:
    """Remember bytes or plain data. Only a hash is kept, as an empty file's name, so writers need no lock."""
    file = _file(kind, content)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    except OSError:
        _unwritten.add(file)


def has(kind: str, content: Any) -> bool:
    file = _file(kind, content)
    with suppress(OSError):
        if file.exists():
            return True
    return file in _unwritten


def add_output(content: bytes) -> None:
    add("outputs", content)


def check_replaceable(path: Path) -> None:
    """Only a file that is empty, or just as rltrain wrote it for this user."""
    if path.is_file() and path.stat().st_size and not has("outputs", path.read_bytes()):
        raise ConfigError(
            f"{path} exists, and rltrain has no record of writing it. Delete it, or choose another name."
        )


def _file(kind: str, content: Any) -> Path:
    data = content if isinstance(content, bytes) else json.dumps(content, default=str).encode()
    return folder(kind) / hashlib.sha256(data).hexdigest()
