"""The failures that rltrain reports in its own words, and their exit codes."""

import difflib
import importlib
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType

from rltrain.base.redaction import redacted

MEMORY = "Out of memory. Use a smaller buffer, batch or network, or raise the limit (ulimit -v)"
# Libraries report these as RuntimeError or ImportError, so only the text tells.
SHORTAGES = {
    "too many open files": "Too many open files. Use fewer env workers, or raise the limit (ulimit -n)",
    "can't start new thread": "Cannot start a thread. Raise the memory or process limit (ulimit -v, -u)",
    "out of memory": MEMORY,
    "allocate memory": MEMORY,
    "bad_alloc": MEMORY,
    "failed to map segment": MEMORY,
    "cannot map zero-fill pages": MEMORY,
}


class ConfigError(ValueError):
    """A mistake in the command or the config: one short message, exit code 2."""

    def __init__(self, message: str = "") -> None:
        super().__init__(redacted(str(message)))


class RunError(RuntimeError):
    """A run that cannot go on: exit code 1. A note holds the traceback of a user's code."""

    def __init__(self, message: str = "") -> None:
        super().__init__(redacted(str(message)))

    def add_note(self, note: str) -> None:
        super().add_note(redacted(note))

    @staticmethod
    def of(cause: BaseException) -> "RunError":
        """Whatever a user's code raised, with its traceback as the note."""
        if isinstance(cause, RunError):
            return cause
        error = RunError(f"it raised {cause!r}")
        error.add_note("".join(traceback.format_exception(cause)))
        return error

    def within(self, context: str) -> "RunError":
        error = RunError(f"{context}: {self}.")
        error.__notes__ = getattr(self, "__notes__", [])
        return error


class Interrupted(KeyboardInterrupt):
    """A run that a signal stopped: exit code 128 + the signal's number."""

    def __init__(self, signal: int) -> None:
        super().__init__(signal)
        self.signal = signal


def shortage(error: BaseException | None) -> str | None:
    """What the machine ran out of, if that caused `error`."""
    if error is None:
        return None
    if isinstance(error, MemoryError):
        return MEMORY
    found = (advice for text, advice in SHORTAGES.items() if text in str(error).lower())
    return next(found, None) or shortage(error.__cause__ or error.__context__)


@contextmanager
def system_failures() -> Iterator[None]:
    """A refusal by the operating system is no bug, so it gets one line and no traceback."""
    try:
        yield
    except (ConfigError, RunError, BrokenPipeError):
        raise
    except Exception as error:
        if cause := shortage(error):
            raise RunError(f"{cause}.") from None
        if isinstance(error, OSError) and error.strerror:
            raise RunError(
                f"{error.strerror}: {error.filename}." if error.filename else f"{error.strerror}."
            ) from None
        raise


def nearest(name: str, valid: Iterable[str], cutoff: float = 0.6) -> str | None:
    by_lowercase = {option.lower(): option for option in valid}
    matches = difflib.get_close_matches(name.lower(), by_lowercase, n=1, cutoff=cutoff)
    return by_lowercase[matches[0]] if matches else None


def suggest(name: str, valid: Iterable[str]) -> str:
    """A sentence that offers the nearest valid name, or else all of them."""
    options = sorted(valid)
    match = nearest(name, options)
    return f"Did you mean {match}?" if match else f"Choose from: {', '.join(options)}."


def install_hint(extra: str) -> str:
    first = "Install SWIG and a C++ compiler. " if extra == "box2d" else ""  # it is built from source
    return f'{first}In rltrain\'s checkout, run: pip install ".[{extra}]"'


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ConfigError(f"This needs the {extra} extra ({error}). {install_hint(extra)}") from None
