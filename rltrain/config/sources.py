"""Knowing a run's code and data by their fingerprints: to find them after a move, and to notice an edit."""

import hashlib
import sys
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from rltrain.base.errors import ConfigError
from rltrain.base.imports import own_modules
from rltrain.base.notices import notify
from rltrain.base.shell import quote
from rltrain.config.local_imports import local_imports
from rltrain.config.paths import (
    SNAPSHOT,
    absolute,
    arguments_of,
    code_files,
    file_of,
    mapped,
    mirrored,
    roots_of,
    targets_of,
)
from rltrain.config.schema import Config

HASHED_BYTES = 64 << 20  # of a larger file, the first so many and its size
FOLDER = "folder:"  # begins a folder's fingerprint: its inode, which a rename keeps

Fingerprints = dict[str, str]


class Origin(NamedTuple):
    """Where a stored config lies, and the fingerprints that were stored with it."""

    run: Path
    sources: Fingerprints


def fingerprints(config: Config) -> Fingerprints:
    """Of the code that the config names, the user's modules that it imports, and the env's data files."""
    files = code_files(config)
    loaded = {name: sys.modules[name] for name in list(sys.modules) if name.startswith("_rltrain_")}
    names = [name for name, module in loaded.items() if Path(str(module.__file__)) in files]
    names += [target.rpartition(":" if ":" in target else ".")[0] for target in targets_of(config)]
    files += local_imports(files, names, list(map(Path, config.code_paths)))
    files += [
        Path(str(module.__file__)) for module in own_modules(names) if getattr(module, "__file__", None)
    ]
    for text in arguments_of(config):
        files.append(Path(config.env.folder or "", text))
    hashes = {str(file): digest for file in files if (digest := _digest(file))}
    return hashes | {str(root): _digest(root, folder=True) for root in roots_of(config) if root.is_dir()}


def edited(before: Fingerprints, now: Fingerprints) -> list[str]:
    """By name, since the files may have moved."""

    def differs(file: str) -> bool:
        earlier = {digest for old, digest in before.items() if Path(old).name == Path(file).name}
        return bool(earlier) and now[file] not in earlier

    return [file for file, digest in now.items() if not digest.startswith(FOLDER) and differs(file)]


def files_in(sources: Fingerprints) -> dict[Path, str]:
    return {Path(file): digest for file, digest in sources.items() if not digest.startswith(FOLDER)}


def snapshot_of(origin: Origin) -> Path | None:
    """Among the run's copies of its files, the one that has these fingerprints."""
    files, counts = files_in(origin.sources), {}
    for snapshot in sorted(origin.run.glob(f"{SNAPSHOT}/files*")):
        found = {file: digest for file in files if (digest := _digest(mirrored(file, snapshot)))}
        if found and found.items() <= files.items():
            counts[snapshot] = len(found)
    return max(counts, key=counts.__getitem__, default=None)


def tell_of_snapshot(now: Fingerprints, run: Path) -> None:
    if any(file.is_relative_to(run / SNAPSHOT) for file in files_in(now)):
        notify(f"Using the run's own copy of its files, in {run / SNAPSHOT}.")


def tell_which_files(stored: Config, config: Config, origin: Origin) -> None:
    """If they are not the very ones that the run was trained with. `config` is `stored` after a move."""
    now = fingerprints(config)
    tell_of_snapshot(now, origin.run)
    for file in edited(origin.sources, now):
        message = f"{file} has changed since the run was trained, and is used as it is now."
        if stored.env.folder and (snapshot := snapshot_of(origin)):
            setting = quote(f"env.folder={mirrored(Path(stored.env.folder), snapshot)}")
            message += f" For the run's own copy, give eval or assess {setting}."
        notify(message)


