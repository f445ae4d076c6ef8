"""Episodes as Minari datasets."""

import io
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from urllib.parse import quote

import gymnasium as gym
import numpy as np
from gymnasium import Space, spaces

from rltrain.base.errors import ConfigError, RunError, require
from rltrain.config.env import EnvConfig
from rltrain.vecenv.codecs.agreement import difference
from rltrain.vecenv.codecs.codec import Codec
from rltrain.vecenv.codecs.masks import MASK
from rltrain.vecenv.codecs.sets import pad, unpad
from rltrain.vecenv.codecs.spaces import assemble, leaves, pick
from rltrain.vecenv.hosts import Host
from rltrain.vecenv.simulator import Simulator
from rltrain.vecenv.tapes import Tape
from rltrain.vecenv.wrappers.layers import all_layers

VERSION = re.compile(r"-v\d+$")  # ends a dataset's id


class EnvName(NamedTuple):
    """What tells one env from another with the same spaces. A dataset's metadata has these keys."""

    env_id: str | None  # if it is registered
    env_class: str | None  # module:Class, without the module's package


class Recording(NamedTuple):
    tapes: list[Tape]
    env: EnvName


def name_of(host: Host) -> EnvName:
    return host.run(_name_of)


def _name_of(simulator: Simulator) -> EnvName:
    env = all_layers(simulator.adapter.env)[0]
    env_id = getattr(getattr(env, "spec", None), "id", None)
    if env_id and simulator.config.game:
        env_id = f"{env_id} ({simulator.config.game})"
    module = type(env).__module__
    file = getattr(sys.modules.get(module), "__file__", None)
    return EnvName(env_id, f"{Path(file).stem if file else module}:{type(env).__name__}")


def read(source: str, codec: Codec, env: EnvName) -> Iterator[Tape]:
    """From a dataset's folder, or by its id in Minari's own. It must have been recorded on this env."""
    folder, minari = _find(source), require("minari", "minari")
    try:
        metadata = minari.dataset.minari_storage.MinariStorage.read_raw_metadata(folder)
        for key in ("observation_space", "action_space"):
            if key not in metadata:
                raise ConfigError(
                    f"demos={source} has no {key} in its metadata.json, so Minari would run the code that "
                    "the dataset names to find it. Ask its author for a dataset with both spaces."
                )
        dataset = minari.MinariDataset(folder)
        _check_spaces(source, dataset, codec)
        _check_origin(source, metadata, env, codec.config)
        for episode in dataset.iterate_episodes():
            padded = _rows(episode.observations, codec.padded_space)
            yield Tape(
                observations=[unpad(obs, codec.observation_space) for obs in padded],
                masks=_masks(source, episode) if codec.config.action_mask else [],
                actions=_rows(episode.actions, codec.action_space),
                rewards=list(episode.rewards),
                infos=_numbers(episode.infos or {}, len(episode.rewards)),
                terminated=bool(np.any(episode.terminations[-1:])),
            )
    except ConfigError:
        raise
    except Exception as error:  # Minari, HDF5 and Arrow each have their own
        raise ConfigError(f"demos={source} is no run folder, and Minari cannot read it: {error}") from None


def _find(source: str) -> Path:
    """The folder that holds metadata.json."""
    path, hint = Path(source), ""
    if not path.is_absolute() and VERSION.search(source):
        path = require("minari", "minari").storage.get_dataset_path(source)
        hint = f" If it is a public dataset, run `minari download {source}`."
    if path.is_file():
        raise ConfigError(
            f"demos={source} is a file. demos takes ./file.py:function, a run folder or a Minari dataset's "
            "folder. To learn from logged steps, convert them with minari.create_dataset_from_buffers."
        )
    if not path.exists():
        raise ConfigError(f"demos={source} names no folder, no ./file.py:function and no dataset here.{hint}")
    return path / "data" if (path / "data").is_dir() else path


def _check_spaces(source: str, dataset: Any, codec: Codec) -> None:
    def codec_of(observations: Space, actions: Space) -> Codec:
        return Codec(
            Codec.describe(observations, actions, ignore=None), codec.config.replace(sets=[], picks=None)
        )

    theirs = dataset.observation_space, dataset.action_space
    ours = _storable(codec.padded_space), _storable(codec.action_space)
    try:
        found = difference(codec_of(*ours), codec_of(*map(_ordered_like, theirs, ours)))
    except ConfigError as error:
        found = str(error).rstrip(".")
    if found:
        with np.printoptions(threshold=8, edgeitems=2):
            shown = [" ".join(str(space).split()) for space in (*theirs, *ours)]
        raise ConfigError(
            f"demos={source} does not fit this env. In the dataset, {found}.\n"
            "The dataset has observations {} and actions {}.\nThe env has {} and {}.".format(*shown)
        )


