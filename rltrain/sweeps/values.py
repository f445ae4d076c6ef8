"""Overrides that give several values, and the folder names that those make."""

import re
from collections.abc import Iterable, Sequence
from pathlib import PurePath

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, IntervalSweep

from rltrain.base.errors import ConfigError
from rltrain.config import compose
from rltrain.config.arguments import Arguments
from rltrain.config.keys import parse_override

LONGEST_NAME = 160  # bytes; file systems allow 255


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+")


def latest(overrides: Iterable[str]) -> list[str]:
    """The last override of each key."""
    return list({key_of(override): override for override in overrides}.values())


def is_hydras(override: str) -> bool:
    return key_of(override).startswith(("hydra.", "hydra/"))


def is_swept(override: str) -> bool:
    return parse_override(override).is_sweep_override()


def choices(override: str, arguments: Arguments) -> list[str]:
    """An override for each value. An interval gives its two ends."""
    if not is_swept(override):
        return [override]
    if is_hydras(override):
        raise ConfigError(f"{override}: Hydra's own settings take one value for a whole sweep.")
    parsed = OverridesParser.create(compose.loader(arguments)).parse_overrides([override])[0]
    sweep = parsed.value()
    values = [sweep.start, sweep.end] if isinstance(sweep, IntervalSweep) else parsed.sweep_string_iterator()
    singles = [f"{parsed.get_key_element()}={value}" for value in values]
    if isinstance(sweep, Glob):  # which also finds the file that a group's options build on
        singles = [single for single in singles if not single.endswith("=base")]
    if not singles:
        raise ConfigError(f"{override} gives no values.")
    return singles


def spelled_out(override: str, arguments: Arguments) -> str:
    """A glob as the list that it matches today."""
    if not isinstance(parse_override(override).value(), Glob):
        return override
    values = [single.partition("=")[2] for single in choices(override, arguments)]
    return f"{override.partition('=')[0]}={','.join(values)}"


def names(varied: Sequence[Sequence[str]]) -> list[str]:
    """A folder name for each job's swept overrides, distinct even where case is ignored."""
    taken: dict[str, str] = {}
    for overrides in varied:
        stem = "_".join(map(_label, overrides)).encode()[:LONGEST_NAME].decode(errors="ignore") or "run"
        name, copy = stem, 1
        while name.casefold() in taken:
            copy += 1
            name = f"{stem}_{copy}"
        taken[name.casefold()] = name
    return list(taken.values())


def _label(override: str) -> str:
    key, value = key_of(override), override.partition("=")[2].strip("'\"")
    if key in ("env", "env.id", "init_from"):
        value = PurePath(value).name.rpartition(":")[2]
    return "=".join(re.sub(r"[^\w.-]+", "-", re.sub(r"^[\[{]+|[\]}]+$", "", text)) for text in (key, value))
