"""Parts of an observation that are lists of items: a `Sequence`, or a padded Box that `env.sets` names."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rltrain.base.errors import ConfigError, suggest
from rltrain.base.spec import Array
from rltrain.config.env import EnvConfig
from rltrain.vecenv.codecs.actions import ActionCodec
from rltrain.vecenv.codecs.observations import Vector
from rltrain.vecenv.codecs.spaces import Path, assemble, in_shape, item_columns, leaves, name_of, pick

USUAL_MOST = 64
ITEMS, COUNT = "items", "count"  # the parts of a padded `Sequence`


class Items:
    """A set becomes `most` rows: an item's `width` numbers and a 1, or else zeros."""

    def __init__(self, path: Path, space: Any, most: int, limit: str = "") -> None:
        """`limit` says what sets `most`."""
        self.path, self.name, self.space, self.most, self.limit = path, name_of(path), space, most, limit
        self.is_padded = isinstance(space, spaces.Box)
        if self.is_padded:
            self.item: Space = spaces.Box(space.low.min(axis=0), space.high.max(axis=0), dtype=space.dtype)
        else:
            self.item = space.feature_space
        self.vectors = [Vector(*each) for each in leaves(self.item)]
        self.width = sum(vector.size for vector in self.vectors)
        self.size = most * (self.width + 1)

    def encode(self, value: Any) -> Array:
        rows = np.zeros((self.most, self.width + 1), np.float32)
        if self.is_padded:
            rows[:, :-1] = self.vectors[0].rows(in_shape(np.asarray(value), self.space.shape), self.most)
            rows[:, -1] = rows.any(axis=1)
            return rows.ravel()
        columns, start = item_columns(value, self.space), 0
        if (count := len(columns[0])) > self.most:
            raise ValueError(f"{self.name} has {count:,} items, and {self.limit}")
        if any(len(column) != count for column in columns):
            raise ValueError(f"the parts of {self.name} have {[len(column) for column in columns]} items")
        if count:
            for vector, column in zip(self.vectors, columns, strict=True):
                rows[:count, start : start + vector.size] = vector.rows(column, count)
                start += vector.size
            rows[:count, -1] = 1
        return rows.ravel()

    def encode_rows(self, values: Any, count: int) -> Array:
        if len(values) != count:
            raise ValueError(f"{self.name} has {len(values)} rows, and needs {count}")
        return np.array([self.encode(value) for value in values])

    def features(self) -> dict[Path, Array]:
        """For each leaf of an item, its columns in the set's block: a row of them for each item."""
        rows, start, found = np.arange(self.size).reshape(self.most, -1), 0, {}
        for vector in self.vectors:
            found[vector.path] = rows[:, start : start + vector.size]
            start += vector.size
        return found

    def place(self, leaf: Path) -> Path:
        """Where `padded_space` holds this leaf of the items."""
        return self.path if self.is_padded else (*self.path, ITEMS, *leaf)


def named_sets(config: EnvConfig) -> list[str]:
    return config.sets if config.picks is None else [*config.sets, config.picks]


def picking_advice(name: str) -> str:
    return (
        f"A policy cannot tell the order of the items in {name}. If choice i of the action takes item i, "
        f"set env.picks={name}. If not, naming it in env.sets ends this message."
    )


def check_named(observation_spaces: Iterable[Space], config: EnvConfig) -> None:
    known = [name_of(path) for space in observation_spaces for path, _ in leaves(space)]
    for name in named_sets(config):
        if name not in known:
            key = "env.picks" if name == config.picks else "env.sets"
            raise ConfigError(
                f"{key} names {name}, which is no Box or Sequence in the observation. {suggest(name, known)}"
            )


