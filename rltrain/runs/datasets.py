"""Episodes as Minari datasets."""

import re
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rltrain.base.errors import ConfigError, require
from rltrain.vecenv.agreement import difference
from rltrain.vecenv.codec import Codec
from rltrain.vecenv.spaces import assemble, leaves, pick
from rltrain.vecenv.tapes import Tape


def read(source: str, codec: Codec) -> Iterator[Tape]:
    """From a dataset's folder, or by its id in Minari's own. It must have the spaces of `codec`."""
    path = Path(source)
    if not path.is_absolute():
        path = require("minari", "minari").storage.get_dataset_path(source)
    if not path.exists():
        hint = "" if path == Path(source) else f" If it is a public dataset, run `minari download {source}`."
        raise ConfigError(f"demos={source} names no folder, no ./file.py:function and no dataset here.{hint}")
    minari = require("minari", "minari")
    try:
        dataset = minari.MinariDataset(path / "data" if (path / "data").is_dir() else path)
        _check_spaces(source, dataset, codec)
        for episode in dataset.iterate_episodes():
            yield Tape(
                observations=_rows(episode.observations, codec.observation_space),
                masks=list((episode.infos or {}).get("action_mask", ())),
                actions=_rows(episode.actions, codec.action_space),
                rewards=list(episode.rewards),
                infos=_numbers(episode.infos or {}, len(episode.rewards)),
                terminated=bool(np.any(episode.terminations[-1:])),
            )
    except ConfigError:
        raise
    except Exception as error:  # Minari, HDF5 and Arrow each have their own
        raise ConfigError(f"demos={source} is no run folder, and Minari cannot read it: {error}") from None


def _numbers(infos: dict[str, Any], steps: int) -> list[dict[str, float]]:
    """Each step's. A dataset may have a first row for the reset."""
    columns = {
        name: column[-steps:].astype(float).tolist()
        for name, column in infos.items()
        if isinstance(column, np.ndarray) and column.ndim == 1 and column.dtype.kind in "biuf"
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=False)]


def _infos(tape: Tape) -> dict[str, Any]:
    """NaN where a step, or the reset, lacks a number. HDF5 would take a slash for a folder."""
    names = dict.fromkeys(name for info in tape.infos for name in info if name.isidentifier())
    columns = {name: np.array([info.get(name, np.nan) for info in ({}, *tape.infos)]) for name in names}
    return columns | ({"action_mask": np.array(tape.masks)} if tape.masks else {})


def _check_spaces(source: str, dataset: Any, codec: Codec) -> None:
    theirs, ours = (
        (dataset.observation_space, dataset.action_space),
        (codec.observation_space, codec.action_space),
    )
    try:
        observations, actions = map(_ordered_like, theirs, ours)
        found = difference(codec, Codec(Codec.describe(observations, actions), codec.config))
    except ConfigError as error:
        found = str(error).rstrip(".")
    if found:
        with np.printoptions(threshold=8, edgeitems=2):
            shown = [" ".join(str(space).split()) for space in (*theirs, *ours)]
        raise ConfigError(
            f"demos={source} does not fit this env. In the dataset, {found}.\n"
            "The dataset has observations {} and actions {}.\nThe env has {} and {}.".format(*shown)
        )


def _ordered_like(space: Space, model: Space) -> Space:
    """Minari sorts a Dict's keys."""
    if isinstance(space, spaces.Dict) and isinstance(model, spaces.Dict) and space.keys() >= model.keys():
        return spaces.Dict([(key, _ordered_like(space[key], part)) for key, part in model.items()])
    return space


def _rows(batch: Any, space: Space) -> list[Any]:
    columns = [pick(batch, path) for path, _ in leaves(space)]
    return [assemble(space, iter(row)) for row in zip(*columns, strict=True)]


def _batch(rows: list[Any], space: Space) -> Any:
    return assemble(
        space,
        (
            np.array([np.reshape(pick(row, path), leaf.shape) for row in rows], leaf.dtype)
            for path, leaf in leaves(space)
        ),
    )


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


def write(folder: Path, tapes: list[Tape], codec: Codec, teacher: str) -> None:
    """The folder appears only once it is whole."""
    minari = require("minari", "minari")
    episodes = []
    for tape in tapes:
        is_last = np.arange(len(tape.actions)) == len(tape.actions) - 1
        episodes.append(
            minari.data_collector.EpisodeBuffer(
                seed=tape.seed,
                observations=_batch(tape.observations, codec.observation_space),
                actions=_batch(tape.actions, codec.action_space),
                rewards=tape.rewards,
                terminations=is_last & tape.terminated,
                truncations=is_last & (not tape.terminated),
                infos=_infos(tape),
            )
        )
    name = re.sub(r"[^\w-]", "-", folder.name).removesuffix("-v0")
    with TemporaryDirectory(dir=folder.parent) as scratch:
        (whole := Path(scratch, "dataset")).mkdir()
        storage = minari.dataset.minari_storage.MinariStorage.new(
            whole / "data", codec.observation_space, codec.action_space, jpeg_encoding=False
        )
        about = {
            "dataset_id": name if re.search(r"-v\d+$", name) else f"{name}-v0",
            "algorithm_name": teacher,
        }
        storage.update_metadata(about | {"minari_version": minari.__version__})
        storage.update_episodes(episodes)
        whole.replace(folder)
