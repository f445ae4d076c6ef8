"""One traced call, which leaves no mark on the state."""

import pickle
import random
import threading
import traceback
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rltrain.base.state import global_state, load_global_state
from rltrain.engine.tracing import numbers
from rltrain.engine.tracing.crossings import HostTransfers
from rltrain.engine.tracing.limits import ELSEWHERE
from rltrain.engine.tracing.numbers import TracedNumber
from rltrain.engine.tracing.record import Untraceable, failure, generator_state, leaves, mark, users_line
from rltrain.engine.tracing.recorder import OpRecorder, whole
from rltrain.engine.tracing.slots import (
    MISSING,
    BoolCell,
    Cell,
    Guards,
    Slot,
    as_value,
    can_be_cell,
    same_places,
)
from rltrain.engine.tracing.watch import StateWatch
from rltrain.networks.adam import Adam

# A trace puts stand-ins into shared objects, and looks for draws from the global generators.
ALONE = threading.RLock()
Cells = dict[tuple[int, Any], Cell]


class TracedGenerator:
    """Stands in for a NumPy generator."""

    def __init__(self, generator: np.random.Generator, recorder: OpRecorder) -> None:
        self._generator, self._recorder = generator, recorder

    def __getattr__(self, method: str) -> Any:
        if method in ("bit_generator", "spawn", "bytes"):
            raise Untraceable(f"uses a generator's {method}", "draw with its other methods")
        return partial(self._recorder.draw, self._generator, method)


