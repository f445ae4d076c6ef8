"""Places in Python's state: guards on those that must stay, and tensors for those that change."""

import operator
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from inspect import ismodule
from itertools import repeat
from types import MappingProxyType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rltrain.engine.tracing.numbers import TracedNumber, as_tensor, dtype_of, plain

MISSING: Any = type("Missing", (), {})()


class Slot:
    """An item of a container, or an attribute. `name` is what the code calls it, or what holds it."""

    before = shown = content = MISSING
    is_shared = False  # in a library's class or module

    def __init__(self, holder: Any, key: Any, name: str, attribute: bool = False) -> None:
        self.holder, self.key, self.name, self.attribute = holder, key, name, attribute
        self.read: Any = partial(dict.get, holder, key, MISSING) if isinstance(holder, dict) else self._item
        if attribute and isinstance(holder, type):
            self.read = partial(vars(holder).get, key, MISSING)
        elif attribute:
            self.read = partial(getattr, holder, key, MISSING)

    @property
    def identity(self) -> tuple[int, Any]:
        return id(self.holder), id(self.key) if isinstance(self.key, Tensor) else self.key

    @property
    def is_global(self) -> bool:
        return isinstance(self.holder, dict) and "__builtins__" in self.holder

    @property
    def is_gradient(self) -> bool:
        return isinstance(self.holder, Tensor) and self.key == "grad"

    def remember(self) -> None:
        self.before = self.read()
        self.content = self.before.copy() if isinstance(self.before, np.ndarray) else MISSING

    def differs(self, value: Any) -> bool:
        if value is self.before:
            return self.content is not MISSING and self.content.tobytes() != value.tobytes()
        is_plain = type(value) is type(self.before) and isinstance(value, int | float | str | np.generic)
        return not (is_plain and value == self.before)

    def write(self, value: Any) -> None:
        if value is MISSING and self.attribute:
            delattr(self.holder, self.key)
        elif value is MISSING:
            self.holder.pop(self.key, None)
        elif self.attribute:
            setattr(self.holder, self.key, value)
        else:
            self.holder[self.key] = value

    def restore(self) -> None:
        if self.read() is not self.before:
            self.write(self.before)
        if self.differs(self.before):
            self.before[...] = self.content

    def refill(self) -> None:
        """A list or dict that replaces one with the same places counts as that one, changed."""
        old, new = self.before, self.read()
        if new is not old and type(old) is type(new) and type(old) in (list, dict) and same_places(old, new):
            for key in old if isinstance(old, dict) else range(len(old)):
                old[key] = new[key]
            self.write(old)

    def _item(self) -> Any:
        return self.holder[self.key] if self.key < len(self.holder) else MISSING


class Guards:
    """Whether the state is still as the traces found it. This runs at every cycle, so its loops are C's."""

    def __init__(self) -> None:
        self.slots: list[Slot] = []
        self.tensors: list[tuple[Tensor, Tensor]] = []  # with their data
        self.checks: list[tuple[Callable[..., Any], list[Any], list[Any]]] = []  # on each item, and results
        # For each way to read a slot: the holders, the keys and the values.
        self.columns: dict[Any, tuple[list[Any], ...]] = defaultdict(lambda: ([], [], []))
        self.empty: list[Any] = []  # such as a module's hooks; testing them is quicker than measuring
        self.known: set[Any] = set()
        # Classes and libraries: their namespaces, how many names each had, and which.
        self.shared: list[Any] = []
        self.sizes: list[int] = []
        self.names: list[set[str]] = []
        self.modes = _torch_modes()

    def add(self, slots: list[Slot], tensors: list[tuple[Tensor, Tensor]], containers: list[Any]) -> None:
        slots = [slot for slot in slots if self._is_new(*slot.identity, id(slot.before))]
        tensors = [pair for pair in tensors if self._is_new(id(pair[0]), pair[1].data_ptr())]
        sized = [each for each in containers if self._is_new(id(each), len(each), None, None)]
        measures: list[tuple[Any, list[Any]]] = [
            (Tensor.data_ptr, [tensor for tensor, _ in tensors]),
            (np.ndarray.tobytes, [slot.before for slot in slots if slot.content is not MISSING]),
            (set, [each for each in containers if isinstance(each, set)]),
            (len, [each for each in sized if len(each)]),
        ]
        self.empty += [each for each in sized if not len(each)]
        self.checks += [(measure, items, list(map(measure, items))) for measure, items in measures if items]
        self.slots += slots
        self.tensors += tensors
        for slot in (slot for slot in slots if not isinstance(slot.holder, tuple)):
            read, *row = _how_to_read(slot)
            for column, value in zip(self.columns[read], (*row, slot.before), strict=True):
                column.append(value)

    def add_owners(self, objects: list[Any], shared: list[Any]) -> None:
        """An object must keep its class. A class or a library must gain no name, which code may look for."""
        if objects := [each for each in objects if self._is_new(id(each), "class")]:
            self.checks.append((type, objects, list(map(type, objects))))
        for namespace in [vars(owner) for owner in shared if self._is_new(id(owner), "names")]:
            self.shared.append(namespace)
            self.sizes.append(len(namespace))
            self.names.append(set(namespace))

    def hold(self) -> bool:
        if any(self.empty) or _torch_modes() != self.modes:
            return False
        if (sizes := list(map(len, self.shared))) != self.sizes:
            if any(map(new_names, self.shared, self.names)):
                return False
            self.sizes = sizes
        for measure, items, results in self.checks:
            if list(map(measure, items)) != results:
                return False
        for read, (holders, keys, values) in self.columns.items():
            if not all(map(operator.is_, map(read, holders, keys, repeat(MISSING)), values)):
                return not self.changed()
        return True

    def changed(self) -> list[Slot]:
        return [slot for slot in self.slots if slot.differs(slot.read())]

    def move_back(self) -> None:
        """Untraced code makes new gradients, `.data` and lists. Their values go to where the traces look."""
        for tensor, data in self.tensors:
            if tensor.data_ptr() != data.data_ptr() and kind_of(tensor.data) == kind_of(data):
                tensor.data = data.copy_(tensor.data)
        for slot in self.slots:
            slot.refill()
            if slot.is_gradient and slot.before is not None and slot.read() is not None:
                slot.write(slot.before.copy_(slot.read().detach()))

    def _is_new(self, *key: Any) -> bool:
        is_new = key not in self.known
        self.known.add(key)
        return is_new


