"""A trace as plain data, and the error for code that has none."""

import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import Tensor

# Their Python code depends on nothing but its arguments, and on the objects that it is a method of.
TRUSTED = {"rltrain", "torch", "numpy", "pydantic", "typing_extensions", "typing", "warnings"}
TRUSTED |= {"abc", "collections", "contextlib", "copy", "dataclasses", "enum", "functools"}
MASKS = (torch.bool, torch.uint8)  # as an index, each of these picks elements
TRACERS = ("rltrain.engine.tracing.tracer", "rltrain.engine.function")


class Untraceable(BaseException):
    """No `Exception`, so that it passes through the handlers of the code that is traced."""

    def __init__(self, what: str, remedy: str, line: str | None = None) -> None:
        super().__init__(f"{line or users_line() or 'it'} {what}; to make it fast, {remedy}")


class NeverTraceable(Untraceable):
    """Not just this call: the function's traces cannot be trusted, or do not repay their time."""


def failure(error: Exception, line: str | None = None) -> Untraceable:
    what = f"raises {type(error).__name__} when traced ({str(error).partition(chr(10))[0][:80]})"
    return Untraceable(what, "keep that line from raising", line)


class Ref(NamedTuple):
    """A tensor, as a window on a storage. Storages are numbered in the order of their first use."""

    storage: int
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int


class Call(NamedTuple):
    """With a `Ref` for each tensor. A guard's `op` is None: its one argument had the value `result`."""

    op: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any
    changed: tuple[Ref, ...] = ()  # the arguments that it writes to
    random: bool = False
    line: str | None = None


@dataclass
class Trace:
    calls: list[Call] = field(default_factory=list)
    # Whole storages, flat. The state is what outlasts a call; constants were made from Python's data.
    state: dict[int, Tensor] = field(default_factory=dict)
    constants: dict[int, Tensor] = field(default_factory=dict)
    on_host: set[int] = field(default_factory=set)
    generators: list[Any] = field(default_factory=list)
    # Set for the user's code, which may work with any magnitude. In the shipped code sums stay in float32,
    # and denormal numbers count as zero, since x86 computes with them very slowly.
    is_exact: bool = False
    moments: set[int] = field(default_factory=set)  # addresses; an optimiser's decay into denormals

    @property
    def branches(self) -> list[tuple[str | None, Any]]:
        """Each one's line, and how it went."""
        return [(call.line, call.result) for call in self.calls if call.op is None]

    def difference(self, other: "Trace") -> Call | None:
        """The first call in which the two differ."""
        mine, theirs = ({n: str(x.tolist()) for n, x in each.constants.items()} for each in (self, other))
        for call, twin in zip(self.calls, other.calls, strict=False):
            edited = any(mine.get(ref.storage) != theirs.get(ref.storage) for ref in refs(call.args))
            if edited or str(call[:4]) != str(twin[:4]):
                return call
        return None if len(self.calls) == len(other.calls) else self.calls[-1]


def mark(generators: Iterable[Any]) -> Callable[[], None]:
    """A function that takes back the random numbers drawn from now on."""
    states = [(each, generator_state(each)) for each in generators]

    def undo() -> None:
        for generator, state in states:
            if isinstance(generator, torch.Generator):
                generator.set_state(state)
            else:
                generator.bit_generator.state = state

    return undo


def generator_state(generator: Any) -> Any:
    return generator.get_state() if isinstance(generator, torch.Generator) else generator.bit_generator.state


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """Through nested lists, tuples and dicts."""
    if type(tree) in (list, tuple):
        return type(tree)([mapped(function, item) for item in tree])
    if type(tree) is dict:
        return {key: mapped(function, item) for key, item in tree.items()}
    return function(tree)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, tree)
    return found


def refs(tree: Any) -> list[Ref]:
    return [leaf for leaf in leaves(tree) if isinstance(leaf, Ref)]


def tensor_at(ref: Any, storages: dict[int, Tensor]) -> Any:
    return (
        storages[ref.storage].as_strided(ref.shape, ref.strides, ref.offset) if isinstance(ref, Ref) else ref
    )


def perform(call: Call, storages: dict[int, Tensor]) -> Tensor | None:
    """In PyTorch. For a guard, returns whether it holds."""
    args, kwargs = mapped(lambda x: tensor_at(x, storages), (call.args, call.kwargs))
    if call.op is None:
        return args[0].reshape(()) == call.result
    for ref, result in zip(leaves(call.result), leaves(call.op(*args, **kwargs)), strict=True):
        if ref and ref not in call.changed:
            storages[ref.storage] = result
    return None


def keep_new_state(trace: Trace, storages: dict[int, Tensor]) -> None:
    """After `perform`: tensors that the trace made and that stay, such as a first gradient."""
    for number, flat in trace.state.items():
        if storages[number] is not flat:
            flat.copy_(storages[number].as_strided(flat.shape, (1,), 0))


def is_trusted(module: str | None) -> bool:
    package = (module or "").partition(".")[0]
    return package.lstrip("_") in TRUSTED or package.startswith("namedtuple_")  # its generated constructor


@cache
def is_users(module: str | None) -> bool:
    return not is_trusted(module) and (module or "").partition(".")[0] not in sys.stdlib_module_names


def users_line(frames: Iterable[tuple[FrameType, int]] | None = None) -> str | None:
    """The innermost line of the user's own code, within the function that is traced."""
    for frame, number in frames or _stack():
        if is_users(frame.f_globals.get("__name__")):
            return place(frame.f_code.co_filename, number)
    return None


def place(file: str, line: int | None) -> str:
    return f"{Path(file).name}:{line}"


def _stack() -> Iterator[tuple[FrameType, int]]:
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__") not in TRACERS:
        yield frame, frame.f_lineno
        frame = frame.f_back
