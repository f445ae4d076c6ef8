"""From the action masks that envs give to one flag for each of an agent's choices."""

import functools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from rltrain.base.errors import ConfigError
from rltrain.base.spec import Array, Spec
from rltrain.vecenv.codecs.actions import ActionCodec
from rltrain.vecenv.codecs.spaces import choices, pick
from rltrain.vecenv.infos import copy_of

MASK = "action_mask"  # its key, in an info or an observation
NO_CHOICE = (
    "The mask of the MultiBinary action never leaves a choice. In Gymnasium's form, with an entry for each "
    "bit, 0 forces it off, 1 forces it on and 2 leaves it open. The other form has two flags for each bit: "
    "whether it may be off, and whether it may be on."
)


class MaskError(ConfigError):
    """A mask that can be read, but not in only one way that the run can obey."""


class JointMaskError(MaskError):
    """A mask over combinations, which a head for each part cannot obey."""


class MaskCodec:
    """Reads a flag for each value of each part, or for each joint action.

    The first kind comes nested, as `Space.sample` takes it, or flat, as sb3-contrib does.
    """

    def __init__(self, actions: ActionCodec, members: int, flat_is_by_part: bool | None) -> None:
        self.leaves = [(path, leaf) for path, leaf in actions.leaves if not isinstance(leaf, spaces.Box)]
        self.counts = [count for _, leaf in self.leaves for count in choices(leaf)[0].tolist()]
        self.starts = np.cumsum([0, *self.counts[:-1]])
        self.is_joint, self.joint_size = not actions.parts, math.prod(self.counts)
        self.may_be_joint = actions.discrete and len(self.counts) > 1
        self.shape = (members, self.joint_size if self.is_joint else sum(self.counts))
        self.has_parts = not isinstance(actions.space, spaces.Discrete)
        self.flat_is_by_part = flat_is_by_part  # decides where both kinds have the same length

    def read(self, mask: Any) -> Array:
        """A row of flags for each member. `ValueError` if the mask has no such reading."""
        members, size = self.shape
        if self.has_parts:
            return self.read_rows([mask] if members == 1 else mask, members)
        flags = _flags(mask)
        if flags.size != members * size:
            raise ValueError(f"it has {flags.size} entries, and needs {members * size}")
        return flags.reshape(self.shape)

    def read_batch(self, masks: Any, count: int) -> Array:
        """From a vector env: a mask for each copy, or the nested form with a row for each copy."""
        if not isinstance(masks, tuple | dict):
            return self.read_rows(masks, count)
        shapes = [np.shape(part) for part in masks if isinstance(part, np.ndarray)]
        if not self.is_joint and shapes == [(count, size) for size in self.counts]:
            return self._never_empty(_flags(np.concatenate(masks, axis=1)))
        return self.read_rows([copy_of(masks, index) for index in range(count)], count)

    def read_rows(self, masks: Any, count: int) -> Array:
        """From a sequence of `count` masks. One flat array of them is read at once."""
        shape = (count, self.shape[1])
        if isinstance(masks, np.ndarray) and masks.dtype != object and masks.shape == shape:
            if not self.has_parts:
                return _flags(masks)
            if not self.is_joint and (self.flat_is_by_part or shape[1] != self.joint_size):
                return self._never_empty(_flags(masks))
        return np.array([self._read_member(mask) for mask in masks]).reshape(shape)

    def check_choices(self, masks: Array) -> None:
        """Refuses rows that never leave a choice, where that suggests another form than the one read."""
        if not masks.any():
            raise MaskError("The action mask never allows any action. True or 1 must mark an allowed one.")
        start = 0
        for _, leaf in self.leaves:
            size = int(choices(leaf)[0].sum())
            allowed = masks[:, None] if self.is_joint else masks[:, start : start + size, None]
            start += size
            if isinstance(leaf, spaces.MultiBinary):
                choices_left = allowed if self.is_joint else allowed.reshape(len(masks), -1, 2)
                if choices_left.sum(axis=-1).max() < 2:
                    raise MaskError(NO_CHOICE)

    def _read_member(self, mask: Any) -> Array:
        if mask is None or (isinstance(mask, dict) and not mask):  # of a copy that gave none
            return np.ones(self.shape[1], bool)
        if not self.has_parts:
            return _flags(mask).ravel()
        flags = self._nested(mask)
        if flags is not None and isinstance(mask, np.ndarray) and list(mask.shape) == self.counts:
            self._is_by_part(flags)  # it could be a table of the joint actions too
        if flags is None:
            flags = _flags(mask).ravel()
            if not self._is_by_part(flags):
                return self._joint(flags)
        flags = self._never_empty(flags[None])[0]
        if not self.is_joint:
            return flags
        return functools.reduce(np.logical_and.outer, np.split(flags, self.starts[1:])).ravel()

    def _never_empty(self, flags: Array) -> Array:
        """As in Gymnasium, a part with nothing allowed takes its first value."""
        flags[:, self.starts] |= ~np.logical_or.reduceat(flags, self.starts, axis=1)
        return flags

    def _nested(self, mask: Any) -> Array | None:
        try:
            parts = [row for path, leaf in self.leaves for row in _of_leaf(pick(mask, path), leaf)]
        except (LookupError, TypeError):
            return None
        return np.concatenate(parts) if [len(part) for part in parts] == self.counts else None

    def _is_by_part(self, flags: Array) -> bool:
        if flags.size != sum(self.counts):
            return False
        if not self.may_be_joint or flags.size != self.joint_size:
            return True
        if self.flat_is_by_part is None:
            raise MaskError(
                f"An action mask of {flags.size} entries can be read in two ways. If it has an entry for "
                "each value of each part, give a tuple with an array for each part. If it has one for each "
                "combination of the parts, give it flat, and set env.joint_actions=true."
            )
        return bool(self.flat_is_by_part)

    def _joint(self, flags: Array) -> Array:
        if not self.may_be_joint or flags.size != self.joint_size:
            joint = ""
            if self.may_be_joint:
                joint = f", or an entry for each of the {self.joint_size} joint actions"
            raise ValueError(
                f"it needs an array for each part, of {self.counts} entries, or those arrays joined{joint}"
            )
        if not self.is_joint:
            raise JointMaskError(
                "A mask with an entry for each joint action needs a run with env.joint_actions=true"
            )
        return flags


def forbidden_rows(spec: Spec, actions: Array, mask: Array) -> Array:
    """Flags the rows whose action their mask forbids, although it allows another."""
    indices = actions.reshape(len(mask), -1)[:, spec.continuous_size :].astype(int)
    is_allowed = np.take_along_axis(mask, indices + np.cumsum([0, *spec.choices[:-1]]), axis=1)
    return np.asarray(mask.any(axis=1) & ~is_allowed.all(axis=1))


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
    if values.dtype.kind in "biu":
        is_sound = values.itemsize == 1 or not (values < 0).any()
    else:
        is_sound = bool(((values == 0) | (values == 1)).all())
    if not is_sound:
        raise ValueError("its entries must be true or 1 for an allowed action, and false or 0 for any other")
    return values.astype(bool)
