"""Checks on the simulator's options, and the reward's weights."""

import math
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from numbers import Real
from typing import Any, NamedTuple

from rltrain.base.errors import ConfigError, suggest

HOURS = 24


def number(name: str, value: Any, low: float, high: float = math.inf) -> float:
    if isinstance(value, str):  # from a traffic file, or with a leading zero on the command line
        with suppress(ValueError):
            value = float(value)
    numeric = isinstance(value, Real) and not isinstance(value, bool)
    if not (numeric and low <= value <= high and math.isfinite(value)):
        bounds = f"of at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise ConfigError(f"{name} must be a number {bounds}, not {value!r}.")
    return float(value)


def whole_number(name: str, value: Any, low: int, high: float = math.inf) -> int:
    if not number(name, value, low, high).is_integer():
        raise ConfigError(f"{name} must be a whole number, not {value!r}.")
    return int(value)


def hour_of_day(name: str, value: Any) -> float:
    """From 8.5 or 08:30."""
    if clock := re.fullmatch(r"(\d\d?):([0-5]\d)", str(value)):
        value = int(clock[1]) + int(clock[2]) / 60
    return number(name, value, 0, HOURS)


def check_keys(name: str, mapping: Mapping[Any, Any], valid: Collection[str]) -> None:
    for key in mapping:
        if key not in valid:
            raise ConfigError(f"{name} has no key {key!r}. {suggest(str(key), valid)}")


class Weights(NamedTuple):
    """What a second of a person's time, a joule and a person who gives up each cost."""

    time: float = 1.0
    energy: float = 0.0005
    gave_up: float = 300.0


WEIGHTS = {"default": Weights(), "economic": Weights(energy=0.01, gave_up=100.0)}


def read_weights(weights: str | Mapping[str, float]) -> Weights:
    if isinstance(weights, Mapping):
        check_keys("weights", weights, Weights._fields)
        return Weights(**{key: number(f"weights.{key}", value, 0) for key, value in weights.items()})
    if not isinstance(weights, str) or weights not in WEIGHTS:
        raise ConfigError(
            f"weights must be a name or a mapping, not {weights!r}. {suggest(str(weights), WEIGHTS)}"
        )
    return WEIGHTS[weights]
