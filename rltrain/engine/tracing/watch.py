"""Finds the Python state that a function can read or change, just before it does.

As each function is entered, the names in its code join those in use. The state is all that those names lead
to, from the root, the globals of the user's modules and what those import. An object whose state cannot be
seen is refused.
"""

import dis
import math
import sys
import types
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import Generator, Tensor
from torch.nn import Module

from rltrain.base.garbage import collector_paused
from rltrain.engine.tracing import numbers
from rltrain.engine.tracing.limits import (
    CONTAINERS,
    ELSEWHERE,
    IMMUTABLE_TYPE,
    IMPURE_MODULES,
    METHODS,
    WRAPPERS,
    cannot_follow,
    check_builtin,
    is_opaque,
)
from rltrain.engine.tracing.record import Untraceable, is_trusted, is_users, place
from rltrain.engine.tracing.slots import Slot, new_names

WITH_HOOKS = ("torch.nn.modules.module", "torch.optim.optimizer")  # global ones, for all their objects
RESEEDS = ("manual_seed", "seed", "set_state")
# PyTorch's modules that compute with the numbers they are given.
CALCULATORS = ("torch.optim.lr_scheduler", "torch.nn.utils.clip_grad")
ABOUT_GRADIENTS = {"backward", "grad", "requires_grad", "requires_grad_"}
# A module reads these only for hooks that it has, which are watched. Each guard costs time at every cycle.
HOOK_OPTIONS = {
    "_forward_hooks_always_called",
    "_forward_hooks_with_kwargs",
    "_forward_pre_hooks_with_kwargs",
}
REFLECTION = {"getattr", "setattr", "vars", "__dict__"}
WRAPPED = ("__self__", "__func__", "func", "args", "keywords", "fget", "fset")


