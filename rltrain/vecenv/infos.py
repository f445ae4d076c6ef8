"""The numbers in an env's `info`."""

import math
from typing import Any

import numpy as np

from rltrain.base.spec import Array

NUMBERS = (int, float, np.integer, np.floating, np.bool_)


def numbers_in(info: dict[str, Any], prefix: str = "") -> dict[str, float]:
    numbers = {}
    for key, value in info.items():
        if isinstance(value, NUMBERS):
            if -math.inf < value < math.inf and (type(value) is not int or value.bit_length() < 1024):
                numbers[f"{prefix}{key}"] = float(value)
        elif isinstance(value, dict):
            numbers |= numbers_in(value, f"{prefix}{key}/")
        elif isinstance(value, np.ndarray) and value.ndim == 0:
            numbers |= numbers_in({key: value.item()}, prefix)
    return numbers


def means_in(info: dict[str, Any], copies: Array, prefix: str = "") -> dict[str, float]:
    """Of a vector env's info, over the flagged copies. There `_key` flags the copies that have a `key`."""
    means: dict[str, float] = {}
    for key, value in info.items():
        if str(key).startswith(("_", "final_obs", "final_info")):
            continue
        if isinstance(value, np.ndarray) and value.dtype == object:  # as Gymnasium gathers np.bool_
            value = np.array([float(each) if isinstance(each, NUMBERS) else np.nan for each in value.flat])
        if isinstance(value, dict):
            means |= means_in(value, copies, f"{prefix}{key}/")
        elif isinstance(value, np.ndarray) and value.shape == copies.shape and value.dtype.kind in "biuf":
            if len(values := value[copies & info.get(f"_{key}", True) & np.isfinite(value)]):
                means[f"{prefix}{key}"] = float(values.mean())
        else:
            means |= numbers_in({key: value}, prefix)
    return means


def copy_of(batch: Any, index: int) -> Any:
    """One copy's share of a vector env's info or mask."""
    if isinstance(batch, dict):
        given = [key for key in batch if f"_{key}" not in batch or batch[f"_{key}"][index]]
        return {key: copy_of(batch[key], index) for key in given if not str(key).startswith("_")}
    # A tuple of flat arrays has one for each copy, as `VectorEnv.call` gives them. Any other holds parts.
    if isinstance(batch, tuple) and _axes(batch) != 1:
        return tuple(copy_of(part, index) for part in batch)
    has_rows = isinstance(batch, list | tuple) or getattr(batch, "ndim", 0) > 0
    return batch[index] if has_rows and len(batch) > index else batch


def _axes(value: Any) -> int:
    """Of the first array within it."""
    if isinstance(value, tuple | dict):
        parts = value.values() if isinstance(value, dict) else value
        return next(filter(None, map(_axes, parts)), 0)
    return 1 + _axes(value[0]) if isinstance(value, list) and value else getattr(value, "ndim", 0)