def after_a_move(config: Config, origin: Origin | None = None, told: str | None = None) -> Config:
    """With each folder's present place, or else its snapshot. `told` is the user's word on where it is."""
    origin, named = origin or Origin(Path.cwd(), {}), code_files(config)
    roots = roots_of(config, *(file.parent for file in named if str(file) in origin.sources))
    places = {root: _place_of(root, origin, named) for root in roots}
    snapshot = cache(partial(snapshot_of, origin))  # only if it is needed, since that reads its files
    if told and absolute(Path(told)).is_relative_to(absolute(origin.run / SNAPSHOT)):
        lost = roots
    elif told:
        places, lost = (
            places | {root: absolute(Path(told)) for root in roots if not places[root].is_dir()},
            [],
        )
    else:
        lost = [root for root in roots if _is_lost(root, places[root], origin)]
    if lost and (copy := snapshot()):
        places |= {root: mirrored(root, copy) for root in lost if mirrored(root, copy).is_dir()}

    def moved(path: Path) -> Path:
        return next(
            (new / path.relative_to(old) for old, new in places.items() if path.is_relative_to(old)), path
        )

    def found(data: Path) -> Path:
        if moved(data).exists():
            return moved(data)
        if str(data) in origin.sources and not data.exists() and (copy := snapshot()):
            return mirrored(data, copy) if mirrored(data, copy).exists() else data
        return data

    return mapped(config, moved, found)


def check_found(config: Config, origin: Origin) -> None:
    """Refuse to go on without the run's code, rather than import a stranger's file of the same name."""
    gone = [
        root for root in roots_of(config, *(file.parent for file in code_files(config))) if not root.is_dir()
    ]
    for file in map(Path, origin.sources):
        if file.suffix == ".py" and any(map(file.is_relative_to, gone)):
            raise ConfigError(
                f"This run's code, {file}, is gone, and no file with its fingerprint lies beside the run or "
                f"in the working folder. Say where the project is now with env.folder=DIR, or name the env "
                f"with env.id=./{file.name}:Name."
            )


def check_env_file(config: Config) -> None:
    if (file := file_of(config.env.id)) and not file.is_file():
        raise ConfigError(
            f"There is no file {file}, which holds this run's env. Put it back, "
            f"or say where it is now with env.id=./PATH/{Path(config.env.id).name}."
        )


def _place_of(root: Path, origin: Origin, named: list[Path]) -> Path:
    """A folder with the same files: where it was, beside the run, or the working folder."""
    known = files_in(origin.sources)
    inside = {file.relative_to(root): digest for file, digest in known.items() if file.is_relative_to(root)}
    wanted = {file: digest for file, digest in inside.items() if file.suffix == ".py"} or inside
    files = list(wanted) or [file.relative_to(root) for file in named if file.is_relative_to(root)]
    beside = [origin.run, *origin.run.parents]

    def has_files(folder: Path) -> bool:
        return folder.is_dir() and all((folder / file).is_file() for file in files)

    stayed = has_files(root)
    places = [root, *beside, *([] if stayed else [Path.cwd(), *(folder / root.name for folder in beside)])]
    # The very folder, although its files may have been edited.
    same = [
        folder for folder in (root, *beside) if _digest(folder, folder=True) == origin.sources.get(str(root))
    ]
    if wanted:
        matching = (p for p in places if all(_digest(p / file) == digest for file, digest in wanted.items()))
        return next(iter(same), None) or next(matching, root)
    return next(filter(has_files, [*same, *(places if files else [root, Path.cwd()])]), root)


def _is_lost(root: Path, place: Path, origin: Origin) -> bool:
    """Whether `place` is another folder, which has none of the run's files from `root`."""
    inside = [file.relative_to(root) for file in files_in(origin.sources) if file.is_relative_to(root)]
    is_same = _digest(place, folder=True) == origin.sources.get(str(root))
    return bool(inside) and not is_same and not any((place / file).is_file() for file in inside)


def _digest(path: Path, folder: bool = False) -> str:
    """Empty if there is no such file."""
    with suppress(OSError, ValueError):
        if folder:
            return f"{FOLDER}{path.stat().st_ino}"
        if path.is_file():
            with path.open("rb") as file:
                digest, size = hashlib.sha256(file.read(HASHED_BYTES)).hexdigest(), path.stat().st_size
            return digest if size <= HASHED_BYTES else f"{digest}:{size}"
    return ""
