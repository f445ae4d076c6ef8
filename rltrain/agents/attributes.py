"""What a user's agent keeps beyond its saved parts: gradients, containers and plain objects.

Each value becomes a pair of its kind and its content. It is restored in place where it still exists, since
other objects may hold it too.
"""

import enum
import sys
from collections import deque
from collections.abc import Iterable
from operator import attrgetter
from typing import Any

import numpy as np
from torch import Tensor, nn

from rltrain.base.errors import ConfigError
from rltrain.base.redaction import redacted
from rltrain.base.state import State, capture, restore

SEQUENCES = {"list": list, "deque": deque, "set": set}
LEFT_OUT = ("left out", None)  # such as a function or a file, which stays as the agent has made it
MODULE_FIELDS = frozenset(vars(nn.Module()))
MISSING: Any = object()


class AttributeSaver:
    def __init__(self, agent: Any) -> None:
        self.agent = agent
        self.names = {id(part): name for name, part in _known(agent).items()}

    def state(self) -> State:
        parts = {name: getattr(self.agent, name) for name in self.agent.saved}
        extras = {name: self._extras(part, name) for name, part in parts.items()}
        others = {name: x for name, x in _public(self.agent).items() if name not in parts}
        kept = {name: x for name, x in self._fields(others, "").items() if x != LEFT_OUT}
        return {"extras": extras, "others": kept}

    def _extras(self, part: Any, name: str) -> State:
        """What a tensor's or a module's own state leaves out."""
        weights = {key: x for key, x in _weights(part).items() if x.requires_grad}
        layers = {key: self._fields(_public(layer), f"{name}.{key}") for key, layer in _layers(part).items()}
        return {"gradients": {key: x.grad for key, x in weights.items()}, "layers": layers}

    def _fields(self, fields: dict[str, Any], name: str) -> State:
        return {key: self._pack(value, f"{name}.{key}") for key, value in fields.items()}

    def _items(self, items: Iterable[Any], name: str) -> list[Any]:
        return [self._pack(item, f"{name}.{i}") for i, item in enumerate(items)]

    def _pack(self, value: Any, name: str) -> tuple[str, Any]:
        kind = type(value)
        if value is None or kind in (bool, int, float) or isinstance(value, np.number | np.bool_):
            return "value", value
        if kind is str:
            return ("value", value) if redacted(value) == value else LEFT_OUT
        if isinstance(value, enum.Enum):
            return "member", (_name_of(kind), value.name)
        if isinstance(value, tuple):
            return "tuple", (_name_of(kind), self._items(value, name))
        if id(value) in self.names:
            return "same", self.names[id(value)]
        self.names[id(value)] = name
        is_array = isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
        if is_array or isinstance(value, Tensor | np.random.Generator) or hasattr(value, "load_state_dict"):
            return "part", (capture(value), self._extras(value, name))
        if kind in SEQUENCES.values():
            return kind.__name__, (self._items(value, name), getattr(value, "maxlen", None))
        if isinstance(value, dict):
            return "dict", (
                self._items(value, f"{name} key"),
                self._items(value.values(), name),
                _name_of(kind),
            )
        if hasattr(value, "__dict__") and not callable(value) and not _is_librarys(kind):
            fields = self._fields(vars(value), name)
            if all(fields[key] != LEFT_OUT or callable(x) for key, x in vars(value).items()):
                return "object", (_name_of(kind), fields)
        self.names = {key: each for key, each in self.names.items() if not f"{each}.".startswith(f"{name}.")}
        return LEFT_OUT


