"""Finds the Python state that a function can read or change, just before it does.

As each function is entered, the names in its code join those in use. The state is all that those names lead
to, from the root and from the globals of the user's modules.
"""

import dis
import gc
import math
import sys
import types
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from torch import Generator, Tensor
from torch.nn import Module

from rltrain.engine.tracing import numbers
from rltrain.engine.tracing.crossings import refuse_host_read
from rltrain.engine.tracing.record import Untraceable, is_trusted, is_users, place
from rltrain.engine.tracing.slots import Slot

LARGEST_CONTAINER, LARGEST_ARRAY = 2000, 1 << 22  # items and bytes; they are checked at every cycle
PURE = ("builtins", "math", "operator", "itertools")  # besides the trusted modules
IMPURE = ("print", "open", "input", "exec")
HOST_READS = [f"{kind}.{name}" for kind in ("Tensor", "Parameter") for name in ("numpy", "tolist")]
RESEEDS = ("manual_seed", "seed", "set_state")
# PyTorch's modules that compute with the numbers they are given.
CALCULATORS = ("torch.optim.lr_scheduler", "torch.nn.utils.clip_grad")
REFLECTION = {"getattr", "setattr", "vars", "__dict__"}
HIDDEN_STATE = (Iterator, np.random.RandomState, np.random.BitGenerator, bytearray)
CONTAINERS = (dict, list, deque, set)
ELSEWHERE = "move that to on_cycle or epoch_metrics"


