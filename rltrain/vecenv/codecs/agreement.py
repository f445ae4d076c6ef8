"""Whether an env means the same by its observations and actions as the one that a policy knows."""

from collections.abc import Collection
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rltrain.vecenv.codecs.actions import ScaledActions
from rltrain.vecenv.codecs.codec import Codec
from rltrain.vecenv.codecs.members import MembersCodec
from rltrain.vecenv.codecs.observations import image_shape, is_image
from rltrain.vecenv.codecs.spaces import Path, choices, leaves, squeezed


def difference(known: Codec, other: Codec, same_bounds: bool = False, any_length: bool = False) -> str | None:
    """The first one, in words. A policy never sees the bounds of observations: they count only if asked.

    With `any_length`, a set may have room for another number of items, which the same weights can serve.
    """
    if known.config.frame_stack != other.config.frame_stack:
        return f"env.frame_stack is {other.config.frame_stack}, not {known.config.frame_stack}"
    if bool(known.limit) != bool(other.limit):
        return f"env.action_rate is {other.config.action_rate}, not {known.config.action_rate}".replace(
            "None", "null"
        )
    if isinstance(known, MembersCodec) or isinstance(other, MembersCodec):
        return _among_members(known, other, same_bounds, any_length)
    if found := _in_sets(known, other, same_bounds, any_length):
        return found
    picking = []
    if any_length and known.shared.picks is not None:
        picking = [path for path, leaf in known.actions.leaves if not isinstance(leaf, spaces.Box)]
    pairs = {
        "observation": (known.observations.space, other.observations.space, known.observations.apart),
        "action": (known.actions.space, other.actions.space, picking),
    }
    for role, (before, now, settled) in pairs.items():
        if found := _in_structure(role, before, now, same_bounds, settled):
            return found
    scaled = [getattr(codec.actions, "scaled", codec.actions) for codec in (known, other)]
    if ranges := [np.stack([x.low, x.high], axis=1) for x in scaled if isinstance(x, ScaledActions)]:
        for dimension in np.flatnonzero(~np.isclose(ranges[0], ranges[1], rtol=1e-6, atol=0).all(axis=1)):
            was, now_is = ("{:g} to {:g}".format(*bounds[dimension]) for bounds in ranges)
            return f"dimension {dimension} of the action runs from {now_is}, not from {was}"
    if same_bounds and known.members != other.members:
        return f"the team has {other.members} members, not {known.members}"
    return None


def _in_sets(known: Codec, other: Codec, same_bounds: bool, any_length: bool) -> str | None:
    before, now = ({each.name: each for each in codec.observations.sets} for codec in (known, other))
    if list(before) != list(now):
        return f"the sets are [{','.join(now)}], not [{','.join(before)}]"
    if known.config.picks != other.config.picks:
        return f"env.picks is {other.config.picks or 'null'}, not {known.config.picks or 'null'}"
    for (name, old), new in zip(before.items(), now.values(), strict=True):
        if _in_structure("observation", old.item, new.item, same_bounds):
            return f"an item of {name} is {_one_line(new.item)}, not {_one_line(old.item)}"
        if old.most != new.most and not any_length:
            return f"{name} has room for {new.most:,} items, not {old.most:,}"
        if name == known.config.picks:
            was, now_is = known.shared.mask_size - old.most, other.shared.mask_size - new.most
            if was != now_is:
                return f"the action has {now_is:,} choices beyond the items (env.max_items), not {was:,}"
    return None


def _among_members(known: Codec, other: Codec, same_bounds: bool, any_length: bool) -> str | None:
    before, now = (
        {member.name: member.codec for member in getattr(codec, "each", ())} for codec in (known, other)
    )
    if list(before) != list(now):
        return f"the named members are {list(now)}, not {list(before)}"
    for name, codec in before.items():
        if found := difference(codec, now[name], same_bounds, any_length):
            return f"{found}, for {name!r}"
    return None


def _in_structure(
    role: str, before: Space, now: Space, same_bounds: bool, settled: Collection[Path] = ()
) -> str | None:
    old, new = dict(leaves(before)), dict(leaves(now))
    if list(old) != list(new):
        was, now_is = (", ".join(role + _place(path) for path in parts) for parts in (old, new))
        return f"the {role} consists of {now_is}, not of {was}"
    for path, leaf in old.items():
        if path not in settled and _meaning(leaf, role, same_bounds) != _meaning(
            new[path], role, same_bounds
        ):
            return f"the {role}{_place(path)} is {_one_line(new[path])}, not {_one_line(leaf)}"
    return None


def _one_line(space: Space) -> str:
    return " ".join(str(space).split())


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
