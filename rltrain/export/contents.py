"""What goes into an exported file of any format."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from rltrain.agents.baselines import Baseline
from rltrain.base.errors import ConfigError
from rltrain.config.changes import values_of
from rltrain.config.checks import is_shipped
from rltrain.config.sources import tell_which_files
from rltrain.export.graph import NEXT_STATE, STATE, MembersPolicy, Port, RawPolicy
from rltrain.export.guards import FLAGS, STATUS
from rltrain.export.verify import Feed
from rltrain.runs.policy import LoadedPolicy
from rltrain.runs.scoring import open_player
from rltrain.vecenv.codecs.members import MembersCodec
from rltrain.vecenv.codecs.sets import COUNT, ITEMS

# What `eval` takes, and a file could not follow.
ONLY_FOR_PLAYING = ("env.action_mask", "eval.epsilon", "eval.max_steps", "constraints")


class Exported(NamedTuple):
    content: bytes
    inputs: list[dict[str, Any]]
    outputs: list[dict[str, Any]]
    notes: str  # for the user: how it was checked


def load(run: Path, checkpoint: str, overrides: Sequence[str] = ()) -> tuple[LoadedPolicy, RawPolicy]:
    if overrides:
        loaded = _for_another_env(run, checkpoint, overrides)
    else:
        loaded = LoadedPolicy(run, checkpoint)
        if not is_shipped(loaded.config.agent) or loaded.config.agent.network:
            tell_which_files(loaded.stored, loaded.config, loaded.origin)
    if isinstance(loaded.agent, Baseline):
        raise ConfigError(f"agent={loaded.config.agent.name} learns nothing, so it has no network to export.")
    if loaded.lacks_wrappers:
        raise ConfigError(
            "This policy was trained behind a normalising wrapper whose work cannot be put in the file, "
            "since more than clipping follows it. Train without that wrapper, and with agent.normalize."
        )
    kind = MembersPolicy if isinstance(loaded.codec, MembersCodec) else RawPolicy
    return loaded, kind(loaded.policy.clone(), loaded.codec, loaded.agent.training_range()).eval()


def _for_another_env(run: Path, checkpoint: str, overrides: Sequence[str]) -> LoadedPolicy:
    """That env is made, since only it knows how much room its lists have."""
    for key in values_of([each for each in overrides if "=" in each]):
        if key.startswith(ONLY_FOR_PLAYING):
            raise ConfigError(f"{key} cannot change an exported file. Leave it out.")
    with open_player(run, checkpoint, overrides) as player:
        player.loaded.config = player.loaded.config.replace(env=player.config.env)
        return player.loaded


def describe(graph: RawPolicy, feed: Feed) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    def entry(name: str, dtype: Any, shape: tuple[int, ...], meaning: str) -> dict[str, Any]:
        return {"name": name, "dtype": str(dtype), "shape": ["batch", *shape], "description": meaning}

    depth = graph.spec.frame_stack
    frames = f"; the last {depth}, oldest first, an episode's first filling in" if depth > 1 else ""
    source = "as it enters the normalising wrapper" if graph.scaling else "as the env gives it"
    meanings = {port.name: f"{_place(port)}{source}: {_one_line(port.leaf)}{frames}" for port in graph.inputs}
    for port in graph.inputs:
        for path, most in graph.codec.lengths.items():
            if port.path == path:
                meanings[port.name] += "; a row for each item, and zeros for padding"
            elif port.path == (*path, COUNT):
                meanings[port.name] = f"how many items the list has, from 0 to {most}{frames}"
            elif port.path[: len(path) + 1] == (*path, ITEMS):
                meanings[port.name] += "; a row for each item of the list, and any values beyond its count"
    for name, _, codec in graph.masks:
        meanings[name] = (
            f"true for each allowed value of each part, side by side: {list(codec.actions.parts)} entries"
            if codec.actions.parts
            else "true for each allowed action; of several parts, for each combination, the last part fastest"
        )
    meanings[STATE] = (
        f"what the policy remembers: zeros at an episode's start, and then the last call's {NEXT_STATE}"
    )
    inputs = [entry(name, values.dtype, values.shape[1:], meanings[name]) for name, values in feed.items()]
    outputs = [
        entry(x.name, x.leaf.dtype, x.leaf.shape, f"{_place(x)}as the env takes it: {_one_line(x.leaf)}")
        for x in graph.outputs
    ]
    if graph.state_shape:
        outputs.append(entry(NEXT_STATE, "float32", graph.state_shape, f"the next call's {STATE}"))
    flags = "; ".join(f"{value} if {meaning}" for value, meaning in FLAGS.values())
    outputs.append(entry(STATUS, "int32", (), " ".join([f"0, or the sum of: {flags}.", *caveats(graph)])))
    return inputs, outputs


def caveats(graph: RawPolicy) -> list[str]:
    if graph.spec.only_pixels:
        return ["Pixels have no range to leave, so the status never includes 4 or 8."]
    if not (seen := graph.training_range):
        return ["This run has no record of its inputs' range, so the status never includes 4 or 8."]
    return [
        f"{name} has room for {each.most:,} items. With more than {int(most):,}, the status includes 8."
        for name, each, most in zip(graph.codec.set_names, graph.spec.sets, seen.most, strict=False)
        if each.most > most
    ]


def _place(port: Port) -> str:
    """Its keys, which its name may not tell apart."""
    keys = "".join(f"[{key!r}]" for key in port.path)
    return f"the part {keys}, " if keys else ""


def _one_line(leaf: spaces.Space) -> str:
    with np.printoptions(threshold=32):
        return " ".join(str(leaf).split())


def _class_name(wrapper: str | dict[str, Any]) -> str:
    """Without its arguments and its path, since an exported file is made to be handed on."""
    return re.split(r"[.:]", wrapper["_target_"] if isinstance(wrapper, dict) else wrapper)[-1]


def about(loaded: LoadedPolicy, checkpoint: str) -> dict[str, Any]:
    env = loaded.config.env
    return {
        "agent": loaded.config.agent.name,
        "env": env.label,
        "checkpoint": checkpoint,
        "env_steps": loaded.env_steps,
        "frame_stack": env.frame_stack,
        "action_repeat": env.action_repeat,
        "action_rate": env.action_rate,
        "wrappers": [_class_name(wrapper) for wrapper in env.wrappers],
    }
