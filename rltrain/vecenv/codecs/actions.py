"""From an agent's actions, indices and numbers in [-1, 1], to the env's own."""

import math
from itertools import pairwise
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rltrain.base.errors import ConfigError
from rltrain.base.spec import Array
from rltrain.vecenv.codecs.spaces import assemble, choices, leaves

MOST_JOINT_ACTIONS = 4096


class ActionCodec:
    """Each kind maps a row of an agent to the `numbers` of the space's leaves, flat and side by side."""

    discrete: bool
    size: int  # as `Spec.action_size`
    parts: tuple[int, ...] = ()  # as `Spec.parts`

    def __init__(self, space: Space) -> None:
        self.space = space
        self.leaves = leaves(space)
        ends = np.cumsum([math.prod(leaf.shape) for _, leaf in self.leaves]).tolist()
        self.spans = [slice(start, end) for start, end in pairwise([0, *ends])]

    def numbers(self, action: Any) -> Array:
        """For one row, or for an array of rows."""
        raise NotImplementedError

    def row(self, numbers: Array) -> Any:
        raise NotImplementedError

    def decode(self, action: Any) -> Any:
        pairs = zip(self.columns(action), self.leaves, strict=True)
        return assemble(
            self.space, (int(x) if isinstance(leaf, spaces.Discrete) else x for x, (_, leaf) in pairs)
        )

    def columns(self, action: Any) -> list[Array]:
        """The value of each leaf, with a leading axis if `action` has rows."""
        numbers = self.numbers(action)
        return [
            numbers[..., span].reshape(numbers.shape[:-1] + leaf.shape).astype(leaf.dtype)
            for span, (_, leaf) in zip(self.spans, self.leaves, strict=True)
        ]


class PartActions(ActionCodec):
    """An index for each element of the leaves."""

    discrete = True

    def __init__(self, space: Space) -> None:
        super().__init__(space)
        self.counts, self.starts = map(
            np.concatenate, zip(*(choices(leaf) for _, leaf in self.leaves), strict=True)
        )
        self.parts = tuple(self.counts.tolist())
        self.size = sum(self.parts)

    def numbers(self, action: Any) -> Array:
        return self.starts + action

    def row(self, numbers: Array) -> Any:
        return (numbers - self.starts).astype(np.int64)


class JointActions(PartActions):
    """One index for each combination of the leaves' values, the last varying fastest."""

    def __init__(self, space: Space) -> None:
        super().__init__(space)
        self.size, self.parts = math.prod(self.parts), ()
        self.first = int(space.start) if isinstance(space, spaces.Discrete) else None
        if self.size > MOST_JOINT_ACTIONS and len(self.counts) > 1:
            raise ConfigError(
                f"The action space {space} has {self.size:,} joint actions, and the limit is "
                f"{MOST_JOINT_ACTIONS:,}. With env.joint_actions=false each part gets a head of its own."
            )

    def decode(self, action: Any) -> Any:
        return super().decode(action) if self.first is None else self.first + int(action)

    def numbers(self, action: Any) -> Array:
        if len(self.counts) == 1:
            return self.starts + np.asarray(action)[..., None]
        return self.starts + np.stack(np.unravel_index(action, self.counts), axis=-1)

    def row(self, numbers: Array) -> Any:
        return np.ravel_multi_index(tuple(super().row(numbers)), self.counts)


