"""The paths to a user's code and data that a config holds."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from rltrain.base.errors import ConfigError
from rltrain.base.loading import is_file_target
from rltrain.base.secrets import map_texts
from rltrain.config.env import is_fmu
from rltrain.config.schema import Config

SNAPSHOT = "snapshot"  # in a run folder: the copies of its code and data

Change = Callable[[Path], Path]


def with_absolute_paths(config: Config) -> Config:
    """So that the run resumes from any directory. The env makes its own `path_kwargs` absolute."""
    for env_id in filter(None, (config.env.id, config.eval.env.id)):
        _check_is_code(env_id)
    demos = config.demos
    # What is no path is a dataset's id, or a module's function.
    if demos and not is_file_target(demos) and (demos.startswith((".", "~")) or os.path.exists(demos)):  # noqa: PTH110 (never raises)
        demos = str(absolute(Path(demos)))
    init_from = config.init_from and str(absolute(Path(config.init_from)))
    paths = {"init_from": init_from, "demos": demos, "env.folder": config.env.folder or "."}
    return mapped(config.with_values(paths), absolute, lambda path: path)


def _check_is_code(env_id: str) -> None:
    """Gymnasium would call a path a malformed id."""
    if not file_of(env_id) and (env_id.startswith((".", "~")) or Path(env_id).is_absolute()):
        raise ConfigError(
            f"{env_id} names no class in a Python file. Write a Gymnasium env, and name it as in "
            "env=./file.py:MyEnv. Or export the model as an FMU."
        )


def file_of(target: str) -> Path | None:
    """The Python file or the FMU that it names."""
    if is_file_target(target):
        return Path(target.rpartition(":")[0])
    return Path(target) if is_fmu(target) else None


def mirrored(path: Path, snapshot: Path) -> Path:
    """A snapshot repeats each whole path, so that its files find each other as the originals do."""
    return snapshot.joinpath(*Path(os.path.normpath(path.absolute())).parts[1:])


def _original_of(path: Path) -> Path:
    """The reverse of `mirrored`, for a path that lies in a snapshot."""
    for folder in path.parents:
        if folder.match(f"{SNAPSHOT}/files*"):
            return Path(path.anchor, path.relative_to(folder))
    return path


def without_folders(config: Config) -> Config:
    """A copy that stays the same when the project moves."""
    roots = roots_of(config)

    def within_project(path: Path) -> Path:
        return next(
            (path.relative_to(root) for root in roots if path.is_relative_to(root)), _original_of(path)
        )

    return mapped(config, lambda path: Path(path.name), within_project)


def texts_in(value: Any) -> list[str]:
    if isinstance(value, dict | list):
        return [
            text for item in (value.values() if isinstance(value, dict) else value) for text in texts_in(item)
        ]
    return [value] if isinstance(value, str) and value else []


def arguments_of(config: Config) -> list[str]:
    """The texts that the envs and their wrappers are given, any of which may be a path."""
    envs = [[env.kwargs, env.wrappers] for env in (config.env, config.eval.env)]
    return texts_in([envs, config.env.vary])


def roots_of(config: Config, *more: Path) -> list[Path]:
    """The outermost of the config's folders."""
    folders = {*map(Path, filter(None, [*config.code_paths, config.env.folder])), *more}
    return sorted(folder for folder in folders if folders.isdisjoint(folder.parents))


def targets_of(config: Config) -> list[str]:
    entries: list[Any] = [config.env.id, config.agent.target, config.buffer.target, config.noise.target]
    entries += [*config.env.wrappers, config.agent.network, *config.callbacks]
    entries += [config.eval.env.id, *(config.eval.env.wrappers or ())]
    for env in (config.env, config.eval.env):
        if is_fmu(env.id or config.env.id):
            entries.append(env.kwargs.get("reward"))
    return [str(entry.get("_target_") if isinstance(entry, dict) else entry) for entry in entries if entry]


def code_files(config: Config) -> list[Path]:
    return list(filter(None, map(file_of, targets_of(config))))


def absolute(path: Path) -> Path:
    return path.expanduser().resolve()


def mapped(config: Config, code: Change, data: Change) -> Config:
    """`code` changes the files of targets and the folders, and `data` any absolute path among arguments."""

    def argument(text: str) -> str:
        with suppress(OSError, ValueError):
            if Path(text).is_absolute() and data(Path(text)) != Path(text):
                return str(data(Path(text))) + text[len(text.rstrip("/")) :]
        return text

    def target(entry: Any) -> Any:
        if isinstance(entry, dict) and "_target_" in entry:
            return map_texts(argument, entry) | {"_target_": target(str(entry["_target_"]))}
        if not (isinstance(entry, str) and (file := file_of(entry))):
            return entry
        return f"{code(file)}:{entry.rpartition(':')[2]}" if is_file_target(entry) else str(code(file))

    def of_env(env: Any) -> Any:
        wrappers = env.wrappers and list(map(target, env.wrappers))
        kwargs = map_texts(argument, env.kwargs)
        if is_fmu(env.id or config.env.id) and "reward" in kwargs:
            kwargs["reward"] = target(env.kwargs["reward"])
        return env.replace(id=target(env.id), kwargs=kwargs, wrappers=wrappers)

    return config.with_values(
        {
            "agent.target": target(config.agent.target),
            "agent.network": target(config.agent.network),
            "buffer.target": target(config.buffer.target),
            "noise.target": target(config.noise.target),
            "callbacks": list(map(target, config.callbacks)),
            "demos": target(config.demos),
            "env": of_env(config.env),
            "env.vary": map_texts(argument, config.env.vary),
            "env.folder": config.env.folder and str(code(Path(config.env.folder))),
            "eval.env": of_env(config.eval.env),
            "code_paths": [str(code(Path(folder))) for folder in config.code_paths],
        }
    )
