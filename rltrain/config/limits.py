"""How large a config may be. A number's limit stands with its key, and docs/keys.md shows it."""

import re
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import accumulate
from typing import Any

from rltrain.base.errors import ConfigError

MOST_BYTES, MOST_VALUES, MOST_LEVELS = 1_000_000, 50_000, 32
REFERENCE = re.compile(r"\$\{\s*(?:oc\.select:\s*)?(\.*)([\w.\[\]-]+)\s*[,}]")

KeyPath = tuple[str, ...]


def check_nesting(key: str, value: str) -> None:
    """Of one override on the command line."""
    brackets = accumulate((char in "[{(") - (char in ")}]") for char in value)
    if key.count(".") + max(brackets, default=0) > MOST_LEVELS:
        raise ConfigError(f"{key[:40]} is nested deeper than the limit of {MOST_LEVELS} levels.")


def check_interpolations(config: Any) -> None:
    """Like aliases, a few `${...}` that refer to each other can stand for billions of values."""
    needs = dict(_needs(config, ()))
    sizes: dict[KeyPath, int] = {}
    try:
        for path in TopologicalSorter(needs).static_order():
            sizes[path] = 1 + sum(sizes[each] for each in needs.get(path, ()))
            if sizes[path] > MOST_VALUES:
                raise ConfigError(
                    f"{'.'.join(path) or 'The config'} holds more than the limit of {MOST_VALUES:,} values, "
                    "with each ${...} expanded."
                )
    except CycleError as error:
        raise ConfigError(f"{'.'.join(error.args[1][0])} refers to itself through ${{...}}.") from None


def _needs(node: Any, path: KeyPath) -> Iterator[tuple[KeyPath, list[KeyPath]]]:
    """For each place in the tree, those whose values it holds or refers to."""
    if isinstance(node, str):
        # Without leading dots, a reference starts from the top.
        references = REFERENCE.findall(node)
        yield path, [(*path[: -len(dots)], *re.findall(r"[\w-]+", name)) for dots, name in references]
    elif isinstance(node, dict | list):
        children = node if isinstance(node, dict) else dict(enumerate(node))
        yield path, [(*path, str(key)) for key in children]
        for key, child in children.items():
            yield from _needs(child, (*path, str(key)))
