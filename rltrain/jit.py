"""Numba compilation with a disk cache that notices edits across files."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import platformdirs

F = TypeVar("F", bound=Callable[..., Any])

PACKAGE = Path(__file__).parent


def compiler(*sources: str, **options: Any) -> Callable[[F], F]:
    """An `njit` decorator whose cache is keyed on `sources`, globs inside the package.

    Numba's own key covers one file, so it would keep a stale copy of a function called from another.
    """
    files = sorted(path for pattern in sources for path in PACKAGE.glob(pattern))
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