def _check_origin(source: str, metadata: dict[str, Any], env: EnvName, config: EnvConfig) -> None:
    spec = json.loads(metadata.get("env_spec") or "{}")  # as Minari's own recorder names the env
    entry_point = spec.get("entry_point") or ""
    their_id = metadata.get("env_id", spec.get("id"))
    their_class = metadata.get("env_class", entry_point.rpartition(".")[2])
    ours: str | None
    if their_id and env.env_id:
        key, theirs, ours = "env_id", their_id, env.env_id
    else:
        key, theirs, ours = "env_class", their_class, env.env_class
    if theirs and theirs != ours:
        raise ConfigError(
            f"demos={source} was recorded on {their_id or theirs}, and this env is {env.env_id or ours}. "
            f'If they are the same env, set "{key}": "{ours}" in the dataset\'s metadata.json.'
        )
    if "action_repeat" not in metadata and config.action_repeat > 1:
        raise ConfigError(
            f"demos={source} does not say which env.action_repeat it was recorded with. "
            f'If it is this run\'s, set "action_repeat": {config.action_repeat} in its metadata.json.'
        )
    if (repeat := metadata.get("action_repeat", 1)) != config.action_repeat:
        raise ConfigError(
            f"demos={source} was recorded with env.action_repeat={repeat}, and this run has "
            f"env.action_repeat={config.action_repeat}."
        )


def _masks(source: str, episode: Any) -> list[Any]:
    """One for each observation."""
    for columns in (episode.infos, episode.observations):
        if isinstance(columns, dict) and MASK in columns:
            masks = _mask_rows(columns[MASK])
            if len(masks) != len(episode.rewards) + 1:
                raise ConfigError(
                    f"demos={source} has {len(masks)} masks for an episode of {len(episode.rewards)} steps. "
                    "It needs one for the reset too."
                )
            return masks
    raise ConfigError(
        f'The env has action masks, and demos={source} has none in infos["{MASK}"]. '
        "Record it again with its masks, or train with env.action_mask=false."
    )


def _mask_rows(column: Any) -> list[Any]:
    if isinstance(column, dict) and "_index_0" in column:  # a tuple within infos, as Minari reads it back
        column = tuple(column[f"_index_{index}"] for index in range(len(column)))
    if isinstance(column, tuple):
        return list(zip(*map(_mask_rows, column), strict=True))
    if isinstance(column, dict):
        return [dict(zip(column, row, strict=True)) for row in _mask_rows(tuple(column.values()))]
    return list(column)


def _numbers(infos: dict[str, Any], steps: int) -> list[dict[str, float]]:
    """Each step's. A dataset may have a first row for the reset."""
    columns = {
        name: column[-steps:].astype(float).tolist()
        for name, column in infos.items()
        if isinstance(column, np.ndarray) and column.ndim == 1 and column.dtype.kind in "biuf"
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=False)]


def _storable(space: Space) -> Space:
    """The same leaves in the same order, under keys that HDF5 does not take for paths: a/b is a%2Fb."""
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(map(_storable, space))
    if not isinstance(space, spaces.Dict):
        return space
    parts: dict[str, Space] = {}
    for key, part in space.items():
        name = key
        if not isinstance(key, str) or "/" in key or key in ("", "."):
            name = quote(str(key), safe="")
            while name in ("", ".", *space.keys(), *parts):
                name += "_"
        parts[name] = _storable(part)
    return spaces.Dict(list(parts.items()))


def _ordered_like(space: Space, model: Space) -> Space:
    """Minari sorts a Dict's keys."""
    if isinstance(space, spaces.Dict) and isinstance(model, spaces.Dict) and space.keys() >= model.keys():
        return spaces.Dict([(key, _ordered_like(space[key], part)) for key, part in model.items()])
    if isinstance(space, spaces.Tuple) and isinstance(model, spaces.Tuple) and len(space) == len(model):
        return spaces.Tuple(map(_ordered_like, space, model))
    return space