def _torch_modes() -> tuple[Any, ...]:
    return torch.get_default_dtype(), torch.is_autocast_enabled("cpu")


def new_names(namespace: Any, before: set[str]) -> list[str]:
    """Of a class or a library, without those that Python adds, or a library as it loads its parts."""
    names = sorted(namespace.keys() - before - {"__slotnames__", "__annotations__", "__warningregistry__"})
    if isinstance(namespace, dict):
        return [name for name in names if not callable(namespace[name]) and not ismodule(namespace[name])]
    return names


def _how_to_read(slot: Slot) -> tuple[Any, Any, Any]:
    if isinstance(slot.holder, type):
        return MappingProxyType.get, vars(slot.holder), slot.key
    if isinstance(slot.holder, dict | Tensor):
        return getattr if slot.attribute else dict.get, slot.holder, slot.key
    return _read, slot, None


def _read(slot: Slot, *_: Any) -> Any:
    return slot.read()


class Cell:
    """A slot whose value changes. The trace takes it from a tensor, and may leave the next one there."""

    is_replaced = False  # else an array changes in place, for all who hold it

    def __init__(self, slot: Slot, device: torch.device) -> None:
        self.slot, value = slot, slot.read()
        self.kind, self.is_written = kind_of(value), False
        self.tensor = torch.empty(
            self.kind[2], dtype=self.kind[1], device=value.device if isinstance(value, Tensor) else device
        )
        self.array: Any = (
            self.tensor.numpy() if self.tensor.is_cpu and not isinstance(value, Tensor) else None
        )

    def load(self) -> bool:
        """False if the slot holds another kind of value by now."""
        value = self.slot.read()
        if type(value) is not self.kind[0] or (
            type(value) not in (int, float) and kind_of(value) != self.kind
        ):
            return False
        if type(value) is int and value.bit_length() > 63:
            return False
        if self.array is not None:
            self.array[...] = value
        elif isinstance(value, Tensor | np.ndarray):
            self.tensor.copy_(torch.as_tensor(value).detach())
        else:
            self.tensor.fill_(value)
        return True

    def store(self) -> None:
        if self.kind[0] is np.ndarray and not self.is_replaced:
            self.slot.read()[...] = self.tensor.numpy(force=True)
        else:
            self.slot.write(as_value(self.kind[0], self.tensor))

    def stand_in(self) -> Any:
        value = self.slot.read()
        return self.tensor if isinstance(value, Tensor) else TracedNumber(value, self.tensor)

    def writes(self, value: Any) -> list[tuple[Tensor, Tensor]]:
        """The copies that leave `value` in the slot."""
        return [(self.tensor, as_tensor(value, self.tensor.device))]


class BoolCell(Cell):
    """For a bool. Each value has its own traces, so the code sees a real one."""

    def stand_in(self) -> Any:
        return self.slot.read()


class GradientCell(BoolCell):
    """For a `.grad` that comes and goes. The flag says whether it is there."""

    def __init__(self, slot: Slot, device: torch.device) -> None:
        self.slot, self.is_written = slot, False
        self.tensor, self.values = torch.tensor(False, device=device), torch.zeros_like(slot.holder)

    def load(self) -> bool:
        value = self.slot.read()
        self.tensor.fill_(value is not None)
        if value is not None and value is not self.values:
            self.slot.write(self.values.copy_(value.detach()))
        return True

    def store(self) -> None:
        self.slot.write(self.values if self.tensor else None)

    def writes(self, value: Any) -> list[tuple[Tensor, Tensor]]:
        writes = super().writes(value is not None)
        return writes if value is None else [*writes, (self.values, value)]


def cell_for(slot: Slot, device: torch.device) -> Cell:
    if slot.is_gradient:
        return GradientCell(slot, device)
    return BoolCell(slot, device) if type(slot.read()) is bool else Cell(slot, device)


def can_be_cell(slot: Slot, value: Any) -> bool:
    """Whether a slot that now holds `value` went from one value to another of the same kind."""
    if slot.is_gradient:
        return value is None
    return (
        not isinstance(slot.holder, tuple)
        and kind_of(value) is not None
        and kind_of(value) == kind_of(slot.before)
    )


def same_places(a: Any, b: Any) -> bool:
    if isinstance(a, dict):
        return a.keys() == b.keys()
    return a == b if isinstance(a, set) else len(a) == len(b)


def kind_of(value: Any) -> Any:
    """The type, dtype and shape of what a cell can hold, and else None."""
    value = plain(value)
    if type(value) is Tensor:
        return None if value.is_leaf and value.requires_grad else (Tensor, value.dtype, tuple(value.shape))
    is_number = isinstance(value, int | float | np.ndarray | np.number)
    if type(value) is bool or (is_number and np.asarray(value).dtype.kind in "if"):
        return type(value), dtype_of(value), np.shape(value)
    return None


def as_value(kind: type, tensor: Tensor) -> Any:
    if kind is Tensor:
        return tensor.clone()
    return tensor.numpy(force=True).copy() if kind is np.ndarray else kind(tensor.item())