class StateWatch:
    """`stand_in(slot)` gives what the function is to see in a slot."""

    def __init__(self, stand_in: Callable[[Slot], Any], recorder: Any) -> None:
        self.stand_in, self.recorder = stand_in, recorder
        self.slots: list[Slot] = []
        self.containers: list[tuple[Any, Any, str]] = []  # with a copy and a name; namespaces are dicts too
        self.tensors: list[tuple[Tensor, Tensor]] = []  # with their data
        self.leaves: list[tuple[Tensor, str]] = []  # whose gradients are not watched yet
        self.objects: list[Any] = []  # of the user's classes
        self.shared: list[tuple[Any, set[str]]] = []  # classes and libraries, with the names that they had
        self.libraries: list[types.ModuleType] = []
        self.opaque: dict[str, Any] = {}  # by name; refused if the user's code has that name in it
        self.users_names: set[str] = set()
        self.known_code: set[types.CodeType] = set()  # whose closures are watched, or made in this call
        self.users_code: list[types.CodeType] = []
        self.names: set[str] = set()
        self.unread: dict[str, list[Slot]] = defaultdict(list)
        self.seen: dict[Any, Any] = {}
        self.frames: set[types.FrameType] = set()  # the user's
        self.importing: types.FrameType | None = None
        self.reflects = False  # then any attribute may be read

    @contextmanager
    def following(self) -> Iterator[None]:
        """The collector is off meanwhile, since it would run other libraries' callbacks and finalisers."""
        other, handler = sys.getprofile(), self._on_event
        with collector_paused():
            sys.setprofile(handler)
            try:
                yield
                if sys.getprofile() is not handler:  # Python takes away a handler that has raised
                    raise Untraceable(
                        "catches BaseException or starts a profiler", "do that outside the update"
                    )
            finally:
                sys.setprofile(other if callable(other) else None)
                getattr(other, "enable", lambda: None)()  # cProfile's
                self.frames.clear()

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
        if cannot_follow(value):
            raise self._refusal(name, value)
        if type(value).__module__.startswith("rltrain.engine."):
            return
        if is_opaque(type(value)):
            self.opaque[name] = value
            self._check_opaque()
        if isinstance(value, CONTAINERS):
            self.containers.append((value, dict(value) if isinstance(value, dict) else value.copy(), name))
        if isinstance(value, dict | list | deque | tuple):
            for key in list(value) if isinstance(value, dict) else range(len(value)):
                self._watch(Slot(value, key, name))
        if isinstance(value, Tensor):
            self.tensors.append((value, value.data))
            self._add_namespace(vars(value))
            if value.is_leaf and value.is_floating_point():
                self.leaves.append((value, name))
                self._use_gradients()
        elif isinstance(value, types.FunctionType):
            self._add_function(value, name)
        elif isinstance(value, WRAPPERS):
            parts = (getattr(value, part, None) for part in WRAPPED)
            self.add(tuple(part for part in parts if not isinstance(part, types.ModuleType)), name)
        elif isinstance(value, types.ModuleType):
            self._add_module(value)
        elif isinstance(value, type):
            for kind in value.__mro__:
                if not kind.__flags__ & IMMUTABLE_TYPE:
                    self._add_shared(kind, is_users(kind.__module__))
        else:
            self._add_object(value)

    def new_attributes(self) -> list[Slot]:
        """That classes and libraries have gained."""
        return [
            Slot(owner, key, key, attribute=True)
            for owner, before in self.shared
            for key in new_names(vars(owner), before)
            if key in self.users_names
        ]

    def _refusal(self, name: str, value: Any) -> Untraceable:
        what = f"uses {name}, a {type(value).__name__} whose changes cannot be followed"
        return Untraceable(what, "keep that state in tensors, numbers or self.rng", self.line_of(name))

    def _check_opaque(self) -> None:
        for name, value in self.opaque.items():
            if name in self.users_names:
                raise self._refusal(name, value)

    def _add_function(self, function: types.FunctionType, name: str) -> None:
        self.add(getattr(function, "__wrapped__", None), name)
        if is_users(function.__globals__.get("__name__")):
            code = function.__code__
            self.known_code.add(code)
            for cell, variable in zip(function.__closure__ or (), code.co_freevars, strict=True):
                self._watch(Slot(cell, "cell_contents", variable, attribute=True))
            self.add((function.__defaults__, function.__kwdefaults__), name)
            self._add_namespace(vars(function))

    def _add_module(self, module: types.ModuleType) -> None:
        if is_users(module.__name__):
            self._add_namespace(vars(module))
        else:
            self.shared.append((module, set(vars(module))))
            self.libraries.append(module)
            self._use_library(vars(module), self.users_names)

    def _use_library(self, namespace: dict[str, Any], names: set[str]) -> None:
        for name in sorted(names & namespace.keys()):
            if (id(namespace), name) not in self.seen and not name.startswith("__"):
                slot = self.seen[id(namespace), name] = Slot(namespace, name, name)
                slot.is_shared = True
                self._watch(slot)

    def _add_shared(self, kind: type, is_own: bool) -> None:
        if (id(kind), None) not in self.seen:
            self.seen[id(kind), None] = kind
            self.shared.append((kind, set(vars(kind))))
            for key in [key for key in vars(kind) if is_own or not key.startswith("__")]:
                slot = Slot(kind, key, key, attribute=True)
                slot.is_shared = not is_own
                self._when_used(slot)

    def _add_object(self, value: Any) -> None:
        self.add(type(value), "")
        if is_users(type(value).__module__):
            self.objects.append(value)
        if isinstance(getattr(value, "__dict__", None), dict):
            self._add_namespace(vars(value))
        for kind in [kind for kind in type(value).__mro__ if "__slots__" in vars(kind)]:
            for key, member in vars(kind).items():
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
        if slot.shown is not slot.before:
            slot.write(slot.shown)
        if slot.is_shared and isinstance(slot.before, METHODS):
            return  # such as np.random.normal, whose name the code may use for something else
        if slot.shown is slot.before or isinstance(slot.before, types.ModuleType):
            self.add(slot.before, slot.name)

    def _on_event(self, frame: types.FrameType, event: str, argument: Any) -> None:
        if self.importing:
            if event == "return" and frame is self.importing:
                self.importing, self.recorder.paused = None, False
                if frame.f_back in self.frames:
                    with self.recorder.pause():
                        self._add_imports(frame.f_back)
        elif event == "call" and not self.recorder.paused:
            self._enter(frame)
        elif event == "c_call" and argument.__name__ in RESEEDS and isinstance(argument.__self__, Generator):
            raise Untraceable("sets a generator's state", "draw once and use the numbers again")
        elif event == "c_call" and frame in self.frames:
            check_builtin(argument)

    def _enter(self, frame: types.FrameType) -> None:
        code, module = frame.f_code, frame.f_globals.get("__name__", "")
        is_called_by_user = frame.f_back in self.frames
        if is_called_by_user and module in IMPURE_MODULES:
            raise Untraceable(f"calls {code.co_name}", ELSEWHERE)
        if "importlib" in module:  # an import happens once, so it is no part of the trace
            self.importing, self.recorder.paused = frame, True
            return
        if is_users(module) or (is_called_by_user and not is_trusted(module)):
            self.frames.add(frame)
        if code is Module.__setattr__.__code__:  # PyTorch's own hooks compute the names that they set
            self._use({frame.f_locals["name"]})
        if id(code) in self.seen or module.startswith("rltrain.engine."):
            return
        self.seen[id(code)] = code
        names = {*code.co_names, *(text for text in code.co_consts if isinstance(text, str))} - HOOK_OPTIONS
        if is_users(module):
            names.add(code.co_name)  # an operator calls a method without naming it
        self.names |= names
        with self.recorder.pause():
            if is_users(module):
                self._enter_users(frame, names)
            elif frame in self.frames or module in WITH_HOOKS or module.startswith("rltrain."):
                self._use_library(frame.f_globals, names)
            if frame in self.frames:
                self.users_names |= names | set(code.co_freevars)
                for library in list(self.libraries):
                    self._use_library(vars(library), names)
                self._check_opaque()
            if is_users(module) or module in CALCULATORS:
                self._accept_numbers(frame.f_globals, names)
        self._use(names)
        if is_users(module) and set(code.co_freevars) - {"__class__"} and code not in self.known_code:
            raise Untraceable(f"calls {code.co_name}, whose variables cannot be followed", "make it a method")

    def _use(self, names: set[str]) -> None:
        self.names |= names
        with self.recorder.pause():
            self._use_gradients()
            for name in sorted(names & self.unread.keys()):
                for slot in self.unread.pop(name):
                    self._when_used(slot)

    def _use_gradients(self) -> None:
        while self.leaves and self.names & ABOUT_GRADIENTS:
            tensor, name = self.leaves.pop(0)
            keys = ["requires_grad", "grad"]
            if tensor.requires_grad:
                keys += ["_backward_hooks", "_post_accumulate_grad_hooks"]
            for key in keys:
                self._watch(Slot(tensor, key, name, attribute=True))

    def _enter_users(self, frame: types.FrameType, names: set[str]) -> None:
        self.users_code.append(frame.f_code)
        self.known_code.update(x for x in frame.f_code.co_consts if isinstance(x, types.CodeType))
        self._add_namespace(frame.f_globals)
        self._add_imports(frame)
        if names & REFLECTION and not self.reflects:
            self.reflects = True
            for key in list(self.unread):
                for slot in self.unread.pop(key, ()):
                    self._when_used(slot)

    def _add_imports(self, frame: Any) -> None:
        """The modules that the function imports itself, absolutely or from its own package."""
        package = frame.f_globals.get("__package__") or ""
        parents = ["", *(package.rsplit(".", level)[0] for level in range(package.count(".") + 1))]
        for name in [x.argval for x in dis.get_instructions(frame.f_code) if x.opname == "IMPORT_NAME"]:
            for parent in parents:
                for part in (name, name.partition(".")[0]):
                    self.add(sys.modules.get(f"{parent}.{part}".strip(".")), name)

    def _accept_numbers(self, namespace: dict[str, Any], names: set[str]) -> None:
        if "float" in names and "float" not in namespace:
            self.slots.append(slot := Slot(namespace, "float", "float"))
            slot.shown = namespace["float"] = numbers.FLOAT
        if "math" in names and namespace.get("math") is math and id(namespace) not in self.seen:
            self._watch(Slot(namespace, "math", "math"))


def _is_attribute(slot: Slot) -> bool:
    return not (slot.is_global or slot.is_shared or slot.name.startswith("__"))