def _rows(batch: Any, space: Space) -> list[Any]:
    columns = [pick(batch, path) for path, _ in leaves(_storable(space))]
    return [assemble(space, iter(row)) for row in zip(*columns, strict=True)]


def check_writable(folder: Path) -> None:
    """Before the episodes are played."""
    require("minari.dataset._storages.hdf5_storage", "minari")
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise ConfigError(f"{folder} exists already. Name a new folder for the dataset.")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        TemporaryDirectory(dir=folder.parent).cleanup()
    except OSError as error:
        raise ConfigError(f"Cannot write {folder}: {error.strerror}.") from None


def write(folder: Path, recording: Recording, codec: Codec, teacher: str) -> None:
    """The folder appears only once it is whole."""
    minari, (tapes, env) = require("minari", "minari"), recording
    content, name = _hdf5(tapes, codec), re.sub(r"[^\w-]", "-", folder.name)
    metadata = env._asdict() | {
        "action_repeat": codec.config.action_repeat,
        "dataset_id": name if VERSION.search(name) else f"{name}-v0",
        "algorithm_name": teacher,
        "minari_version": minari.__version__,
        "total_episodes": len(tapes),
        "total_steps": sum(len(tape.actions) for tape in tapes),
        "dataset_size": round(len(content) / 1e6, 1),
    }
    try:
        with TemporaryDirectory(dir=folder.parent) as scratch:
            (whole := Path(scratch, "dataset")).mkdir()
            storage = minari.dataset.minari_storage.MinariStorage.new(
                whole / "data",
                _storable(codec.padded_space),
                _storable(codec.action_space),
                _env_spec(env, codec.config),
                jpeg_encoding=False,
            )
            storage.update_metadata(metadata)
            (whole / "data" / "main_data.hdf5").write_bytes(content)
            whole.replace(folder)
    except OSError as error:
        raise RunError(f"Cannot write {folder}: {error.strerror}.") from None


def _env_spec(env: EnvName, config: EnvConfig) -> gym.envs.registration.EnvSpec | None:
    """For Minari's `recover_environment`, if the id alone makes this env. Kwargs may hold secrets."""
    spec = gym.registry.get(env.env_id or "")
    if spec is None or spec.id != config.id.rpartition(":")[2] or not isinstance(spec.entry_point, str):
        return None
    is_changed = config.kwargs or config.wrappers or config.max_episode_steps or config.action_repeat > 1
    return None if is_changed or config.vary else spec


def _hdf5(tapes: list[Tape], codec: Codec) -> memoryview:
    """Minari's file, made in memory: HDF5 crashes the process when a disk fills up under it."""
    content = io.BytesIO()
    with require("h5py", "minari").File(content, "w", track_order=True) as file:
        for number, tape in enumerate(tapes):
            episode, steps = file.create_group(f"episode_{number}"), len(tape.actions)
            episode.attrs.update(id=number, seed=tape.seed, total_steps=steps)
            is_last = np.arange(steps) == steps - 1
            padded = [pad(obs, codec.observation_space, codec.lengths) for obs in tape.observations]
            columns = {
                "observations": _columns(padded, codec.padded_space),
                "actions": _columns(tape.actions, codec.action_space),
                "rewards": tape.rewards,
                "terminations": is_last & tape.terminated,
                "truncations": is_last & (not tape.terminated),
                "infos": _infos(tape),
            }
            _put(episode, columns)
    return content.getbuffer()


def _put(group: Any, columns: dict[str, Any]) -> None:
    for name, column in columns.items():
        if isinstance(column, tuple):
            column = {f"_index_{index}": part for index, part in enumerate(column)}
        if isinstance(column, dict):
            _put(group.create_group(name), column)
        else:
            group[name] = column


def _columns(rows: list[Any], space: Space) -> Any:
    columns = (
        np.array([np.reshape(pick(row, path), leaf.shape) for row in rows], leaf.dtype)
        for path, leaf in leaves(space)
    )
    return assemble(_storable(space), columns)


def _infos(tape: Tape) -> dict[str, Any]:
    """NaN where a step, or the reset, lacks a number. HDF5 would take a slash for a folder."""
    names = dict.fromkeys(name for info in tape.infos for name in info if name.isidentifier())
    columns = {name: np.array([info.get(name, np.nan) for info in ({}, *tape.infos)]) for name in names}
    if tape.masks:
        columns[MASK] = np.array(tape.masks)
    return columns
