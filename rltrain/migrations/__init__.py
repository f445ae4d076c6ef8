"""Bringing what earlier releases stored into today's form, which is all that schemas and loaders know.

A change to what a released config or checkpoint holds raises `FORMAT`, adds a step to configs.py and to
checkpoints.py, and stores runs of the new format with tests/store_run.py. Stored runs never change.
"""

from pathlib import Path
from typing import Any

from rltrain.base.errors import ConfigError

FORMAT = 2


class NewerFormatError(ConfigError):
    pass


def versions_from(stored: Any, file: Path) -> range:
    """The formats that a file's content has yet to be upgraded from."""
    if not isinstance(stored, int) or stored < 1:
        raise ConfigError(f"{file} is not from rltrain: its format is {stored}.")
    if stored > FORMAT:
        raise NewerFormatError(
            f"{file} has format version {stored}, and this rltrain reads up to {FORMAT}. Upgrade rltrain."
        )
    return range(stored, FORMAT)
