"""Whether an env means the same by its observations and actions as the one that a policy knows."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rltrain.vecenv.codecs.actions import ScaledActions
from rltrain.vecenv.codecs.codec import Codec
from rltrain.vecenv.codecs.members import MembersCodec
from rltrain.vecenv.codecs.observations import image_shape, is_image
from rltrain.vecenv.codecs.spaces import choices, leaves, squeezed


def difference(known: Codec, other: Codec, same_bounds: bool = False) -> str | None:
    """The first one, in words. A policy never sees the bounds of observations: they count only if asked."""
    if known.config.frame_stack != other.config.frame_stack:
        return f"env.frame_stack is {other.config.frame_stack}, not {known.config.frame_stack}"
    if bool(known.limit) != bool(other.limit):
        return f"env.action_rate is {other.config.action_rate}, not {known.config.action_rate}".replace(
            "None", "null"
        )
    if isinstance(known, MembersCodec) or isinstance(other, MembersCodec):
        return _among_members(known, other, same_bounds)
    pairs = {
        "observation": (known.observations.space, other.observations.space),
        "action": (known.actions.space, other.actions.space),
    }
    for role, (before, now) in pairs.items():
        if found := _in_structure(role, before, now, same_bounds):
            return found
    scaled = [getattr(codec.actions, "scaled", codec.actions) for codec in (known, other)]
    if ranges := [np.stack([x.low, x.high], axis=1) for x in scaled if isinstance(x, ScaledActions)]:
        for dimension in np.flatnonzero(~np.isclose(ranges[0], ranges[1], rtol=1e-6, atol=0).all(axis=1)):
            was, now_is = ("{:g} to {:g}".format(*bounds[dimension]) for bounds in ranges)
            return f"dimension {dimension} of the action runs from {now_is}, not from {was}"
    if same_bounds and known.members != other.members:
        return f"the team has {other.members} members, not {known.members}"
    return None


def _among_members(known: Codec, other: Codec, same_bounds: bool) -> str | None:
    before, now = (
        {member.name: member.codec for member in getattr(codec, "each", ())} for codec in (known, other)
    )
    if list(before) != list(now):
        return f"the named members are {list(now)}, not {list(before)}"
    for name, codec in before.items():
        if found := difference(codec, now[name], same_bounds):
            return f"{found}, for {name!r}"
    return None


def _in_structure(role: str, before: Space, now: Space, same_bounds: bool) -> str | None:
    old, new = dict(leaves(before)), dict(leaves(now))
    if list(old) != list(new):
        was, now_is = (", ".join(role + _place(path) for path in parts) for parts in (old, new))
        return f"the {role} consists of {now_is}, not of {was}"
    for path, leaf in old.items():
        if _meaning(leaf, role, same_bounds) != _meaning(new[path], role, same_bounds):
            was, now_is = (" ".join(str(space).split()) for space in (leaf, new[path]))
            return f"the {role}{_place(path)} is {now_is}, not {was}"
    return None


def _place(path: tuple[str | int, ...]) -> str:
    return "".join(f"[{key!r}]" for key in path)


def _meaning(leaf: Any, role: str, same_bounds: bool) -> tuple[Any, ...]:
    if role == "observation" and is_image(leaf):
        return ("image", image_shape(leaf))
    if isinstance(leaf, spaces.Box):
        bounds = [leaf.low.ravel().tolist(), leaf.high.ravel().tolist()] if same_bounds else None
        return ("numbers", squeezed(leaf.shape), role == "action" and leaf.dtype.kind != "f", bounds)
    as_flags = role == "observation" and isinstance(leaf, spaces.MultiBinary)  # the others are one-hot
    return ("choices", squeezed(leaf.shape), as_flags, *(part.tolist() for part in choices(leaf)))
