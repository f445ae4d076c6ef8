"""The user's own modules that a file imports, found without running it."""

import ast
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from rltrain.base.garbage import collector_paused
from rltrain.base.imports import is_library


def local_imports(
    files: Iterable[Path],
    modules: Iterable[str],
    folders: list[Path],
    skips: Callable[[Path], bool] = is_library,
) -> list[Path]:
    """These files, those of these modules, and all that they import from `folders` or from beside them."""
    waiting = [*files, *(file for name in modules for file in _files_of(name, folders))]
    folders = list(folders)
    for file in waiting:
        top = next((folder for folder in file.parents if not (folder / "__init__.py").is_file()), file.parent)
        folders += [file.parent, top]
    found: dict[Path, None] = {}
    while waiting:
        file = waiting.pop()
        if file not in found and not skips(file):
            found[file] = None
            waiting += _imported_by(file, folders)
    return list(found)


def _imported_by(file: Path, folders: list[Path]) -> Iterator[Path]:
    nodes: list[ast.AST] = []
    if file.suffix == ".py":
        with suppress(OSError, SyntaxError, ValueError):  # importing it will tell
            nodes = list(ast.walk(_parsed(file.read_bytes())))
    for node in nodes:
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _files_of(alias.name, folders)
        elif isinstance(node, ast.ImportFrom):
            places = list(file.parents[node.level - 1 : node.level]) if node.level else folders
            for alias in node.names:  # which may be a module too
                yield from _files_of(f"{node.module or ''}.{alias.name}".lstrip("."), places)
    if file.suffix == ".py" and (package := file.with_name("__init__.py")).is_file():
        yield package


def _parsed(source: bytes) -> ast.Module:
    """Python 3.11 fails if another thread parses meanwhile, which only a garbage collection would let it."""
    with collector_paused():
        return ast.parse(source)


def _files_of(name: str, folders: list[Path]) -> Iterator[Path]:
    """A module's, and those of the packages that it lies in."""
    parts = name.split(".")
    if not all(part.isidentifier() or part == "*" for part in parts):
        return
    for folder in dict.fromkeys(folders):
        for end in range(1, len(parts) + 1):
            path = folder.joinpath(*parts[:end])
            yield from filter(Path.is_file, (path / "__init__.py", path.with_suffix(".py")))
