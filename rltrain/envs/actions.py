"""From an agent's actions, an index or numbers in [-1, 1], to the env's own."""

import math
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rltrain.base.errors import ConfigError
from rltrain.base.spec import Array
from rltrain.envs.spaces import assemble, choices, leaves, pick

MOST_JOINT_ACTIONS = 4096


class ActionCodec:
    discrete: bool
    size: int

    def __init__(self, space: Space) -> None:
        self.space = space
        self.leaves = leaves(space)
        self.is_flat = isinstance(space, spaces.Box) and len(space.shape) == 1

    def decode(self, action: Any) -> Any:
        raise NotImplementedError

    def encode(self, action: Any) -> Any:
        raise NotImplementedError

    def _split(self, flat: Array) -> Any:
        values, start = [], 0
        for _, leaf in self.leaves:
            value = flat[start : start + math.prod(leaf.shape)].reshape(leaf.shape).astype(leaf.dtype)
            values.append(int(value) if isinstance(leaf, spaces.Discrete) else value)
            start += value.size
        return assemble(self.space, iter(values))

    def _join(self, action: Any) -> Array:
        return np.concatenate([np.ravel(pick(action, path)) for path, _ in self.leaves])


class JointActions(ActionCodec):
    """One index for each combination of the leaves' values, the last varying fastest."""

    discrete = True

    def __init__(self, space: Space) -> None:
        super().__init__(space)
        self.counts, self.starts = map(
            np.concatenate, zip(*(choices(leaf) for _, leaf in self.leaves), strict=True)
        )
        self.size = math.prod(self.counts.tolist())
        self.first = int(space.start) if isinstance(space, spaces.Discrete) else None
        if self.size > MOST_JOINT_ACTIONS and self.first is None:
            raise ConfigError(
                f"The action space {space} has {self.size:,} joint actions, and the limit is "
                f"{MOST_JOINT_ACTIONS:,}. If its rows are members of a team, set env.team=true."
            )

    def decode(self, action: Any) -> Any:
        if self.first is not None:
            return self.first + int(action)
        return self._split(self.starts + np.unravel_index(action, self.counts))

    def encode(self, action: Any) -> Any:
        return np.ravel_multi_index(tuple(self._join(action) - self.starts), self.counts)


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
        for dimension in np.flatnonzero(unbounded) if bounds is None else ():
            raise ConfigError(
                f"Dimension {dimension} of the action space is unbounded "
                f"({low[dimension]} to {high[dimension]}). Set its range with env.action_bounds=[LOW,HIGH]."
            )
        self.size = len(low)
        self.whole = np.concatenate(
            [np.full(leaf.low.size, leaf.dtype.kind != "f") for _, leaf in self.leaves]
        )
        self.is_flat = self.is_flat and low.dtype in (np.float32, np.float64)
        dtype = low.dtype if self.is_flat else np.float64
        self.low, self.high = low.astype(dtype), high.astype(dtype)
        self.middle, self.reach = (self.high + self.low) / 2, (self.high - self.low) / 2

    def decode(self, action: Any) -> Any:
        # Clipped last, since rounding can step outside the bounds.
        flat = np.minimum(np.maximum(self.middle + self.reach * action, self.low), self.high)
        if self.is_flat:
            return flat.astype(self.low.dtype, copy=False)
        return self._split(np.where(self.whole, flat.round(), flat))

    def encode(self, action: Any) -> Any:
        return ((self._join(action) - self.middle) / np.where(self.reach > 0, self.reach, 1)).astype(
            np.float32
        )


def _unbounded(box: spaces.Box) -> Array:
    """Some envs write "unbounded" as the largest number of their dtype."""
    reach = np.maximum(np.abs(box.low.astype(float)), np.abs(box.high.astype(float)))
    limit = 1e30 if box.dtype.kind == "f" else 2**31 - 1 if box.dtype.itemsize == 4 else 2**53
    return np.asarray(~(box.bounded_below & box.bounded_above) | (reach >= limit))


def action_codec(space: Space, bounds: tuple[float, float] | None = None) -> ActionCodec:
    boxes = [isinstance(leaf, spaces.Box) for _, leaf in leaves(space)]
    if all(boxes):
        return ScaledActions(space, bounds)
    if any(boxes):
        raise ConfigError(
            f"No agent can serve {space}, which mixes continuous and discrete actions. "
            "Wrap the env (env.wrappers) so that it has one kind."
        )
    return JointActions(space)
