"""All that a user's agent keeps in its public attributes, as plain data.

Each value becomes its kind, its class's name and its content. It is restored in place where it still exists,
since other objects may hold it too.
"""

import enum
import random
import sys
from collections import deque
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rltrain.base.errors import ConfigError
from rltrain.base.redaction import is_secret_name, redacted
from rltrain.base.state import State, capture, restore

Stored = tuple[str, str, Any]
LEFT_OUT: Stored = ("left out", "", None)  # such as a function or a file. It stays as the agent has made it
# What a checkpoint may make anew: these classes and their subclasses, by kind.
BASES: dict[str, Any] = {"member": enum.Enum, "tuple": tuple, "dict": dict, "list": list, "deque": deque}
BASES |= {"set": set, "random": random.Random, "generator": np.random.RandomState | torch.Generator}
TREE = ("_modules", "_parameters", "_buffers", "training")  # of a module
MISSING: Any = object()


class AttributeSaver:
    def __init__(self, agent: Any) -> None:
        self.agent = agent
        self.names = {id(part): name for name, part in _saved_elsewhere(agent).items()}

    def state(self) -> State:
        return self._fields(_public(self.agent), "")

    def _fields(self, fields: dict[str, Any], name: str) -> State:
        return {key: self._pack(value, f"{name}.{key}") for key, value in fields.items()}

    def _items(self, items: Iterable[Any], name: str) -> list[Stored]:
        return [self._pack(item, f"{name}.{i}") for i, item in enumerate(items)]

    def _pack(self, value: Any, name: str) -> Stored:
        if type(value) is str and (redacted(value) != value or is_secret_name(name.rpartition(".")[2])):
            return LEFT_OUT
        if value is None or type(value) in (bool, int, float, str) or isinstance(value, np.number | np.bool_):
            return "value", "", value
        if id(value) in self.names:
            return "same", "", self.names[id(value)]
        count = len(self.names)
        if not isinstance(value, tuple | enum.Enum):  # which cannot change
            self.names[id(value)] = name
        if found := self._content(value, name):
            return found[0], _name_of(type(value)), found[1]
        while len(self.names) > count:
            self.names.popitem()
        return LEFT_OUT

    def _content(self, value: Any, name: str) -> tuple[str, Any] | None:
        kind = next((kind for kind, base in BASES.items() if isinstance(value, base)), None)
        if isinstance(value, Tensor):
            leaf = value if value.is_leaf else value.detach()
            return "tensor", (value.detach(), leaf.requires_grad, leaf.grad)
        if isinstance(value, nn.Module):
            fields = {key: vars(value)[key] for key in TREE if key in vars(value)}
            if not type(value).__module__.startswith("rltrain."):  # whose settings come from the config
                fields |= _public(value)
            return "module", (value.state_dict(), self._fields(fields, name))
        if isinstance(value, np.ndarray):
            return ("part", value) if value.dtype.kind in "biuf" else None
        if isinstance(value, np.random.Generator) or hasattr(type(value), "load_state_dict"):
            return "part", capture(value)
        if kind == "member":
            return kind, value.name
        if kind == "random":
            return kind, value.getstate()
        if kind == "generator":
            return kind, value.get_state()
        if kind == "dict":
            return kind, (self._items(value, f"{name} key"), self._items(value.values(), name))
        if kind:
            return kind, (self._items(value, name), getattr(value, "maxlen", None))
        return self._object(value, name)

    def _object(self, value: Any, name: str) -> tuple[str, State] | None:
        if isinstance(value, type) or not _is_plain_class(type(value)):
            return None
        fields = _attributes(value)
        packed = self._fields(fields, name)
        # A library's object that holds a file or a thread is a handle, whose numbers must not come back.
        is_installed = "site-packages" in str(
            getattr(sys.modules.get(type(value).__module__), "__file__", "")
        )
        if is_installed and any(packed[key] is LEFT_OUT and not callable(x) for key, x in fields.items()):
            return None
        return ("object", packed) if packed else None