class ScaledActions(ActionCodec):
    discrete = False

    def __init__(self, space: Space, bounds: tuple[float, float] | None) -> None:
        super().__init__(space)
        low, high = (
            np.concatenate([getattr(leaf, side).ravel() for _, leaf in self.leaves])
            for side in ("low", "high")
        )
        if bounds is not None:
            low, high = (
                np.maximum(low, bounds[0]).astype(low.dtype),
                np.minimum(high, bounds[1]).astype(high.dtype),
            )
            if (low > high).any():
                raise ConfigError(
                    f"env.action_bounds={list(bounds)} leaves nothing of the action space {space}."
                )
        unbounded = np.concatenate([_unbounded(leaf).ravel() for _, leaf in self.leaves])
        if bounds is None and unbounded.any():
            dimension = unbounded.argmax()
            raise ConfigError(
                f"Dimension {dimension} of the action space is unbounded "
                f"({low[dimension]} to {high[dimension]}). Set its range with env.action_bounds=[LOW,HIGH]."
            )
        self.size = len(low)
        self.whole = np.concatenate(
            [np.full(leaf.low.size, leaf.dtype.kind != "f") for _, leaf in self.leaves]
        )
        is_vector = isinstance(space, spaces.Box) and len(space.shape) == 1
        self.is_flat = is_vector and low.dtype in (np.float32, np.float64)
        dtype = low.dtype if self.is_flat else np.float64
        self.low, self.high = low.astype(dtype), high.astype(dtype)
        self.middle, self.reach = (self.high + self.low) / 2, (self.high - self.low) / 2

    def decode(self, action: Any) -> Any:
        return self.numbers(action) if self.is_flat else super().decode(action)

    def numbers(self, action: Any) -> Array:
        # Clipped last, since rounding can step outside the bounds.
        flat = np.minimum(np.maximum(self.middle + self.reach * action, self.low), self.high)
        return (
            flat.astype(self.low.dtype, copy=False)
            if self.is_flat
            else np.where(self.whole, flat.round(), flat)
        )

    def row(self, numbers: Array) -> Any:
        return ((numbers - self.middle) / np.where(self.reach > 0, self.reach, 1)).astype(np.float32)


class MixedActions(ActionCodec):
    """The Box leaves' numbers, then the other leaves' indices."""

    discrete = False

    def __init__(self, space: Space, bounds: tuple[float, float] | None) -> None:
        super().__init__(space)
        boxes = [leaf for _, leaf in self.leaves if isinstance(leaf, spaces.Box)]
        others = [leaf for _, leaf in self.leaves if not isinstance(leaf, spaces.Box)]
        self.scaled, self.chosen = (
            ScaledActions(spaces.Tuple(boxes), bounds),
            PartActions(spaces.Tuple(others)),
        )
        self.size, self.parts = self.scaled.size + self.chosen.size, self.chosen.parts
        is_index = [not isinstance(leaf, spaces.Box) for _, leaf in self.leaves]
        # For each of a row's entries its place among the numbers, and the reverse.
        self.places = np.repeat(is_index, [span.stop - span.start for span in self.spans]).argsort(
            kind="stable"
        )
        self.order = self.places.argsort()

    def numbers(self, action: Any) -> Array:
        size = self.scaled.size
        both = [self.scaled.numbers(action[..., :size]), self.chosen.numbers(action[..., size:])]
        return np.concatenate(both, axis=-1)[..., self.order]

    def row(self, numbers: Array) -> Any:
        scaled, chosen = np.split(numbers[self.places], [self.scaled.size])
        return np.concatenate([self.scaled.row(scaled), self.chosen.row(chosen)], dtype=np.float32)


def _unbounded(box: spaces.Box) -> Array:
    """Some envs write "unbounded" as the largest number of their dtype."""
    reach = np.maximum(np.abs(box.low.astype(float)), np.abs(box.high.astype(float)))
    limit = 1e30 if box.dtype.kind == "f" else 2**31 - 1 if box.dtype.itemsize == 4 else 2**53
    return np.asarray(~(box.bounded_below & box.bounded_above) | (reach >= limit))


def action_codec(space: Space, bounds: tuple[float, float] | None = None, joint: bool = False) -> ActionCodec:
    boxes = [isinstance(leaf, spaces.Box) for _, leaf in leaves(space)]
    if any(boxes):
        return ScaledActions(space, bounds) if all(boxes) else MixedActions(space, bounds)
    by_part = PartActions(space)
    return JointActions(space) if joint or len(by_part.parts) == 1 else by_part
