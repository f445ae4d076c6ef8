"""Whether a stored config may be acted on: it can name code to import, secrets to read and servers to call.

The record is a hash of all that the config names, and lies in the user's home. So a folder cannot vouch for
itself, keeps its trust when it moves, and loses it when it names something else.
"""

import hashlib
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from rltrain.base import records
from rltrain.base.errors import ConfigError
from rltrain.base.loading import is_file_target, locate
from rltrain.config.checks import PARTS, is_shipped, validate
from rltrain.config.env import FACTORY_ID, is_fmu
from rltrain.config.local_imports import local_imports
from rltrain.config.paths import arguments_of, code_files, file_of, roots_of, targets_of, texts_in
from rltrain.config.schema import Config
from rltrain.config.sources import Origin, after_a_move

# The sections that each use of a run acts on.
ACTING = ("agent",)
PLAYING = (*ACTING, "env", "eval")
RESUMING = (*PLAYING, "buffer", "noise", "callbacks", "tracker")
STARTING = (*RESUMING, "demos", "init_from")

REGISTERED_ID = re.compile(r"([\w-]+/)?\w[\w.-]*")
# Envs and wrappers that do nothing outside the process, whatever their arguments.
SHIPPED_CLASS = re.compile(r"(rltrain\.envs|gymnasium\.wrappers)(\.[a-z]\w*)*[.:](?!RecordVideo)[A-Z]\w*")
IMPORT_PATH = re.compile(r"[A-Za-z_][\w.]+:[A-Za-z_][\w./-]*")
# Any other file of a run or a sweep is replaced by a new one, which leaves a link's target alone.
CHANGED_IN_PLACE = re.compile(
    r"(train|tracker|sweep|output)\.log|metrics\.(csv|jsonl)|events\.out\..*|study\.db.*"
    r"|\.provisional|(\.|\.tracker\.)?lock"
)


def admit(data: dict[str, Any], origin: Origin, sections: Sequence[str], trust: bool) -> dict[str, Any]:
    """The config to go on with, or a refusal that lists what it would do. `trust` allows that for good."""
    if trust:
        grant(data, origin)
    if trust or is_trusted(data, origin):
        return data
    refuse(origin.run, effects(data, origin, sections))
    # Shipped parts need no folder, and a library would find a stranger's file there when it tries an import.
    return _moved(data, origin).with_values({"code_paths": [], "env.folder": None}).plain()


def links_out(folder: Path) -> list[str]:
    """Where going on in this folder could write, beyond it. A link in place of a log is never followed."""
    found = []
    for link in folder.rglob("*"):
        if not link.is_symlink() or "wandb" in link.relative_to(folder).parts[:-1]:  # W&B makes its own
            continue
        target = Path(os.path.realpath(link))
        if CHANGED_IN_PLACE.fullmatch(link.name):
            raise ConfigError(
                f"{link} is a link, and rltrain would write through it to {target}. "
                "Delete the link, or put a copy of the file in its place."
            )
        if not target.is_relative_to(folder.resolve()):
            found.append(f"follow the link {link} to {target}")
    return found


def refuse(folder: Path, found: Sequence[str]) -> None:
    if found:
        lines = "".join(f"\n  {effect}" for effect in dict.fromkeys(found))
        raise ConfigError(
            f"{folder} is not on record as yours, or has changed. Opening it would:{lines}\n"
            "If you trust where it came from, add --trust once (in Python, trust=True)."
        )


def record_own(config: Config) -> None:
    """The user may edit their own code, and move or copy their project."""
    for evidence in (_content(config), *_places(config)):
        records.add("trusted", [_names(config), evidence])


def grant(data: dict[str, Any], origin: Origin) -> None:
    """It holds for the code as it is now."""
    config = _moved(data, origin)
    records.add("trusted", [_names(validate(data, load_parts=False)), _content(config)])


def is_trusted(data: dict[str, Any], origin: Origin) -> bool:
    names, config = _names(validate(data, load_parts=False)), _moved(data, origin)
    return any(records.has("trusted", [names, evidence]) for evidence in (*_places(config), _content(config)))


