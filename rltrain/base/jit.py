"""Numba compilation with a disk cache that notices edits across files."""

import hashlib
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import platformdirs
from numba.core import event

F = TypeVar("F", bound=Callable[..., Any])

PACKAGE = Path(__file__).parents[1]


def compiler(*sources: str, **options: Any) -> Callable[[F], F]:
    """An `njit` decorator whose cache is keyed on `sources`, globs inside the package.

    Numba's own key covers one file, so it would keep a stale copy of a function called from another.
    """
    files = sorted(path for pattern in sources for path in PACKAGE.glob(pattern))
    assert files, f"{sources} name no file"
    key = hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:16]
    root = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("rltrain")

    def decorate(function: F) -> F:
        settings: Any = numba.config
        users_own = settings.CACHE_DIR
        settings.CACHE_DIR = str(Path(root, key))
        try:
            return cast(F, numba.njit(cache=True, error_model="numpy", **options)(function))
        finally:
            settings.CACHE_DIR = users_own

    return decorate


class CompileWatch(event.Listener):
    """Times the compiling and loading of kernels, and calls `announce` if a compilation begins."""

    def __init__(self, announce: Callable[[], None]) -> None:
        self.announce, self.announced = announce, False
        self.seconds, self.depth, self.began = 0.0, 0, 0.0

    def on_start(self, happening: Any) -> None:
        if happening.kind == "numba:compile" and not self.announced:
            self.announced = True
            self.announce()
        self.depth += 1
        if self.depth == 1:
            self.began = time.perf_counter()

    def on_end(self, happening: Any) -> None:
        self.depth -= 1
        if self.depth == 0:
            self.seconds += time.perf_counter() - self.began

    @contextmanager
    def installed(self) -> Iterator[None]:
        with (
            event.install_listener("numba:compile", self),
            event.install_listener("numba:compiler_lock", self),
        ):
            yield
