"""Hourly figures, as people type them or paste them from a spreadsheet."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from rltrain.base.errors import ConfigError

from .options import HOURS, hour_of_day, number

LARGEST_FILE = 50_000  # bytes; a day's figures take under 2,000
THOUSANDS = re.compile(r"[1-9]\d{0,2}\.\d{3}")  # as much of Europe writes them


class TextLoader(yaml.BaseLoader):
    """Leaves every value as text, since YAML would read 040 as 32 and 8:00 as 480."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping, seen = super().construct_mapping(node, deep), set()
        for key, _ in node.value:
            if key.value in seen:
                raise yaml.YAMLError(f"duplicate key {key.value} in line {key.start_mark.line + 1}")
            seen.add(key.value)
        return mapping


def read_yaml(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            content = file.read(LARGEST_FILE + 1)
        if len(content) > LARGEST_FILE:
            raise ConfigError(
                f"{path} is over the limit of {LARGEST_FILE // 1000} kB for a traffic file, "
                f"which holds {HOURS} hourly figures for each key."
            )
        # As bytes, YAML itself recognises UTF-8 and UTF-16. It forbids most tabs.
        table = yaml.load(content.replace(b"\t", b" "), TextLoader)
        _check_depth(table, 2)
        return table
    except RecursionError:
        raise ConfigError(
            f"{path} nests too deeply. Each key takes a number, or one for each hour."
        ) from None
    except yaml.reader.ReaderError as error:
        raise ConfigError(f"{path} is not UTF-8 text ({error.reason}). Save it as UTF-8.") from None
    except (OSError, yaml.YAMLError) as error:
        cause = " ".join(str(error).replace('in "<byte string>",', "in").split())
        raise ConfigError(f"Cannot read the traffic in {path}: {cause}") from None


def _check_depth(value: Any, levels: int) -> None:
    """Aliases can fold more into a small file than an error message could print."""
    if isinstance(value, dict | list):
        if not levels:
            raise RecursionError
        for item in {
            id(item): item for item in (value.values() if isinstance(value, dict) else value)
        }.values():
            _check_depth(item, levels - 1)


def hourly(name: str, values: Any, high: float, unit: str = "") -> np.ndarray:
    """A figure for each hour, from one number, a row of them or a mapping by hour. Each may end in `unit`."""
    if isinstance(values, Mapping):
        values = by_hour(name, values)
    elif isinstance(values, str) and len(row := re.findall(r"[^,;\s]+(?: %)?", values)) > 2:
        _check_commas(name, values)
        values = row  # two parts are more likely one number, such as 1,200
    _check_points(name, values if isinstance(values, list | tuple) else [values], high)

    def figure(label: str, value: Any) -> float:
        return number(label, value.removesuffix(unit) if isinstance(value, str) else value, 0, high)

    if isinstance(values, str) or not isinstance(values, Sequence | np.ndarray):
        return np.full(HOURS, figure(f"{name} (unless a list of {HOURS})", values))
    if len(values) != HOURS:
        raise ConfigError(f"{name} needs {HOURS} numbers, for hours 0 to 23, but has {len(values)}.")
    return np.array([figure(f"{name} at hour {hour}", value) for hour, value in enumerate(values)])


def _check_commas(name: str, row: str) -> None:
    """Where something else parts the numbers, a comma between digits lies within one."""
    within = re.findall(r"[\d.]+,\d+", row)
    if within and len(re.findall(r"\d,(?=\d)", row)) <= len(re.split(r"[;\s]+", row.strip())):
        raise ConfigError(
            f"{name} has a comma within {within[0]}. Write no thousands separator, and decimals with a point."
        )


def _check_points(name: str, values: Sequence[Any], high: float) -> None:
    dotted = [value for value in values if isinstance(value, str) and "." in value]
    if dotted and all(THOUSANDS.fullmatch(text) and 1000 * float(text) <= high for text in dotted):
        text = dotted[0]
        raise ConfigError(
            f"{name} has {text}, whose point may be a thousands separator. "
            f"Write {text.replace('.', '')}, or {text}0 if it is a decimal point."
        )


def by_hour(name: str, mapping: Mapping[Any, Any]) -> list[Any]:
    values: dict[float, Any] = {}
    for key, value in mapping.items():
        hour = hour_of_day(f"{name}: an hour", key)
        if hour not in range(HOURS) or hour in values:
            raise ConfigError(f"{name} needs each whole hour from 0 to 23 once, so it cannot take {key}.")
        values[hour] = value
    # A missing hour might mean nobody, or the same as the hour before.
    if missing := [str(hour) for hour in range(HOURS) if hour not in values]:
        raise ConfigError(f"{name} needs a number for every hour, even if 0, and lacks {', '.join(missing)}.")
    return [values[hour] for hour in range(HOURS)]