class AttributeLoader:
    """After the agent's saved parts have been restored."""

    def __init__(self, agent: Any) -> None:
        self.agent, self.restored = agent, _known(agent)
        self.filled = set(map(id, self.restored.values()))

    def load(self, state: State) -> None:
        for name, extras in state["extras"].items():
            self._extras(getattr(self.agent, name), extras, name)
        self._fields(self.agent, state["others"], "")

    def _extras(self, part: Any, extras: State, name: str) -> None:
        for key, weight in _weights(part).items():
            if key in extras["gradients"]:
                stored = extras["gradients"][key]
                weight.grad = None if stored is None else restore(weight.grad, stored.to(weight.device))
        for key, layer in _layers(part).items():
            self._fields(layer, extras["layers"].get(key, {}), f"{name}.{key}")

    def _fields(self, holder: Any, fields: State, name: str) -> None:
        for key, stored in fields.items():
            if stored[0] != LEFT_OUT[0]:
                vars(holder)[key] = self._unpack(vars(holder).get(key, MISSING), stored, f"{name}.{key}")

    def _items(self, current: Any, stored: list[Any], name: str) -> list[Any]:
        olds = list(current) if isinstance(current, list | tuple | deque) else []
        olds += [MISSING] * (len(stored) - len(olds))
        return [self._unpack(olds[i], item, f"{name}.{i}") for i, item in enumerate(stored)]

    def _unpack(self, current: Any, stored: tuple[str, Any], name: str) -> Any:
        kind, content = stored
        if kind == "value":
            return content
        if kind == "member":
            return _class_named(content[0], name)[content[1]]
        if kind == "tuple":
            make, items = _class_named(content[0], name), self._items(current, content[1], name)
            return make(*items) if hasattr(make, "_fields") else make(items)
        if kind == "same":
            return self.restored[content]
        if kind == LEFT_OUT[0] and current is not MISSING:
            return current
        if id(current) in self.filled:  # at first one object stood in several places
            current = MISSING
        value = self.restored[name] = self._holder(current, kind, content, name)
        self.filled.add(id(value))
        if kind == "part":
            self._extras(value, content[1], name)
        elif kind == "object":
            self._fields(value, content[1], name)
        elif kind == "dict":
            keys = self._items(None, content[0], f"{name} key")
            items = self._items([value.get(key, MISSING) for key in keys], content[1], name)
            value.clear()
            for key, item in zip(keys, items, strict=True):
                value[key] = item
        else:
            items = self._items(value, content[0], name)
            value.clear()
            (value.update if kind == "set" else value.extend)(items)
        return value

    def _holder(self, current: Any, kind: str, content: Any, name: str) -> Any:
        """The object that takes the content: the current one if it is of the right kind, or a new one."""
        if kind == "part":
            if isinstance(content[0], Tensor) and not isinstance(current, Tensor):
                return content[0].to(self.agent.device)
            if isinstance(content[0], Tensor | np.ndarray) or not (current is MISSING or current is None):
                return restore(current, content[0])
        if kind == "object":
            if _name_of(type(current)) == content[0]:
                return current
            make = _class_named(content[0], name)
            return make.__new__(make)
        if kind == "dict":
            return current if isinstance(current, dict) else _class_named(content[2], name)()
        if kind in SEQUENCES and type(current) is SEQUENCES[kind]:
            return current
        if kind in SEQUENCES:
            return deque(maxlen=content[1]) if kind == "deque" else SEQUENCES[kind]()
        raise _refusal(name)


def _known(agent: Any) -> dict[str, Any]:
    """What needs no saving here, by name."""
    known = {name: getattr(agent, name) for name in ("spec", "config", *agent.saved)}
    for name in agent.saved:
        known |= {f"{name} weight {key}": x for key, x in _weights(known[name]).items()}
        known |= {f"{name} layer {key}": x for key, x in _modules(known[name])}
    return known | {"": agent}


def _public(holder: Any) -> dict[str, Any]:
    return {name: x for name, x in vars(holder).items() if name[0] != "_" and name not in MODULE_FIELDS}


def _weights(part: Any) -> dict[str, Tensor]:
    if isinstance(part, nn.Module):
        return dict(part.named_parameters())
    return {"": part} if isinstance(part, Tensor) and part.is_leaf else {}


def _modules(part: Any) -> list[tuple[str, nn.Module]]:
    return list(part.named_modules()) if isinstance(part, nn.Module) else []


def _layers(part: Any) -> dict[str, nn.Module]:
    """Those of the user's own classes."""
    return {name: layer for name, layer in _modules(part) if not _is_librarys(type(layer))}


def _is_librarys(kind: type) -> bool:
    package = kind.__module__.partition(".")[0]
    is_standard = package in sys.stdlib_module_names and kind.__name__ != "SimpleNamespace"
    return is_standard or package in ("rltrain", "torch")


def _name_of(kind: type) -> str:
    return f"{_lasting(kind.__module__)}:{kind.__qualname__}"


def _lasting(module: str) -> str:
    """The name of a module from `./file.py` ends in a count, which differs between processes."""
    return module.rpartition("_")[0] if module.startswith("_rltrain_") else module


def _class_named(text: str, name: str) -> Any:
    """Only from a module that the agent's code has imported."""
    wanted, _, inner = text.partition(":")
    modules = [module for module in list(sys.modules) if _lasting(module) == wanted]
    try:
        return attrgetter(inner)(sys.modules[modules[-1]])
    except (IndexError, AttributeError):
        raise _refusal(name) from None


def _refusal(name: str) -> ConfigError:
    return ConfigError(
        f"The agent's {name.lstrip('.')} cannot be made again from the checkpoint, so the run cannot go on "
        "as it was. Create it in __init__, or start a new run with init_from."
    )
