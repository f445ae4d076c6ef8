"""Numba compilation with a disk cache that notices edits across files."""

import hashlib
import pickle
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import caching, event, serialize
from numba.core.compiler_lock import global_compiler_lock

from rltrain.base.files import cache_folder
from rltrain.base.notices import notify

F = TypeVar("F", bound=Callable[..., Any])

IS_DISABLED = bool(vars(numba.config)["DISABLE_JIT"])  # by NUMBA_DISABLE_JIT, which leaves plain Python
PACKAGE = Path(__file__).parents[1]
NOT_KEPT = "Compiled code cannot be kept, so each start compiles it. NUMBA_CACHE_DIR sets the folder."


def compiler(*sources: str, **options: Any) -> Callable[[F], F]:
    """An `njit` decorator whose cache is keyed on `sources`, globs inside the package.

    Numba's own key covers one file, so it would keep a stale copy of a function called from another.
    """
    files = sorted(path for pattern in sources for path in PACKAGE.glob(pattern))
    assert files, f"{sources} name no file"
    key = hashlib.sha256(b"".join(path.read_bytes() for path in (*files, Path(__file__)))).hexdigest()[:16]
    root = cache_folder()
    options["no_cfunc_wrapper"] = True  # nothing calls these from C, and the wrapper takes time to compile

    def decorate(function: F) -> F:
        compiled: Any = numba.njit(error_model="numpy", **options)(function)
        compiled._cache = _Cache(function, root and root / key)  # what `cache=True` would set
        return cast(F, compiled)

    return decorate


def record(fields: list[Any], align: bool = False) -> np.dtype[Any]:
    """A dtype whose fields are attributes, as they are in compiled code, under NUMBA_DISABLE_JIT too."""
    return np.dtype((np.record, np.dtype(fields, align=align)))


class _Cache(caching.NullCache):
    """Numba's disk cache, in which any fault means compiling again."""

    def __init__(self, function: Callable[..., Any], folder: Path | None) -> None:
        self.disk: Any = None
        settings: Any = numba.config
        users_own, settings.CACHE_DIR = settings.CACHE_DIR, str(folder or "")
        with suppress(RuntimeError):  # Numba found no folder
            disk: Any = folder and caching.FunctionCache(function)
            # Numba falls back on folders of its own, where the key on the sources wouldn't hold.
            if folder and Path(disk.cache_path).is_relative_to(folder):
                self.disk, disk._cache_file = disk, _CheckedFiles(disk._cache_file)
        settings.CACHE_DIR = users_own

    def load_overload(self, signature: Any, context: Any) -> Any:
        return self.disk.load_overload(signature, context) if self.disk else None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError):
            if self.disk:
                return self.disk.save_overload(signature, result)
        notify(NOT_KEPT)


class _CheckedFiles:
    """Each entry holds a checksum, since damaged machine code would crash.

    It holds its key too: the index has no lock, so two processes can give one file to different signatures.
    """

    def __init__(self, files: Any) -> None:
        self.files = files

    def load(self, key: Any) -> Any:
        with suppress(Exception):  # damaged bytes fail in many ways
            checksum, content = self.files.load(key)
            if checksum == hashlib.sha256(content).digest():
                stored_key, data = pickle.loads(content)
                return data if stored_key == key else None
        return None

    def save(self, key: Any, data: Any) -> None:
        content = serialize.dumps((key, data))
        entry = (hashlib.sha256(content).digest(), content)
        try:
            self.files.save(key, entry)
        except Exception:  # a damaged index
            self.files.flush()
            self.files.save(key, entry)


@contextmanager
def compiling() -> Iterator[None]:
    """Takes Numba's lock, as LLVM needs, by which a `CompileWatch` also counts the time."""
    with global_compiler_lock:
        yield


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
