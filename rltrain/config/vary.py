"""`env.vary`: a tree like `env.kwargs`, whose leaves are `[LOW, HIGH]` or `{choices: [...]}`."""

import math
import zlib
from typing import Any

import numpy as np

from rltrain.base.errors import ConfigError
from rltrain.base.shell import quote

Tree = dict[str, Any]


def checked(tree: Tree, key: str = "env.vary") -> Tree:
    """Without the names that are null."""
    kept = {}
    for name, value in tree.items():
        if _is_branch(value):
            value = checked(value, f"{key}.{name}") or None
        elif value is not None and not (_is_range(value) or _is_list_of_choices(value)):
            raise ConfigError(
                f"{key}.{name} must be [LOW,HIGH] or {{choices:[A,B,C]}}, not {value}. "
                "A fixed value goes under env.kwargs."
            )
        if value is not None:
            kept[name] = value
    return kept


def refuse_bare_values(key: str, line: str) -> None:
    """For a `key=a,b` outside a sweep."""
    values = line.partition("=")[2]
    if key.startswith("env.vary.") and not values.startswith(("[", "{")):
        ways = [f"{key}=[{values}] for a range"] if values.count(",") == 1 else []
        ways.append(f"{quote(f'{key}={{choices:[{values}]}}')} to draw among them")
        raise ConfigError(f"{key}={values} needs brackets. Write {', or '.join(ways)}.")


def draw(tree: Tree, seed: int, key: str = "") -> Tree:
    """Each name has a generator of its own, so that fixing one leaves the others' draws as they were."""
    drawn: Tree = {}
    for name, value in tree.items():
        if _is_branch(value):
            drawn[name] = draw(value, seed, f"{key}{name}.")
            continue
        rng = np.random.default_rng([seed, 2, zlib.crc32(f"{key}{name}".encode())])
        if isinstance(value, list):
            drawn[name] = float(rng.uniform(*value))
        else:
            drawn[name] = value["choices"][rng.integers(len(value["choices"]))]
    return drawn


def without(tree: Tree, kwargs: Tree) -> Tree:
    """What still varies once these are fixed."""
    kept = {name: value for name, value in tree.items() if name not in kwargs}
    for name, value in tree.items():
        if _is_branch(value) and isinstance(kwargs.get(name), dict):
            kept[name] = without(value, kwargs[name])
    return checked(kept)


def _is_branch(value: Any) -> bool:
    return isinstance(value, dict) and "choices" not in value


def _is_range(value: Any) -> bool:
    is_pair = isinstance(value, list) and len(value) == 2
    return (
        is_pair and all(type(x) in (int, float) and math.isfinite(x) for x in value) and value[0] <= value[1]
    )


def _is_list_of_choices(value: Any) -> bool:
    is_mapping = isinstance(value, dict) and len(value) == 1
    return is_mapping and isinstance(value["choices"], list) and len(value["choices"]) > 0