class Watch:
    """`stand_in(slot)` gives what the function is to see in a slot."""

    def __init__(self, stand_in: Callable[[Slot], Any], recorder: Any) -> None:
        self.stand_in, self.recorder = stand_in, recorder
        self.slots: list[Slot] = []
        self.containers: list[tuple[Any, Any, str]] = []  # with a copy and a name; namespaces are dicts too
        self.tensors: list[tuple[Tensor, Tensor]] = []  # with their data
        self.users_code: list[types.CodeType] = []
        self.names: set[str] = set()
        self.unread: dict[str, list[Slot]] = defaultdict(list)
        self.seen: dict[int, Any] = {}
        self.frames: set[types.FrameType] = set()  # the user's
        self.importing: types.FrameType | None = None
        self.reflects = False  # then any attribute may be read

    @contextmanager
    def following(self) -> Iterator[None]:
        """The collector is off meanwhile, since it would run other libraries' callbacks and finalisers."""
        other, handler, collects = sys.getprofile(), self._on_event, gc.isenabled()
        gc.disable()
        sys.setprofile(handler)
        try:
            yield
            if sys.getprofile() is not handler:  # Python takes away a handler that has raised
                raise Untraceable("catches BaseException or starts a profiler", "do that outside the update")
        finally:
            sys.setprofile(other if callable(other) else None)
            getattr(other, "enable", lambda: None)()  # cProfile's
            self.frames.clear()
            if collects:
                gc.enable()

    def line_of(self, name: str) -> str | None:
        """Where the user's code first assigns to a name, or else mentions it."""
        found = [
            (
                not instruction.opname.startswith("STORE"),
                place(code.co_filename, instruction.positions.lineno),
            )
            for code in self.users_code
            for instruction in dis.get_instructions(code)
            if instruction.argval == name and instruction.positions
        ]
        return min(found, key=lambda each: each[0])[1] if found else None

    def add(self, value: Any, name: str) -> None:
        """Watches all that is in use inside `value`."""
        if id(value) in self.seen or type(value) in (int, float, bool, str, type(None)):
            return
        self.seen[id(value)] = value
        if _cannot_follow(value):
            what = f"uses {name}, a {type(value).__name__} whose changes cannot be followed"
            raise Untraceable(what, "keep that state in tensors, numbers or self.rng", self.line_of(name))
        if isinstance(value, CONTAINERS):
            self.containers.append((value, dict(value) if isinstance(value, dict) else value.copy(), name))
        if isinstance(value, dict | list | deque | tuple):
            for key in list(value) if isinstance(value, dict) else range(len(value)):
                self._watch(Slot(value, key, name))
        if isinstance(value, Tensor):
            self.tensors.append((value, value.data))
            self._add_namespace(vars(value))
            for key in ("requires_grad", "grad") if value.is_leaf and value.is_floating_point() else ():
                self._watch(Slot(value, key, name, attribute=True))
        elif isinstance(value, types.FunctionType):
            if is_users(value.__globals__.get("__name__")):
                for cell, variable in zip(value.__closure__ or (), value.__code__.co_freevars, strict=True):
                    self._watch(Slot(cell, "cell_contents", variable, attribute=True))
                self.add((value.__defaults__, value.__kwdefaults__), name)
        elif isinstance(value, types.MethodType | staticmethod | classmethod | partial):
            parts = ("__self__", "__func__", "func", "args", "keywords")
            self.add(tuple(getattr(value, part, None) for part in parts), name)
        elif isinstance(value, types.ModuleType):
            if is_users(value.__name__):
                self._add_namespace(vars(value))
        elif isinstance(value, type):
            for kind in value.__mro__:
                for key in list(vars(kind)) if is_users(kind.__module__) else ():
                    self._when_used(Slot(kind, key, key, attribute=True))
        else:
            self._add_object(value)

    def _add_object(self, value: Any) -> None:
        self.add(type(value), "")
        if isinstance(getattr(value, "__dict__", None), dict):
            self._add_namespace(vars(value))
        for kind in type(value).__mro__:
            for key, member in vars(kind).items() if "__slots__" in vars(kind) else ():
                if isinstance(member, types.MemberDescriptorType):
                    self._when_used(Slot(value, key, key, attribute=True))

    def _add_namespace(self, namespace: dict[str, Any]) -> None:
        if id(namespace) not in self.seen:
            self.seen[id(namespace)] = namespace
            self.containers.append((namespace, namespace.copy(), ""))
            for key in [key for key in namespace if key != "__builtins__"]:
                self._when_used(Slot(namespace, key, key))

    def _when_used(self, slot: Slot) -> None:
        if slot.name in self.names or (self.reflects and _is_attribute(slot)):
            self._watch(slot)
        else:
            self.unread[slot.name].append(slot)

    def _watch(self, slot: Slot) -> None:
        slot.remember()
        self.slots.append(slot)
        slot.shown = self.stand_in(slot)
        if slot.shown is slot.before:
            self.add(slot.before, slot.name)
        else:
            slot.write(slot.shown)

    def _on_event(self, frame: types.FrameType, event: str, argument: Any) -> None:
        if self.importing:
            self.importing = None if event == "return" and frame is self.importing else self.importing
        elif event == "call" and not self.recorder.paused:
            self._enter(frame)
        elif event == "c_call" and argument.__name__ in RESEEDS and isinstance(argument.__self__, Generator):
            raise Untraceable("sets a generator's state", "draw once and use the numbers again")
        elif event == "c_call" and frame in self.frames and not _is_pure(argument):
            name = argument.__qualname__
            if name in HOST_READS:  # even in a backward pass, where no mode sees it
                refuse_host_read()
            raise Untraceable(
                f"calls {name}", "draw from self.rng or torch" if "random" in name.lower() else ELSEWHERE
            )

    def _enter(self, frame: types.FrameType) -> None:
        code, module = frame.f_code, frame.f_globals.get("__name__", "")
        if "importlib" in module:
            self.importing = frame
            return
        if is_users(module) or (frame.f_back in self.frames and not is_trusted(module)):
            self.frames.add(frame)
        if code is Module.__setattr__.__code__:  # PyTorch's own hooks compute the names that they set
            self._use({frame.f_locals["name"]})
        if id(code) in self.seen or module.startswith("rltrain.engine."):
            return
        self.seen[id(code)] = code
        names = {*code.co_names, *(text for text in code.co_consts if isinstance(text, str))}
        self.names |= names
        with self.recorder.pause():
            if is_users(module):
                self._enter_users(frame, names)
            if is_users(module) or module in CALCULATORS:
                self._accept_numbers(frame.f_globals, names)
        self._use(names)

    def _use(self, names: set[str]) -> None:
        self.names |= names
        with self.recorder.pause():
            for name in sorted(names & self.unread.keys()):
                for slot in self.unread.pop(name):
                    self._when_used(slot)

    def _enter_users(self, frame: types.FrameType, names: set[str]) -> None:
        self.users_code.append(frame.f_code)
        self._add_namespace(frame.f_globals)
        if names & REFLECTION and not self.reflects:
            self.reflects = True
            for key in list(self.unread):
                for slot in self.unread.pop(key, ()):
                    self._when_used(slot)

    def _accept_numbers(self, namespace: dict[str, Any], names: set[str]) -> None:
        if "float" in names and "float" not in namespace:
            self.slots.append(slot := Slot(namespace, "float", "float"))
            slot.shown = namespace["float"] = numbers.FLOAT
        if "math" in names and namespace.get("math") is math and id(namespace) not in self.seen:
            self._watch(Slot(namespace, "math", "math"))


def _is_attribute(slot: Slot) -> bool:
    return not slot.is_global and not slot.name.startswith("__")


def _cannot_follow(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.nbytes > LARGEST_ARRAY
    return (
        len(value) > LARGEST_CONTAINER if isinstance(value, CONTAINERS) else isinstance(value, HIDDEN_STATE)
    )


def _is_pure(function: Any) -> bool:
    if function.__qualname__ in HOST_READS:
        return False
    owner = getattr(function, "__self__", None)
    module = "torch" if isinstance(owner, Tensor) else function.__module__ or type(owner).__module__
    return (is_trusted(module) or module.lstrip("_") in PURE) and function.__name__ not in IMPURE