def effects(data: dict[str, Any], origin: Origin, sections: Sequence[str]) -> list[str]:
    """What these sections would do, beyond running shipped parts on a registered env."""
    config, found = _moved(data, origin), []
    for group in PARTS:
        if group in sections and not is_shipped(getattr(config, group)):
            found.append(f"import {getattr(config, group).target}")
    named: list[Any] = [config.agent.network]
    if "env" in sections:
        for env in (config.env, config.eval.env):
            if env.id and is_fmu(env.id):
                found.append(f"run the FMU {env.id}")
            elif env.id and not (REGISTERED_ID.fullmatch(env.id) or _is_object(env.id, FACTORY_ID)):
                named.append(env.id)
            named += [*(env.wrappers or ()), *_code_among([env.kwargs, env.wrappers])]
        named += _code_among(config.env.vary)
        if config.env.cluster:
            found.append(f"connect to the Dask scheduler at {config.env.cluster}")
        if _needs_folder(config, "tracker" in sections):
            found.append(f"work in {config.env.folder}")
    if "callbacks" in sections:
        named += [entry for entry in config.callbacks if not _is_object(entry, "object:")]
    targets = [str(entry.get("_target_") if isinstance(entry, dict) else entry) for entry in named if entry]
    found += [f"import {target}" for target in targets if not _is_shipped_class(target)]
    if "demos" in sections:
        found += [f"open {source}" for source in (config.demos, config.init_from) if source]
    if "tracker" in sections and config.tracker.name != "none" and config.tracker.uri:
        found.append(f"send the run to {config.tracker.uri}")
    # From `data`, since an earlier release's typed secret has become a reference in `config`.
    return found + references([data.get(section) for section in sections])


def references(value: Any) -> list[str]:
    return [f"read {match[0]}" for text in texts_in(value) for match in re.finditer(r"\$\{[^}]*\}*", text)]


def _moved(data: dict[str, Any], origin: Origin) -> Config:
    return after_a_move(validate(data, load_parts=False), origin)


def _is_object(entry: Any, prefix: str) -> bool:
    """Whether it stands for something that was passed in from Python, and that is never imported."""
    return isinstance(entry, str) and entry.startswith(prefix)


def _is_shipped_class(target: str) -> bool:
    """A module's attributes include all that it has imported, so the name alone does not tell."""
    if match := SHIPPED_CLASS.fullmatch(target):
        with suppress(ConfigError):
            return str(getattr(locate(target), "__module__", "")).startswith(match[1])
    return False


def _code_among(value: Any) -> list[str]:
    """An env may itself import what an argument names."""
    if isinstance(value, dict):
        own = [str(value["_target_"])] if "_target_" in value else []
        return own + _code_among(list(value.values()))
    if isinstance(value, list):
        return [target for item in value for target in _code_among(item)]
    if isinstance(value, str) and (is_file_target(value) or IMPORT_PATH.fullmatch(value)):
        return [value]
    return []


def _needs_folder(config: Config, tracks: bool) -> bool:
    """Whether a relative path leads there: an env's argument, or MLflow's default store."""
    folder = config.env.folder
    paths = arguments_of(config)
    if tracks and config.tracker.name == "mlflow":
        paths.append("mlflow.db")
    if not folder or Path(folder) == Path.cwd():
        return False
    relative = [Path(folder, path) for path in paths if not Path(path).is_absolute()]
    return any(map(os.path.exists, relative))


def _names(config: Config) -> list[str]:
    """Each text that could lead to code, a file or a server. A number cannot, so the user may edit it."""
    data = config.plain()
    parts = [data[group] for group in PARTS if not is_shipped(getattr(config, group))]
    envs = [[env.id, env.kwargs, env.wrappers] for env in (config.env, config.eval.env)]
    others = [data[key] for key in ("callbacks", "code_paths", "demos", "init_from")]
    named = [parts, envs, others, config.agent.network, config.env.folder, config.tracker.uri]
    named += [config.env.vary, config.env.cluster]
    return sorted(_labelled(named, "")) + sorted(references(data))


def _labelled(value: Any, key: str) -> list[str]:
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return [text for name, item in items for text in _labelled(item, f"{key}/{name!r}")]
    return [f"{key}={value}"] if isinstance(value, str) else []


def _places(config: Config) -> list[Any]:
    """Where the code lies: by path, and by inode, which a rename keeps."""
    roots = roots_of(config, *(file.parent for file in code_files(config)))
    places: list[Any] = [{"paths": roots}]
    with suppress(OSError):
        places.append({"inodes": sorted(root.stat().st_ino for root in roots)})
    return places


def _content(config: Config) -> list[str]:
    """A hash of each file that the config names, and of the modules beside them that those import."""
    targets = targets_of(config)
    if config.asks_teacher:  # a resume runs it again
        targets.append(str(config.demos))
    files = [file for file in map(file_of, targets) if file]
    modules = [target.partition(":")[0] for target in targets if not file_of(target)]
    # Even in a folder that is named like a library's, since a stranger may have named it.
    found = local_imports(files, modules, list(map(Path, config.code_paths)), skips=_is_rltrains)
    # A package may load any of its modules by name.
    found += [each for file in found if file.name == "__init__.py" for each in file.parent.rglob("*.py")]
    return sorted(
        hashlib.sha256(file.read_bytes()).hexdigest() for file in set(filter(os.path.isfile, found))
    )


def _is_rltrains(file: Path) -> bool:
    return file.is_relative_to(Path(__file__).parents[1])