class Tracer:
    """Traces `function`, whose state can be reached from `root`.

    The numbers and tensors that it replaces are `outdated`: they need cells, and then another trace. What it
    adds to the state, such as an optimiser's first moments, is in `additions`: such a trace serves only once.
    """

    def __init__(self, function: Callable[[], Any], root: Any, cells: Cells, recorder: OpRecorder) -> None:
        self.cells, self.recorder, self.trace = cells, recorder, recorder.trace
        self.watch = watch = StateWatch(self._stand_in, recorder)
        self.additions: list[tuple[Slot, Any]] = []
        self.outdated: list[Slot] = []
        self.globals, self.drawn = global_state(), _global_draws()
        has_gradients = torch.is_grad_enabled()
        try:
            watch.add(root, "self")
            with recorder, HostTransfers(recorder), torch.autograd.set_multithreading_enabled(False):
                for cell in cells.values():
                    if isinstance(cell, BoolCell):
                        bool(cell.tensor)  # a guard
                with watch.following():
                    function()
                self._settle()
        except Exception as error:  # run eagerly, a real mistake shows again
            frames = reversed(list(traceback.walk_tb(error.__traceback__)))
            raise failure(error, users_line(frames)) from error
        finally:
            torch.set_grad_enabled(has_gradients)  # a refusal can come in the middle of leaving `no_grad`
            self.rewind()
        self.trace.is_exact = bool(watch.users_code)
        self.trace.moments = {_memory(tensor) for each in watch.seen.values() for tensor in _moments(each)}

    def add_guards(self, guards: Guards) -> None:
        steady = [slot for slot in self.watch.slots if slot.identity not in self.cells]
        guards.add(steady, self.watch.tensors, [each for each, *_ in self.watch.containers])
        guards.add_owners(self.watch.objects, [owner for owner, _ in self.watch.shared])

    def state(self) -> list[Any]:
        """All that is watched, as it is now. That includes where each generator stands."""
        for slot in self.watch.slots:
            slot.refill()
        values = [slot.read() for slot in self.watch.slots]
        values += leaves([slot.read() for slot, _ in self.additions])
        sizes = [len(container) for container, _, name in self.watch.containers if name]
        return [*values, *sizes, *(str(generator_state(each)) for each in self._numpy_generators())]

    @contextmanager
    def taken_back(self) -> Iterator[None]:
        """For a further call, which may change what the traced one left alone."""
        tensors = [(data, data.clone()) for _, data in self.watch.tensors if not data.is_meta]
        undo_draws = mark([torch.default_generator, *self._numpy_generators()])
        try:
            yield
        finally:
            self.rewind()
            for data, before in tensors:
                if not data.equal(before):
                    data.copy_(before)
            undo_draws()

    def _numpy_generators(self) -> list[np.random.Generator]:
        return [slot.before for slot in self.watch.slots if isinstance(slot.before, np.random.Generator)]

    def rewind(self) -> None:
        """Returns to the state before the trace, also after a further, plain call."""
        for container, before, _ in self.watch.containers:
            if isinstance(container, dict):
                for key in container.keys() - before.keys():
                    del container[key]
            elif not same_places(container, before):
                container.clear()
                (container.update if isinstance(container, set) else container.extend)(before)
        for slot in self.watch.new_attributes():
            slot.write(MISSING)
        for tensor, data in self.watch.tensors:
            if tensor.data_ptr() != data.data_ptr():
                tensor.data = data
        self.recorder.rewind()
        for slot in reversed(self.watch.slots):
            slot.restore()
            if isinstance(slot.before, Tensor) and type(self.cells.get(slot.identity)) is Cell:
                slot.before.detach().copy_(self.cells[slot.identity].tensor)
        load_global_state(self.globals)

    def add_to_state(self) -> None:
        """Once the trace has been run, which fills in the new tensors."""
        for slot, value in self.additions:
            slot.write(as_value(type(value.value), value.tensor) if type(value) is TracedNumber else value)

    def _stand_in(self, slot: Slot) -> Any:
        value, cell = slot.before, self.cells.get(slot.identity)
        if cell and cell.load():
            self.recorder.changing.add(cell.tensor.data_ptr())
            return cell.stand_in()
        if isinstance(value, np.random.Generator):
            return TracedGenerator(value, self.recorder)
        return numbers.STAND_INS.get(id(value), value) if slot.is_global and not slot.is_shared else value

    def _settle(self) -> None:
        """Turns what the function assigned into writes to tensors."""
        if _global_draws() != self.drawn:
            raise Untraceable(
                "draws from a global generator", "use self.rng or torch", self.watch.line_of("random")
            )
        self._check_sharing()
        writes = []
        for slot in self._assigned():
            value, cell = slot.read(), self.cells.get(slot.identity)
            if cell and (slot.is_gradient or can_be_cell(slot, value)):
                writes += cell.writes(value)
                cell.is_replaced = True
            elif slot.is_gradient and value is not None and slot.before is not None:
                writes.append((slot.before, value))
            elif can_be_cell(slot, value):
                self.outdated.append(slot)
            elif slot.before is MISSING or isinstance(slot.before, int | float | str | Tensor | None):
                self._keep(value.tensor if type(value) is TracedNumber else value, slot, set())
                self.additions.append((slot, value))
            else:
                raise self._replaces(slot)
        for place, value in [(place, value.detach().clone()) for place, value in writes]:
            place.copy_(value)
        written = {self.trace.state[number].data_ptr() for number in self.recorder.before}
        for cell in self.cells.values():
            cell.is_written |= cell.tensor.data_ptr() in written

    def _check_sharing(self) -> None:
        """A cell holds a copy, which a change in place under another name would miss."""
        written = {_memory(self.trace.state[number]) for number in self.recorder.before}
        tensors = [slot for slot in self.watch.slots if isinstance(slot.before, Tensor)]
        holders = Counter(_memory(slot.before) for slot in {slot.identity: slot for slot in tensors}.values())
        own = {_memory(cell.tensor) for cell in self.cells.values()}
        for slot in tensors:
            cell, value = self.cells.get(slot.identity), slot.read()
            if type(cell) is Cell and _memory(cell.tensor) in self.recorder.numbers:
                memories = {_memory(x) for x in (slot.before, value) if isinstance(x, Tensor)} - own
                if memories & written or (
                    _memory(cell.tensor) in written and holders[_memory(slot.before)] > 1
                ):
                    what = f"keeps in {slot.name} a tensor that changes in place under another name"
                    raise Untraceable(what, "keep a clone", self.watch.line_of(slot.name))

    def _assigned(self) -> list[Slot]:
        for slot in self.watch.slots:
            slot.refill()
        slots = [*self.watch.slots, *self.watch.new_attributes()]
        for container, before, name in self.watch.containers:
            if isinstance(container, dict):
                added = container.keys() - before.keys() - {"float", "__warningregistry__"}
                slots += [Slot(container, key, name or key) for key in container if key in added]
            elif not same_places(container, before):
                remedy = f"return it as a metric, or {ELSEWHERE}"
                raise Untraceable(f"changes the length of {name}", remedy, self.watch.line_of(name))
        # A slot that holds a stand-in counts as assigned even if its value comes out the same.
        return [
            slot
            for slot in slots
            if (slot.differs(slot.read()) if slot.shown is slot.before else slot.read() is not slot.shown)
        ]

    def _keep(self, value: Any, slot: Slot, seen: set[int]) -> None:
        """Tensors that the trace made, and that stay, become part of its state."""
        if id(value) in seen or id(value) in self.watch.seen:
            return
        seen.add(id(value))
        if type(value) in (TracedNumber, TracedGenerator) or callable(value):  # such as a new network
            raise self._replaces(slot)
        if isinstance(value, Tensor):
            with self.recorder.pause():
                if any(value is cell.tensor for cell in self.cells.values()):
                    raise self._replaces(slot)
                self.trace.state.setdefault(self.recorder.ref(value).storage, whole(value))
            return
        items = value.values() if isinstance(value, dict) else value
        parts = list(items) if isinstance(value, dict | list | tuple | deque) else []
        for part in (*parts, *getattr(value, "__dict__", {}).values()):
            self._keep(part, slot, seen)

    def _replaces(self, slot: Slot) -> Untraceable:
        remedy = f"keep only numbers and tensors there, or {ELSEWHERE}"
        return Untraceable(f"replaces {slot.name}", remedy, self.watch.line_of(slot.name))


def _moments(part: Any) -> list[Tensor]:
    if issubclass(type(part), torch.optim.Optimizer):
        return [x for state in part.state.values() for x in leaves(state) if isinstance(x, Tensor)]
    return [part.mean, part.square] if issubclass(type(part), Adam) else []


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided else id(tensor)


def _global_draws() -> Any:
    return random.getstate(), pickle.dumps(np.random.get_state(legacy=False))
