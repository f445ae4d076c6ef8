"""From the action masks that envs give to one flag for each joint action."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from rltrain.base.notices import notify
from rltrain.base.spec import Array
from rltrain.envs.actions import JointActions
from rltrain.envs.spaces import choices, pick


class MaskCodec:
    """Reads a flag for each joint action, or for each value of each part.

    The second kind comes nested, as `Space.sample` takes it, or flat, as sb3-contrib does.
    """

    def __init__(self, actions: JointActions, members: int, flat_is_by_part: bool | None) -> None:
        self.actions, self.shape = actions, (members, actions.size)
        self.counts: list[int] = actions.counts.tolist()
        self.has_parts = not isinstance(actions.space, spaces.Discrete)
        self.flat_is_by_part = flat_is_by_part  # decides where both kinds have the same length

    def read(self, mask: Any) -> Array:
        """A row of flags for each member. `ValueError` if the mask has no such reading."""
        members, size = self.shape
        if not self.has_parts:
            flags = _flags(mask)
            if flags.size != members * size:
                raise ValueError(f"it has {flags.size} entries, and needs {members * size}")
            return flags.reshape(self.shape)
        rows = [mask] if members == 1 else mask
        return np.array([self._read_member(row) for row in rows]).reshape(self.shape)

    def _read_member(self, mask: Any) -> Array:
        if parts := self._nested(mask) or self._flat(mask):
            # As in Gymnasium, a part with nothing allowed takes its first value.
            parts = [part if part.any() else np.arange(len(part)) == 0 for part in parts]
            return functools.reduce(np.logical_and.outer, parts).ravel()
        flags = _flags(mask).ravel()
        if flags.size != self.actions.size:
            raise ValueError(
                f"it needs an array for each part, of {self.counts} entries, or those arrays joined, "
                f"or an entry for each of the {self.actions.size} joint actions"
            )
        return flags

    def _nested(self, mask: Any) -> list[Array] | None:
        try:
            parts = [row for path, leaf in self.actions.leaves for row in _of_leaf(pick(mask, path), leaf)]
        except (LookupError, TypeError):
            return None
        return parts if [len(part) for part in parts] == self.counts else None

    def _flat(self, mask: Any) -> list[Array] | None:
        flags = _flags(mask).ravel()
        if flags.size != sum(self.counts) or len(self.counts) == 1:
            return None
        if flags.size == self.actions.size and not self.flat_is_by_part:
            if self.flat_is_by_part is None:
                notify(
                    f"The action mask is read as an entry for each of the {flags.size} joint actions. If it "
                    "has one for each value of a part, give a tuple of arrays, or an action_masks() method."
                )
            return None
        return np.split(flags, np.cumsum(self.counts[:-1]))


def _of_leaf(mask: Any, leaf: Any) -> list[Array]:
    if mask is None:
        return [np.ones(count, bool) for count in choices(leaf)[0]]
    if isinstance(leaf, spaces.MultiBinary) and _is_gymnasiums_binary(mask, leaf):
        return [np.array([value != 1, value != 0]) for value in np.ravel(mask)]  # 2 leaves the choice open
    return list(_rows(mask))


def _is_gymnasiums_binary(mask: Any, leaf: spaces.MultiBinary) -> bool:
    return np.shape(mask) == leaf.shape and np.asarray(mask).dtype.kind in "iu"


def _rows(mask: Any) -> Iterator[Array]:
    if np.isscalar(mask[0]):
        yield _flags(mask)
    else:
        for part in mask:
            yield from _rows(part)


def _flags(mask: Any) -> Array:
    if isinstance(mask, Mapping) or (type(mask) is tuple and len({np.size(part) for part in mask}) > 1):
        return np.zeros(0, bool)
    values = np.asarray(mask)
    # Masks that are added to logits hold 0 where an action is allowed.
    if values.dtype.kind not in "biu" and not ((values == 0) | (values == 1)).all():
        raise ValueError("its entries must be true or 1 for an allowed action, and false or 0 for any other")
    return values.astype(bool)