def find_sets(space: Space, actions: ActionCodec, config: EnvConfig) -> list[Items]:
    sets, choices = [], None if config.picks is None else _choices_to_pick_with(actions)
    for path, leaf in leaves(space):
        name = name_of(path)
        if isinstance(leaf, spaces.Sequence):
            most = config.max_items or USUAL_MOST
            limit = f"env.max_items allows {most:,}"
            if choices and name == config.picks and (config.max_items is None or choices < most):
                most, limit = choices, f"the action can pick among {choices:,}, which limits env.max_items"
            sets.append(Items(path, leaf, most, limit))
        elif name in named_sets(config):
            if not isinstance(leaf, spaces.Box) or len(leaf.shape) < 2:
                raise ConfigError(
                    f"{name} cannot be a set, since it is {leaf}. A set is a Sequence, or a Box of shape "
                    "(items, features)."
                )
            if choices and name == config.picks and choices < leaf.shape[0]:
                raise ConfigError(
                    f"env.picks={name} needs a choice for each of its {leaf.shape[0]:,} rows, and the action "
                    f"has {choices:,}. If the action does not take an item, use env.sets=[{name}] instead."
                )
            sets.append(Items(path, leaf, leaf.shape[0]))
    return sets


def _choices_to_pick_with(actions: ActionCodec) -> int:
    counts: Sequence[int] = getattr(getattr(actions, "chosen", actions), "counts", ())
    if len(counts) != 1:
        raise ConfigError(
            f"env.picks needs an action with one discrete part, and this one is {actions.space}. Let the env "
            "take its choices one step at a time. With env.sets, any action can depend on the items."
        )
    return int(counts[0])


def padded_space(space: Space, lengths: dict[Path, int], path: Path = ()) -> Space:
    """For files, whose shapes are fixed. A `Sequence` becomes a Dict of its padded items and their count."""
    if isinstance(space, spaces.Sequence):
        most = lengths[path]
        rows = (_repeated(leaf, most) for _, leaf in leaves(space.feature_space))
        items = _as_space(assemble(space.feature_space, rows))
        return spaces.Dict([(ITEMS, items), (COUNT, spaces.Discrete(most + 1))])
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, padded_space(part, lengths, (*path, key))) for key, part in space.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple([padded_space(part, lengths, (*path, key)) for key, part in enumerate(space)])
    return space


def _as_space(parts: Any) -> Space:
    if isinstance(parts, dict):
        return spaces.Dict([(key, _as_space(part)) for key, part in parts.items()])
    return spaces.Tuple(map(_as_space, parts)) if isinstance(parts, tuple) else parts


def _repeated(leaf: Any, count: int) -> Space:
    def rows(values: Any) -> Array:
        return np.broadcast_to(values, (count, *leaf.shape)).copy()

    if isinstance(leaf, spaces.Box):
        return spaces.Box(rows(leaf.low), rows(leaf.high), dtype=leaf.dtype.type)
    if isinstance(leaf, spaces.MultiBinary):
        return spaces.MultiBinary((count, *leaf.shape))
    counts = leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec
    return spaces.MultiDiscrete(rows(counts), leaf.dtype, start=rows(leaf.start))


def pad(obs: Any, space: Space, lengths: dict[Path, int]) -> Any:
    """From an element of `space` to one of its `padded_space`."""
    values = []
    for path, leaf in leaves(space):
        value = pick(obs, path)
        if isinstance(leaf, spaces.Sequence):
            columns, rows = item_columns(value, leaf), []
            for (_, part), column in zip(leaves(leaf.feature_space), columns, strict=True):
                rows.append(np.zeros((lengths[path], *part.shape), part.dtype))
                rows[-1][: len(column)] = np.reshape(column, (len(column), *part.shape))
            value = {ITEMS: assemble(leaf.feature_space, iter(rows)), COUNT: len(columns[0])}
        values.append(value)
    return assemble(space, iter(values))


def unpad(obs: Any, space: Space) -> Any:
    """The reverse of `pad`."""
    values = []
    for path, leaf in leaves(space):
        value = pick(obs, path)
        if isinstance(leaf, spaces.Sequence):
            item = leaf.feature_space
            columns: Sequence[Any] = [pick(value[ITEMS], part)[: value[COUNT]] for part, _ in leaves(item)]
            if leaf.stack:
                value = assemble(item, iter(columns))
            else:
                value = tuple(assemble(item, iter(row)) for row in zip(*columns, strict=True))
        values.append(value)
    return assemble(space, iter(values))
