"""Overrides that give several values, and the folder names that those make."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePath
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, RangeSweep

from rltrain.base.errors import ConfigError
from rltrain.base.secrets import KEPT
from rltrain.config.arguments import Arguments
from rltrain.config.keys import parse_override
from rltrain.config.session import hydra_session

MOST_JOBS = 10_000  # each is composed, checked and written down before the first starts
LONGEST_NAME = 160  # bytes; file systems allow 255


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+")


def latest(overrides: Iterable[str]) -> list[str]:
    """The last override of each key."""
    return list({key_of(override): override for override in overrides}.values())


def is_hydra_setting(override: str) -> bool:
    return key_of(override).startswith(("hydra.", "hydra/"))


def is_swept(override: str) -> bool:
    return parse_override(override).is_sweep_override()


def check_size(overrides: Iterable[str]) -> None:
    if math.prod(map(_count, overrides)) > MOST_JOBS:
        raise ConfigError(f"A sweep can have at most {MOST_JOBS:,} jobs. Split it, or search the ranges.")


def combinations(overrides: Sequence[str]) -> Iterator[tuple[str, list[str], list[str]]]:
    """For each job of a grid: its folder's name, the overrides that vary, and all its overrides."""
    check_size(overrides)
    columns = [_choices(override) for override in overrides]
    rows = [list(row) for row in itertools.product(*columns)]
    varied = [[value for value, column in zip(row, columns, strict=True) if len(column) > 1] for row in rows]
    return zip(folder_names(varied), varied, rows, strict=True)


def first_choice(override: str) -> str:
    """Without listing the others, which may be too many."""
    parsed = parse_override(override)
    sweep: Any = parsed.value()
    is_span = parsed.is_interval_sweep() or parsed.is_range_sweep()
    return f"{parsed.get_key_element()}={sweep.start}" if is_span else _choices(override)[0]


def checked(override: str, arguments: Arguments) -> str:
    """The override if it can be swept, with a glob as the list that it matches today."""
    if is_hydra_setting(override) and is_swept(override):
        raise ConfigError(f"{override}: Hydra's own settings take one value for a whole sweep.")
    if isinstance(parse_override(override).value(), Glob):
        with hydra_session(arguments) as session:
            parsed = OverridesParser.create(session.config_loader()).parse_overrides([override])[0]
            # A glob also finds the file that a group's options build on.
            names = [name for name in parsed.sweep_string_iterator() if name != "base"]
        if names:
            return f"{parsed.get_key_element()}={','.join(names)}"
    elif _count(override):
        return override
    raise ConfigError(f"{override} gives no values.")


def folder_names(varied: Sequence[Sequence[str]]) -> list[str]:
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


def _count(override: str) -> int:
    """How many values it gives, counted no further than the limit."""
    sweep: Any = parse_override(override).value()
    if not isinstance(sweep, RangeSweep):
        return len(sweep.list) if parse_override(override).is_choice_sweep() else 1
    if not sweep.step:
        raise ConfigError(f"{override} needs a step other than 0.")
    return len(list(itertools.islice(sweep.range(), MOST_JOBS + 1)))


def _choices(override: str) -> list[str]:
    """An override for each value."""
    parsed = parse_override(override)
    if parsed.is_interval_sweep():
        raise ConfigError(f"{override} has no list of values. Add hydra/sweeper=optuna to search it.")
    if not parsed.is_sweep_override():
        return [override]
    return [f"{parsed.get_key_element()}={value}" for value in parsed.sweep_string_iterator()]


def _label(override: str) -> str:
    key, value = key_of(override), override.partition("=")[2].strip("'\"")
    if secret := KEPT.fullmatch(value.replace("\\", "")):  # Hydra escapes a sweep's values
        value = secret[1]
    if key in ("env", "env.id", "init_from", "demos"):
        value = PurePath(value).name.rpartition(":")[2]
    return "=".join(re.sub(r"[^\w.-]+", "-", re.sub(r"^[\[{]+|[\]}]+$", "", text)) for text in (key, value))
