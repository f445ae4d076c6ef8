"""Gymnasium's spaces as plain data, and as their leaves."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rltrain.base.errors import ConfigError, suggest

Path = tuple[str | int, ...]
Description = dict[str, Any]
LEAVES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
WHOLE = "obs"  # names an observation that is no Dict or Tuple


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
    """Without the parts that `ignore` names. None leaves out every Text, Sequence and Graph part."""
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


def name_of(path: Path) -> str:
    return ".".join(map(str, path)) or WHOLE


def _names(space: Space, path: Path) -> Iterator[str]:
    for key, part in _parts(space):
        yield name_of((*path, key))
        yield from _names(part, (*path, key))


def _without(space: Space, path: Path, ignore: Sequence[str] | None) -> Description:
    if isinstance(space, spaces.Sequence | spaces.Graph) and (obstacle := _obstacle(space, path)):
        raise ConfigError(f"{obstacle}.")
    if isinstance(space, spaces.Sequence):
        return {"kind": "Sequence", "item": describe(space.feature_space), "stack": space.stack}
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return describe(space)
    parts = {}
    for key, part in _parts(space):
        name, obstacle = name_of((*path, key)), _obstacle(part, (*path, key))
        if name in (ignore or ()) or (ignore is None and (obstacle or isinstance(part, spaces.Sequence))):
            continue
        if obstacle:
            raise ConfigError(
                f"{obstacle}, or leave it out with env.ignore=[{','.join([*(ignore or ()), name])}]."
            )
        parts[key] = _without(part, (*path, key), ignore)
    if isinstance(space, spaces.Dict):
        return {"kind": "Dict", "parts": parts}
    empty = describe(spaces.Tuple([]))  # keeps the others in their places
    return {"kind": "Tuple", "parts": [parts.get(index, empty) for index in range(len(space))]}


def _obstacle(space: Space, path: Path) -> str | None:
    """Why no network can take this part, and what would work."""
    part = f"the observation's part {name_of(path)}" if path else "the observation"
    refusal = f"No network can take the {type(space).__name__} space of {part}."
    if isinstance(space, spaces.Graph):
        return (
            f"{refusal} Give its nodes as a Sequence, with what matters of their edges among their features, "
            "such as a degree or a distance. Its edges can be a second Sequence"
        )
    if isinstance(space, spaces.Sequence):
        inner = [leaf for _, leaf in leaves(space.feature_space)]
        if inner and all(isinstance(leaf, LEAVES) for leaf in inner):
            return None
        return f"{refusal} Make each item a Box, a discrete space, or a Dict or Tuple of those"
    if isinstance(space, (*LEAVES, spaces.Dict, spaces.Tuple)):
        return None
    return f"{refusal} Turn it into a Box with a wrapper"


def rebuild(description: Description) -> Space:
    arguments = dict(description)
    kind = arguments.pop("kind")
    if kind == "Tuple":
        return spaces.Tuple(map(rebuild, arguments["parts"]))
    if kind == "Dict":
        return spaces.Dict([(key, rebuild(part)) for key, part in arguments["parts"].items()])
    if kind == "Sequence":
        return spaces.Sequence(rebuild(arguments["item"]), stack=arguments["stack"])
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


def item_columns(items: Any, space: spaces.Sequence) -> list[Any]:
    """For each leaf of an item, its value in all of these."""
    paths = [path for path, _ in leaves(space.feature_space)]
    if space.stack:
        return [pick(items, path) for path in paths]
    return [[pick(item, path) for item in items] for path in paths]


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
    for path, leaf in leaves(space):
        if path and isinstance(obs, dict) and path[0] not in obs:  # a member that is away
            continue
        for place, value in _arrays(pick(obs, path), leaf, path):
            values = np.asarray(value, float)
            for index in np.argwhere(~(np.abs(values) <= np.finfo(np.float32).max)):
                keys = "".join(f"[{key!r}]" for key in (*place, *index.tolist()))
                return f"the observation{keys} is {values[tuple(index)]}"
    return "the observation is not finite"


def _arrays(value: Any, leaf: Space, path: Path) -> list[tuple[Path, Any]]:
    """A leaf's value with its place, or those of a Sequence's items."""
    if not isinstance(leaf, spaces.Sequence):
        return [(path, value)]
    wholes = [(path, value)] if leaf.stack else [((*path, index), item) for index, item in enumerate(value)]
    return [
        ((*at, *part), pick(whole, part)) for at, whole in wholes for part, _ in leaves(leaf.feature_space)
    ]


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
    if isinstance(space, spaces.Sequence):
        raise ConfigError(
            "env.team=true needs a row for each member, which a Sequence lacks. Give a Box of shape "
            "(members, items, features) and name it in env.sets, or write a PettingZoo env."
        )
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
