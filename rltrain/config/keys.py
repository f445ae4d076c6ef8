"""Dotted keys, and the overrides that set them."""

from functools import lru_cache
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException

from rltrain.errors import ConfigError

PATH_KEYS = ("hydra.run.dir", "hydra.sweep.dir", "init_from", "env.id")


def flatten_keys(tree: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        nested = isinstance(value, dict) and value
        flat |= flatten_keys(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value}
    return flat


def quoted(text: str) -> str:
    if text[:1] in ("'", '"'):
        return text
    return "'" + text.replace("'", "\\'") + "\\" * (len(text) - len(text.rstrip("\\"))) + "'"


def as_typed(override: str, sweep: bool = False) -> str:
    """Mend what Hydra's grammar would refuse: spaces, accents and brackets in a path, and new env.kwargs."""
    key, equals, value = override.partition("=")
    if not equals and not key.startswith("~"):
        raise ConfigError(f"Expected key=value, not {override}. See `rltrain --help`.")
    key = f"++{key}" if key.startswith("env.kwargs") else key
    if equals and (not _parses(f"{key}={value}") or (key in PATH_KEYS and value != "null")):
        listed = sweep and not key.startswith("hydra.") and value[:1] not in ("'", '"')
        if key in PATH_KEYS or value[:1] not in ("[", "{"):
            value = ",".join(map(quoted, value.split(",") if listed else [value]))
    return f"{key}{equals}{value}"


@lru_cache(1024)  # a sweep parses the same ones for every job
def parse_override(override: str) -> Override:
    try:
        return OverridesParser.create().parse_overrides([override])[0]
    except HydraException:
        raise ConfigError(
            f"Cannot read {override}. Put quotes around text with special characters."
        ) from None


def _parses(override: str) -> bool:
    try:
        parse_override(override)
    except ConfigError:
        return False
    return True
