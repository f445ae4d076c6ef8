"""Gymnasium's spaces as plain data, and as their leaves."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rltrain.base.errors import ConfigError, suggest

Path = tuple[str | int, ...]
Description = dict[str, Any]
LEAVES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def describe(space: Space) -> Description:
    """What a checkpoint stores, so that loading a policy needs no env."""
    match space:
        case spaces.Box():
            box = {"kind": "Box", "low": space.low, "high": space.high, "dtype": str(space.dtype)}
            if space.dtype.kind == "i" and not space.is_bounded():  # infinity was cast to the largest int
                box |= {"bounded_below": space.bounded_below, "bounded_above": space.bounded_above}
            return box
        case spaces.Discrete():
            return {
                "kind": "Discrete",
                "n": int(space.n),
                "start": int(space.start),
                "dtype": str(space.dtype),
            }
        case spaces.MultiDiscrete():
            return {
                "kind": "MultiDiscrete",
                "nvec": space.nvec,
                "start": space.start,
                "dtype": str(space.dtype),
            }
        case spaces.MultiBinary():
            return {"kind": "MultiBinary", "n": list(space.shape)}
        case spaces.Tuple():
            return {"kind": "Tuple", "parts": [describe(part) for part in space]}
        case spaces.Dict():
            return {"kind": "Dict", "parts": {key: describe(part) for key, part in space.items()}}
    if type(space).__module__.startswith("gym."):
        raise ConfigError("A Gymnasium env has the old Gym's spaces. Take them from gymnasium.spaces.")
    raise ConfigError(
        f"No agent can serve a {type(space).__name__} space. Wrap the env (env.wrappers) so that it uses "
        "Box, Discrete, MultiDiscrete, MultiBinary, or a Tuple or Dict of those."
    )


def describe_observation(space: Space, ignore: Sequence[str] | None = ()) -> Description:
    """Without the parts that `ignore` names. None leaves out every part that no network can take."""
    description = _without(space, (), ignore)
    if not leaves(rebuild(description)):
        raise ConfigError(f"env.ignore leaves nothing of the observation, {space}.")
    return description


def check_ignored(observation_spaces: Sequence[Space], ignore: Sequence[str] | None) -> None:
    names = [name for space in observation_spaces for name in _names(space, ())]
    for name in ignore or ():
        if name not in names:
            hint = suggest(name, names) if names else "It is no Dict or Tuple."
            raise ConfigError(f"env.ignore names {name}, which is no part of the observation. {hint}")


def _parts(space: Space) -> list[tuple[Any, Space]]:
    if isinstance(space, spaces.Dict):
        return list(space.items())
    return list(enumerate(space)) if isinstance(space, spaces.Tuple) else []


def _name(path: Path) -> str:
    return ".".join(map(str, path))


def _names(space: Space, path: Path) -> Iterator[str]:
    for key, part in _parts(space):
        yield _name((*path, key))
        yield from _names(part, (*path, key))


def _without(space: Space, path: Path, ignore: Sequence[str] | None) -> Description:
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return describe(space)
    parts = {}
    for key, part in _parts(space):
        name, is_usable = _name((*path, key)), isinstance(part, (*LEAVES, spaces.Dict, spaces.Tuple))
        if is_usable and name not in (ignore or ()):
            parts[key] = _without(part, (*path, key), ignore)
        elif ignore is not None and name not in ignore:
            raise ConfigError(
                f"No network can take the {type(part).__name__} space of the observation's part {name}. "
                "Turn it into a Box with a wrapper, or leave it out with "
                f"env.ignore=[{','.join([*ignore, name])}]."
            )
    if isinstance(space, spaces.Dict):
        return {"kind": "Dict", "parts": parts}
    empty = describe(spaces.Tuple([]))  # keeps the others in their places
    return {"kind": "Tuple", "parts": [parts.get(index, empty) for index in range(len(space))]}


def rebuild(description: Description) -> Space:
    arguments = dict(description)
    kind = arguments.pop("kind")
    if kind == "Tuple":
        return spaces.Tuple(map(rebuild, arguments["parts"]))
    if kind == "Dict":
        return spaces.Dict([(key, rebuild(part)) for key, part in arguments["parts"].items()])
    bounded = {key: arguments.pop(key) for key in ("bounded_below", "bounded_above") if key in arguments}
    space = {leaf.__name__: leaf for leaf in LEAVES}[kind](**arguments)
    for key, flags in bounded.items():
        setattr(space, key, flags)
    return space


def leaves(space: Space, path: Path = ()) -> list[tuple[Path, Any]]:
    if isinstance(space, spaces.Tuple | spaces.Dict):
        return [leaf for key, part in _parts(space) for leaf in leaves(part, (*path, key))]
    return [(path, space)]


def pick(value: Any, path: Path) -> Any:
    for key in path:
        value = value[key]
    return value


def squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(length for length in shape if length != 1)


def in_shape(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Only axes of length 1 may be missing or extra: any other reshaping would scramble the values."""
    if values.shape == shape:
        return values
    if squeezed(values.shape) != squeezed(shape):
        raise ValueError(f"its shape is {values.shape}, and the space's is {shape}")
    return values.reshape(shape)


def first_not_finite(obs: Any, space: Space) -> str:
    """Where an observation holds NaN, or more than float32 can."""
    for path, _ in leaves(space):
        if path and isinstance(obs, dict) and path[0] not in obs:  # a member that is away
            continue
        values = np.asarray(pick(obs, path), float)
        for index in np.argwhere(~(np.abs(values) <= np.finfo(np.float32).max)):
            place = "".join(f"[{key!r}]" for key in (*path, *index.tolist()))
            return f"the observation{place} is {values[tuple(index)]}"
    return "the observation is not finite"


def assemble(space: Space, values: Iterator[Any]) -> Any:
    """An element of `space` from the values of its leaves."""
    if isinstance(space, spaces.Tuple):
        return tuple(assemble(part, values) for part in space)
    if isinstance(space, spaces.Dict):
        return {key: assemble(part, values) for key, part in space.items()}
    return next(values)


def choices(leaf: Any) -> tuple[np.ndarray, np.ndarray]:
    """For each element of a discrete leaf, how many values it has, and the first."""
    if isinstance(leaf, spaces.MultiBinary):
        return np.full(leaf.shape, 2).ravel(), np.zeros(leaf.shape, np.int64).ravel()
    counts = leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec
    return np.ravel(counts).astype(np.int64), np.ravel(leaf.start).astype(np.int64)


def member_space(space: Space, members: int) -> Space:
    """One member's row of a team's space."""
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple([member_space(part, members) for part in space])
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, member_space(part, members)) for key, part in space.items()])
    if not space.shape or space.shape[0] != members:
        raise ConfigError(f"env.team=true needs a row for each of {members} members, which {space} lacks.")
    description = describe(space)
    rows = {key: value for key, value in description.items() if isinstance(value, np.ndarray)}
    if any((value != value[0]).any() for value in rows.values()):
        raise ConfigError(f"env.team=true needs the same space for every member, not {space}.")
    if len(space.shape) == 1 and not isinstance(space, spaces.Box):
        counts, starts = choices(space)
        return spaces.Discrete(counts[0], start=starts[0])
    if isinstance(space, spaces.MultiBinary):
        return spaces.MultiBinary(space.shape[1:])
    return rebuild(description | {key: np.asarray(value[0]) for key, value in rows.items()})
