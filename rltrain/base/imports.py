"""Which module a name means, when users' folders, earlier runs and libraries share one process."""

import importlib
import os
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from importlib.machinery import PathFinder
from pathlib import Path
from types import FunctionType, ModuleType

LIBRARIES = [Path(__file__).parents[1], Path(sysconfig.get_path("stdlib"))]

_preferred: set[Path] = set()
_displaced: dict[str, ModuleType] = {}  # the caller's own modules, which `imports_restored` puts back


@lru_cache(4096)
def is_library(file: str | Path) -> bool:
    path = Path(file)
    installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return installed or str(file).startswith("<frozen") or any(map(path.is_relative_to, LIBRARIES))


def working_folder() -> str:
    """Empty if it was deleted, as a scratch folder is."""
    try:
        return os.getcwd()  # noqa: PTH109 (a Path would cost each episode microseconds)
    except FileNotFoundError:
        return ""


def prefer(folder: Path) -> None:
    """Import from `folder` first, and forget the namesakes that came from a folder preferred earlier."""
    _take_namesakes(folder, lambda home: home in _preferred and not is_library(home))
    _preferred.add(folder)
    names = _modules_in(folder)
    first = not any(map(_is_installed, names))
    _enter(folder, first)
    for other in () if first else _preferred - {folder}:
        if str(other) in sys.path and names & _modules_in(other):
            _enter(other, first=False)


def preferred_folders() -> list[Path]:
    """A run's `code_paths` and the folders of its files, in the order that imports try them."""
    return [Path(entry) for entry in sys.path if Path(entry) in _preferred]


@contextmanager
def among_neighbours(file: Path) -> Iterator[None]:
    """While `file` is imported, its neighbours come before all else, as under `python file.py`."""
    folder, libraries = file.parent, {}
    if not is_library(file):
        # A file that is named after the library that it wraps still gets the library.
        taken = _take_namesakes(folder, lambda home: True, spared=file.stem)
        libraries = {name: module for name, module in taken.items() if not _is_own(module)}
        for name in taken.keys() - libraries.keys():
            _displaced.setdefault(name, taken[name])
    _enter(folder, first=not _is_installed(file.stem))
    try:
        yield
    finally:
        sys.modules.update(libraries)
        prefer(folder)


@contextmanager
def imports_restored() -> Iterator[None]:
    """Afterwards the caller's imports mean what they did before."""
    before = list(sys.path)
    try:
        yield
    finally:
        sys.path[:] = before + [entry for entry in sys.path if entry not in before]
        sys.modules.update(_displaced)
        _displaced.clear()


def own_modules(names: Iterable[str]) -> list[ModuleType]:
    """Those of these modules that are a user's own, and the user's modules that they import."""
    found: dict[str, ModuleType] = {}
    waiting = list(names)
    while waiting:
        name = waiting.pop()
        module = sys.modules.get(name)
        if name not in found and module is not None and _is_own(module):
            found[name] = module
            waiting += imported_by(module)
    return list(found.values())


def imported_by(module: ModuleType) -> set[str]:
    """The modules that its globals are, or come from."""
    return {
        str(value.__name__ if issubclass(type(value), ModuleType) else value.__module__)
        for value in vars(module).values()
        if issubclass(type(value), ModuleType | FunctionType | type)
    }


def _enter(folder: Path, first: bool) -> None:
    """A folder with a library's namesake goes last, or the trainer itself would import that file."""
    if not is_library(folder):
        with suppress(ValueError):
            sys.path.remove(str(folder))
    if str(folder) not in sys.path:
        sys.path.insert(0 if first else len(sys.path), str(folder))
    importlib.invalidate_caches()


def _modules_in(folder: Path, namespaces: bool = False) -> set[str]:
    with suppress(OSError):
        names = {entry.stem for entry in folder.iterdir() if entry.suffix in ("", ".py")}
        specs = (PathFinder.find_spec(name, [str(folder)]) for name in names if name.isidentifier())
        return {spec.name for spec in specs if spec and (spec.origin or namespaces)} - {"__main__"}
    return set()


def _is_installed(name: str) -> bool:
    folders = [entry for entry in sys.path if is_library(entry)]
    spec = PathFinder.find_spec(name, folders)
    return name in sys.stdlib_module_names or bool(spec and spec.origin)


def _take_namesakes(folder: Path, whose: Callable[[Path], bool], spared: str = "") -> dict[str, ModuleType]:
    """Remove from `sys.modules` what has the name of a module in `folder`, and came from elsewhere."""
    regular, roots = _modules_in(folder), set()
    for name in (_modules_in(folder, namespaces=True) & sys.modules.keys()) - {spared}:
        home = _home(sys.modules[name])
        if home and home != folder and whose(home) and (name in regular or home in _preferred):
            roots.add(name)
    if not roots:  # as is usual, and there are thousands of modules to go through
        return {}
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in roots}


def _home(module: ModuleType) -> Path | None:
    """The folder that a top-level module was imported from."""
    places = getattr(module, "__path__", None) or [getattr(module, "__file__", None)]
    place = next(iter(places), None)
    return Path(place).resolve().parent if place else None


def _is_own(module: ModuleType) -> bool:
    file = vars(module).get("__file__")
    return not is_library(file) if file else vars(module).get("__name__") == "__main__"
