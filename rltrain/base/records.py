"""What rltrain remembers for this user, outside every folder that they might share or receive."""

import hashlib
import json
import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs

from rltrain.base.errors import ConfigError, RunError


def folder(kind: str) -> Path:
    """Where to write records of this kind. It exists, and only this user can enter it."""
    with suppress(OSError):
        (_home() / kind).mkdir(0o700, parents=True, exist_ok=True)
        if os.access(_home() / kind, os.W_OK):
            return _home() / kind
    _spare_home().mkdir(0o700, exist_ok=True)
    if not _is_private(_spare_home()):
        raise RunError(f"Cannot write in {_home()}. Set RLTRAIN_HOME to a folder of your own.")
    (_spare_home() / kind).mkdir(0o700, exist_ok=True)
    return _spare_home() / kind


def find(kind: str, pattern: str) -> list[Path]:
    """The records of this kind whose names match."""
    homes = [_home(), _spare_home()] if _is_private(_spare_home()) else [_home()]
    found: list[Path] = []
    for home in homes:
        with suppress(OSError):
            found += sorted((home / kind).glob(pattern))
    return found


def add(kind: str, content: Any) -> None:
    """Remember bytes or plain data. Only a hash is kept, as an empty file's name, so writers need no lock."""
    with suppress(OSError):  # a full disk costs the record, and not the run
        (folder(kind) / _digest(content)).touch()


def has(kind: str, content: Any) -> bool:
    return bool(find(kind, _digest(content)))


def add_output(content: bytes) -> None:
    add("outputs", content)


def check_replaceable(path: Path) -> None:
    """Only a file that is empty, or just as rltrain wrote it for this user."""
    if path.is_file() and path.stat().st_size and not has("outputs", path.read_bytes()):
        raise ConfigError(
            f"{path} exists, and rltrain has no record of writing it. Delete it, or choose another name."
        )


def _home() -> Path:
    return Path(os.environ.get("RLTRAIN_HOME") or platformdirs.user_data_dir("rltrain")).absolute()


def _spare_home() -> Path:
    """For a home that cannot be written, as in some containers."""
    return Path(tempfile.gettempdir(), f"rltrain-{_digest([_user(), _home()])[:16]}")


def _user() -> int:
    """0 on Windows, as for its files. Each user has a temporary folder of their own there."""
    return os.getuid() if hasattr(os, "getuid") else 0


def _is_private(path: Path) -> bool:
    """Anyone could have put a folder of that name among the temporary files."""
    return os.path.lexists(path) and path.lstat().st_uid == _user()


def _digest(content: Any) -> str:
    data = content if isinstance(content, bytes) else json.dumps(content, default=str).encode()
    return hashlib.sha256(data).hexdigest()
