"""Places in Python's state: guards on those that must stay, and tensors for those that change."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rltrain.engine.tracing.numbers import dtype_of, plain

MISSING: Any = type("Missing", (), {})()


class Slot:
    """An item of a container, or an attribute. `name` is what the code calls it, or what holds it."""

    before = shown = content = MISSING

    def __init__(self, holder: Any, key: Any, name: str, attribute: bool = False) -> None:
        self.holder, self.key, self.name, self.attribute = holder, key, name, attribute
        self.read: Any = partial(dict.get, holder, key, MISSING) if isinstance(holder, dict) else self._item
        if attribute:
            is_class = isinstance(holder, type)
            self.read = partial(vars(holder).get, key) if is_class else partial(getattr, holder, key, MISSING)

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
        if value is MISSING:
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

    def _item(self) -> Any:
        return self.holder[self.key] if self.key < len(self.holder) else MISSING


class Guards:
    """Whether the state is still as a trace found it."""

    def __init__(self, slots: list[Slot], tensors: list[Tensor], containers: list[Any]) -> None:
        self.slots = [
            slot for slot in slots if not isinstance(slot.holder, tuple) or slot.content is not MISSING
        ]
        self.readers, self.values = [slot.read for slot in self.slots], [slot.before for slot in self.slots]
        self.measures: list[Callable[[], Any]] = [tensor.data_ptr for tensor in tensors]
        self.measures += [slot.before.tobytes for slot in slots if slot.content is not MISSING]
        self.measures += [each.copy if isinstance(each, set) else each.__len__ for each in containers]
        self.measured = list(map(operator.call, self.measures))

    def hold(self) -> bool:
        if list(map(operator.call, self.measures)) != self.measured:
            return False
        return all(map(operator.is_, map(operator.call, self.readers), self.values)) or not self.changed()

    def changed(self) -> list[Slot]:
        return [slot for slot in self.slots if slot.differs(slot.read())]


class Cell:
    """A slot whose value changes. The trace takes it from a tensor, and may leave the next one there."""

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
        if self.array is not None:
            self.array[...] = value
        elif isinstance(value, Tensor | np.ndarray):
            self.tensor.copy_(torch.as_tensor(value).detach())
        else:
            self.tensor.fill_(value)
        return True

    def store(self) -> None:
        self.slot.write(as_value(self.kind[0], self.tensor))


def can_be_cell(slot: Slot, value: Any) -> bool:
    """Whether a slot that now holds `value` went from one value to another of the same kind."""
    is_fixed = slot.is_gradient or isinstance(slot.holder, tuple)
    return not is_fixed and kind_of(value) is not None and kind_of(value) == kind_of(slot.before)


def kind_of(value: Any) -> Any:
    """The type, dtype and shape of what a cell can hold, and else None."""
    value = plain(value)
    if type(value) is Tensor:
        return None if value.is_leaf and value.requires_grad else (Tensor, value.dtype, tuple(value.shape))
    if isinstance(value, int | float | np.ndarray | np.number) and np.asarray(value).dtype.kind in "if":
        return type(value), dtype_of(value), np.shape(value)
    return None


def as_value(kind: type, tensor: Tensor) -> Any:
    if kind is Tensor:
        return tensor.clone()
    return tensor.numpy(force=True).copy() if kind is np.ndarray else kind(tensor.item())
