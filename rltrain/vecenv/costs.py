"""What a step costs under each constraint, from the env's `info`. `Constraint.cost` defines that."""

import math
from typing import Any

import numpy as np

from rltrain.base.errors import ConfigError, RunError, nearest
from rltrain.base.spec import Array
from rltrain.config.constraints import Constraint
from rltrain.vecenv.infos import NUMBERS, copy_of, numbers_in

MOST_LISTED = 40


def costs_of(constraints: dict[str, Constraint], info: Any) -> Array:
    """[1, constraints]"""
    return np.array([[each.cost(_number(name, info)) for name, each in constraints.items()]])


def combined(constraints: dict[str, Constraint], earlier: Array | None, costs: Array) -> Array:
    """Of several steps: the sum for a total, and else the largest."""
    if earlier is None:
        return costs
    are_totals = [each.total is not None for each in constraints.values()]
    return np.where(are_totals, earlier + costs, np.maximum(earlier, costs))


def costs_of_copies(constraints: dict[str, Constraint], info: Any, acted: Array, ended: Array) -> Array:
    """[copies, constraints], from a vector env's info. Only the copies that `acted` need have a value."""
    final, columns = info.get("final_info"), []
    for name, each in constraints.items():
        values = _column(_find(name, info), len(acted))
        if final is not None:  # these copies have been reset already
            values[ended] = _column(_find(name, final), len(acted))[ended]
        for index in np.flatnonzero(acted & ~np.isfinite(values)).tolist():
            values[index] = _number(
                name, copy_of(final if final is not None and ended[index] else info, index)
            )
        columns.append(np.where(acted, each.cost(values), 0))
    return np.column_stack(columns)


def _find(name: str, info: Any) -> Any:
    """A dot or a slash may lead into a dict. A vector env's copies that lack the name have NaN."""
    if not isinstance(info, dict):
        return None
    if name in info:
        return np.where(info[f"_{name}"], info[name], np.nan) if f"_{name}" in info else info[name]
    for key, inner in info.items():
        if name.startswith((f"{key}.", f"{key}/")):
            return _find(name[len(str(key)) + 1 :], inner)
    return None


def _column(values: Any, count: int) -> Array:
    is_column = isinstance(values, np.ndarray) and values.shape == (count,) and values.dtype.kind in "biuf"
    return values.astype(float) if is_column else np.full(count, np.nan)


def _number(name: str, info: Any) -> float:
    value = _find(name, info)
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    if isinstance(value, NUMBERS):
        if not math.isfinite(value):
            raise RunError(f"info[{name!r}] is {value}, and constraints.{name} needs a finite number")
        return float(value)
    if value is not None:
        raise ConfigError(f"constraints.{name} needs one number, and info[{name!r}] is {value!r:.60}.")
    names = [each.replace("/", ".") for each in numbers_in(info or {})]
    has = f"It has {', '.join(names[:MOST_LISTED])}." if names else "It has no numbers."
    if len(names) > MOST_LISTED:
        has += f" Those are {MOST_LISTED} of {len(names):,}."
    if match := nearest(name, names):
        has += f" Did you mean {match}?"
    raise ConfigError(f"constraints.{name} needs {name} in every step's info, and one lacks it. {has}")
