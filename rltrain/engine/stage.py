"""An update on tensors that stay in place, as a trace of it needs them."""

from collections.abc import Callable
from typing import Any

import torch

from rltrain.agents.updater import as_tuple
from rltrain.base.spec import Rows
from rltrain.engine.backends import Backends
from rltrain.engine.function import TracedFunction
from rltrain.engine.tables import DeviceColumns
from rltrain.engine.tracing.slots import Slot


class StagedUpdate:
    """The tensors that one shape of batches is copied to, and the update on them."""

    def __init__(
        self, agent: Any, method: Callable[..., Any], batches: tuple[Any, ...], backends: Backends
    ) -> None:
        self.inputs = [StagedInput(batch, backends) for batch in batches]
        self.function = None
        if backend := backends.new():
            root = (agent, method)
            self.function = TracedFunction(lambda: as_tuple(method(*self.arguments())), root, backend)
            self.function.add_cells([Slot(vars(agent), "updates", "updates")])

    def take(self, batches: tuple[Any, ...]) -> bool:
        """False if they are of another kind or shape."""
        return len(batches) == len(self.inputs) and all(map(StagedInput.take, self.inputs, batches))

    def arguments(self) -> list[Any]:
        return [each.argument() for each in self.inputs]


def _own_copy(x: Any, device: torch.device) -> torch.Tensor | None:
    if x is None:
        return None
    return torch.as_tensor(x, device=device).clone(memory_format=torch.contiguous_format)


class StagedInput:
    """For `Rows`, an array, or a named tuple of arrays."""

    def __init__(self, batch: Any, backends: Backends) -> None:
        self.kind: Any = type(batch)
        self.table = None
        if isinstance(batch, Rows):
            is_tuple = isinstance(batch.source, tuple)
            self.table = (
                DeviceColumns(batch.source, backends.device) if is_tuple else backends.mirror(batch.source)
            )
        parts = self._parts(batch)
        self.tensors: list[Any] = [_own_copy(x, backends.device) for x in parts]
        # NumPy copies a small array many times faster.
        self.places: list[Any] = [
            tensor.numpy() if x is not None and tensor.is_cpu and not torch.is_tensor(x) else tensor
            for x, tensor in zip(parts, self.tensors, strict=True)
        ]

    def take(self, batch: Any) -> bool:
        if type(batch) is not self.kind or (self.table and not self.table.take(batch.source)):
            return False
        for x, place in zip(self._parts(batch), self.places):  # noqa: B905 (which would be slower)
            if x is None or place is None:
                if x is not place:
                    return False
            elif type(place) is torch.Tensor:
                if ((x := torch.as_tensor(x)).shape, x.dtype) != (place.shape, place.dtype):
                    return False
                place.copy_(x.detach(), non_blocking=True)
            elif x.shape == place.shape and x.dtype == place.dtype:
                place[...] = x
            else:
                return False
        return True

    def argument(self) -> Any:
        parts: Any = [x if x is None else torch.ops.aten.lift_fresh_copy(x) for x in self.tensors]
        if self.table:
            return self.table.gather(*parts)
        return self.kind(*parts) if issubclass(self.kind, tuple) else parts[0]

    def _parts(self, batch: Any) -> Any:
        if self.table:
            return batch[1:]
        return batch if isinstance(batch, tuple) else (batch,)
