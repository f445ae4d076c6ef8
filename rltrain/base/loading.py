"""Importing the code that a config names: `package.module.Name`, `module:Name` or `file.py:Name`."""

import pkgutil
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import takewhile
from pathlib import Path
from types import ModuleType
from typing import Any

from rltrain.base.errors import ConfigError, RunError, suggest
from rltrain.base.imports import among_neighbours, is_library, prefer, working_folder
from rltrain.base.secrets import resolved


def is_file_target(target: str) -> bool:
    return target.rpartition(":")[0].endswith(".py")


def is_function(source: str) -> bool:
    """Whether it is `file.py:name` or `module:name`, and not a folder."""
    if source.endswith(".py") and not Path(source).is_dir():
        raise ConfigError(f"Name the function too, as in {source}:act.")
    return is_file_target(source) or bool(re.fullmatch(r"[\w.]+:\w+", source) and not Path(source).exists())


def extend_path(folders: list[str]) -> None:
    """Let modules be imported from a config's `code_paths`, ahead of any other run's."""
    for folder in reversed(folders):
        prefer(Path(folder))


def import_owner(target: str) -> ModuleType:
    """The module or file before the colon."""
    return locate(target.rpartition(":")[0] + ":")


def folder_chosen_by(target: str) -> str | None:
    """Where its module went with `os.chdir` as it was imported, which happens only once."""
    return _folders.get(target.rpartition(":")[0])


def locate(target: str) -> Any:
    before = working_folder()
    try:
        if not is_file_target(target):
            return pkgutil.resolve_name(target)
        file, _, name = target.rpartition(":")
        module = _import_file(Path(file))
    except ConfigError:
        raise
    except (Exception, SystemExit) as error:
        raise ConfigError(f"Cannot load {target.removesuffix(':')}: {_explain(error)}") from None
    finally:
        if working_folder() != before:
            _folders[target.rpartition(":")[0]] = working_folder()
    if not name:
        return module
    if not hasattr(module, name):
        raise lacking(file, module, name)
    return getattr(module, name)


def lacking(label: str, module: ModuleType, name: str) -> ConfigError:
    own = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
    return ConfigError(f"{label} has no {name}. {suggest(name, own) if own else ''}".strip())


def instantiate(entry: str | dict[str, Any], *args: Any) -> Any:
    """Call a target, or a mapping's `_target_` with the mapping's other keys, on `args`."""
    kwargs = {"_target_": entry} if isinstance(entry, str) else resolved(dict(entry))
    if "_target_" not in kwargs:
        raise ConfigError(f"{entry} needs a _target_ that names a class or function.")
    target = kwargs.pop("_target_")
    with making(target):
        return locate(target)(*args, **kwargs)


@contextmanager
def making(name: str) -> Iterator[None]:
    """A library that refuses its arguments means a mistake in the config. Users' code gets its traceback."""
    try:
        yield
    except (ConfigError, RunError):
        raise
    except (Exception, SystemExit) as cause:
        message = f"Cannot make {name}: {type(cause).__name__}: {' '.join(str(cause).split())}"
        files = [frame.filename for frame in traceback.extract_tb(cause.__traceback__)]
        if all(map(is_library, files)):
            raise ConfigError(message) from None
        error = RunError(message)
        error.add_note(traceback.format_exc())
        raise error from None


def _explain(error: BaseException) -> str:
    """With the line of the user's module that raised it, if any did."""
    if isinstance(error, ModuleNotFoundError) and error.name == "gym":
        return "it imports the old Gym, which is not installed. Install it, or use `import gymnasium as gym`."
    if isinstance(error, SystemExit):
        return 'it exits when it is imported. Put its script under `if __name__ == "__main__":`.'
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
    if not frames:
        return str(error)
    return f"{type(error).__name__}: {error} ({frames[0].filename}, line {frames[0].lineno})"


_files: dict[tuple[Path, bytes], ModuleType] = {}
_latest: dict[Path, ModuleType] = {}
_folders: dict[str, str] = {}
_ignores_edits = ContextVar("ignores_edits", default=False)


@contextmanager
def ignoring_edits() -> Iterator[None]:
    """A file that was loaded before gives that module, so that an edit does not reach a run under way."""
    token = _ignores_edits.set(True)
    try:
        yield
    finally:
        _ignores_edits.reset(token)


def _import_file(path: Path) -> ModuleType:
    """Once for each content of the file, so that a notebook sees an edit."""
    if _ignores_edits.get() and path in _latest:
        return _latest[path]
    if not path.is_file():
        raise ConfigError(f"There is no file {path}.")
    source = path.read_bytes()
    packages = list(takewhile(lambda folder: (folder / "__init__.py").is_file(), path.parents))
    if packages:
        prefer(packages[-1].parent)
    with among_neighbours(path):  # also when it is loaded, for the imports within its functions
        if (path, source) not in _files:
            module = ModuleType(f"_rltrain_{path.stem}_{len(_files)}")
            module.__file__ = str(path)
            module.__package__ = ".".join(folder.name for folder in reversed(packages))
            sys.modules[module.__name__] = module
            exec(compile(source, path, "exec"), vars(module))
            _files[path, source] = module
    _latest[path] = _files[path, source]
    return _latest[path]