class AttributeLoader:
    """After the agent's saved parts have been restored."""

    def __init__(self, agent: Any) -> None:
        self.agent, self.restored = agent, _saved_elsewhere(agent)
        self.filled = set(map(id, self.restored.values()))

    def load(self, state: State) -> None:
        self._fields(self.agent, state, "")

    def _fields(self, holder: Any, fields: State, name: str) -> None:
        current = _attributes(holder)
        for key, stored in fields.items():
            if stored[0] != LEFT_OUT[0]:
                value = self._unpack(current.get(key, MISSING), stored, f"{name}.{key}")
                object.__setattr__(holder, key, value)

    def _items(self, current: Any, stored: list[Stored], name: str) -> list[Any]:
        olds = list(current) if isinstance(current, list | tuple | deque) else []
        olds += [MISSING] * (len(stored) - len(olds))
        return [self._unpack(olds[i], item, f"{name}.{i}") for i, item in enumerate(stored)]

    def _unpack(self, current: Any, stored: Stored, name: str) -> Any:
        kind, _, content = stored
        if kind == "value":
            return content
        if kind == "same":
            return self.restored[content]
        if kind == LEFT_OUT[0] and current is not MISSING:
            return current
        if kind == "member":
            return _class_of(stored, name)[content]
        if kind == "tuple":
            make, items = _class_of(stored, name), self._items(current, content[0], name)
            return make(*items) if hasattr(make, "_fields") else make(items)
        if id(current) in self.filled:  # at first one object stood in several places
            current = MISSING
        value = self.restored[name] = self._holder(current, stored, name)
        self.filled.add(id(value))
        self._fill(value, kind, content, name)
        return value

    def _holder(self, current: Any, stored: Stored, name: str) -> Any:
        """The object that takes the content: the current one if it is of the right kind, or a new one."""
        kind, class_name, content = stored
        if kind == "tensor" and isinstance(current, Tensor) and 0 not in current.stride():  # not broadcast
            return restore(current, content[0])
        if kind == "tensor":
            return content[0].to(self.agent.device)
        if kind == "part" and (isinstance(content, np.ndarray) or current not in (None, MISSING)):
            return restore(current, content)
        if _name_of(type(current)) == class_name or (kind == "module" and isinstance(current, nn.Module)):
            return current
        make = _class_of(stored, name)
        if kind == "object":
            if any(field[0] == LEFT_OUT[0] for field in content.values()):
                raise _refusal(name)
            return make.__new__(make)
        return make(maxlen=content[1]) if kind == "deque" else make()

    def _fill(self, value: Any, kind: str, content: Any, name: str) -> None:
        if kind == "tensor" and value.is_leaf:
            _, value.requires_grad, grad = content
            value.grad = None if grad is None else restore(value.grad, grad.to(value.device))
        elif kind == "module":
            value.load_state_dict(content[0])
            self._fields(value, content[1], name)
        elif kind == "object":
            self._fields(value, content, name)
        elif kind == "random":
            value.setstate(content)
        elif kind == "generator":
            value.set_state(content)
        elif kind == "dict":
            keys = self._items(None, content[0], f"{name} key")
            has_default = getattr(value, "default_factory", None)  # which only the agent's code can supply
            olds = [value[key] if has_default or key in value else MISSING for key in keys]
            items = self._items(olds, content[1], name)
            value.clear()
            for key, item in zip(keys, items, strict=True):
                value[key] = item
        elif kind in ("list", "deque", "set"):
            items = self._items(value, content[0], name)
            value.clear()
            (value.update if kind == "set" else value.extend)(items)


def _saved_elsewhere(agent: Any) -> dict[str, Any]:
    """By name. The saved state of a module or a tensor leaves out its gradients and its mode."""
    parts = {name: getattr(agent, name) for name in ("spec", "config", *agent.saved)}
    return {name: x for name, x in parts.items() if not isinstance(x, nn.Module | Tensor)} | {"": agent}


def _public(holder: Any) -> dict[str, Any]:
    return {name: value for name, value in vars(holder).items() if not name.startswith("_")}


def _attributes(holder: Any) -> dict[str, Any]:
    slots = [key for kind in type(holder).__mro__ for key in vars(kind).get("__slots__", ())]
    in_slots = {
        key: getattr(holder, key) for key in slots if not key.startswith("__") and hasattr(holder, key)
    }
    return getattr(holder, "__dict__", {}) | in_slots


def _is_plain_class(kind: type) -> bool:
    """Whether its objects may hold what an agent has learned."""
    package = kind.__module__.partition(".")[0]
    return kind is SimpleNamespace or (package not in sys.stdlib_module_names and package != "rltrain")


def _name_of(kind: type) -> str:
    return f"{_lasting(kind.__module__)}:{kind.__qualname__}"


def _lasting(module: str) -> str:
    """The name of a module from `./file.py` ends in a count, which differs between processes."""
    return module.rpartition("_")[0] if module.startswith("_rltrain_") else module


def _class_of(stored: Stored, name: str) -> Any:
    """Only a class of the stored kind, from a module that is imported, so a checkpoint can run no code."""
    kind, (wanted, _, inner) = stored[0], stored[1].partition(":")
    for module in reversed([module for module in list(sys.modules) if _lasting(module) == wanted]):
        found: Any = sys.modules[module]
        for part in inner.split("."):
            found = getattr(found, part, None)
        if not isinstance(found, type):
            continue
        if _is_plain_class(found) if kind == "object" else issubclass(found, BASES.get(kind, ())):
            return found
    raise _refusal(name)


def _refusal(name: str) -> ConfigError:
    return ConfigError(
        f"The agent's {name.lstrip('.')} cannot be made again from the checkpoint, so the run cannot go on "
        "as it was. Create it in __init__, or start a new run with init_from."
    )
