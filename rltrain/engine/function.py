"""A Python function of tensors that is replayed from its traces, one for each path through it."""

import math
from collections.abc import Callable
from itertools import takewhile
from operator import eq
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from rltrain.agents.updater import Total
from rltrain.engine.tracing.numbers import as_tensor, plain
from rltrain.engine.tracing.record import Hopeless, Trace, Untraceable
from rltrain.engine.tracing.recorder import Recorder
from rltrain.engine.tracing.slots import Guards, Slot, can_be_cell, cell_for, kind_of
from rltrain.engine.tracing.tracer import ALONE, Cells, Tracer

MOST_PATHS = 12
# Beyond the first few, a new trace must repay itself over many calls.
FREE_TRACES, CALLS_A_TRACE = 32, 2000


class Backend(Protocol):
    """Runs traces."""

    device: torch.device
    simplify: Any  # for the recorder

    def add(self, trace: Trace) -> None: ...
    def clear(self) -> None: ...

    def run(self) -> bool:
        """The trace whose guards hold. False, with nothing changed, if there is none."""


class Tally(NamedTuple):
    names: tuple[str, ...]
    sums: Tensor  # of each metric, and then the number of calls


class Function:
    """`function()` returns metrics and then tensors, which are left in `results`.

    Its state must be within reach of `root`. A method that raises `Untraceable` has changed nothing.
    """

    def __init__(self, function: Callable[[], tuple[Any, ...]], root: Any, backend: Backend) -> None:
        self.function, self.root, self.backend = function, root, backend
        self.paths: list[Tracer] = []
        self.guards = Guards()
        self.cells: Cells = {}
        self.tallies: dict[tuple[str, ...], Tally] = {}
        self.results: list[Tensor] = []
        self.has_users_code = False
        self.calls = self.traces = 0
        self.replaced: str | None = None  # the name of what last outdated the traces
        self.next_check = 64  # the call at which the user's code is traced again

    def __call__(self) -> None:
        self.calls += 1
        if self.load() and self.backend.run():
            self.store()
        else:
            self.trace_and_run()

    def check_guards(self) -> None:
        """Drops the traces if the Python state that they took as fixed has changed."""
        if not self.guards.hold():
            changed = self.guards.changed()
            self.replaced = next((slot.name for slot in changed), None)
            self.add_cells([slot for slot in changed if can_be_cell(slot, slot.read())])

    def add_cells(self, slots: list[Slot]) -> None:
        self.cells |= {slot.identity: cell_for(slot, self.backend.device) for slot in slots}
        self.paths, self.guards = [], Guards()
        self.backend.clear()

    def load(self) -> bool:
        """Fills the cells. One whose slot holds another kind of value by now goes, with the traces."""
        for key, cell in self.cells.items():
            if not cell.load():
                del self.cells[key]
                self.add_cells([])
                self.load()
                return False
        return True

    def store(self) -> None:
        for cell in self.cells.values():
            if cell.is_written:
                cell.store()

    def totals(self) -> list[Total]:
        """Of the metrics since the last call."""
        totals = []
        for names, tensor in self.tallies.values():
            *sums, count = tensor.tolist()
            tensor.zero_()
            totals += [(name, total, count) for name, total in zip(names, sums, strict=True) if count]
        return totals

    def trace(self) -> Tracer:
        """Of the path that the next call takes."""
        with ALONE:
            while True:
                self.load()
                recorder = Recorder(self.backend.device, self.backend.simplify)
                tracer = Tracer(lambda: self._record(recorder), self.root, self.cells, recorder)  # noqa: B023
                self.has_users_code |= bool(tracer.watch.users_code)
                if not tracer.outdated:
                    return tracer
                self.add_cells(tracer.outdated)

    def is_known(self, tracer: Tracer) -> bool:
        """A path must give the same trace each time, or something that no guard sees has changed."""
        for path in self.paths:
            if path.trace.branches == tracer.trace.branches:
                if call := tracer.trace.difference(path.trace):
                    what = "depends on something that changes out of sight"
                    raise Hopeless(what, "keep it in an attribute", call.line)
                return True
        return False

    def trace_and_run(self) -> None:
        """Even the traced call is then replayed, so that no result depends on when tracing happens."""
        with ALONE:
            tracer = self.trace()
            is_new = not self.is_known(tracer)
            if is_new:
                self._admit(tracer)
            expected = self._plain_call(tracer) if is_new and tracer.watch.users_code else None
            if not self.backend.run():
                raise Untraceable("took a branch that rounding decides", "avoid it", self._fork(tracer))
            self.store()
            tracer.add_to_state()
            if expected and not _agree(*expected, self.results, _values(tracer)):
                tracer.rewind()
                remedy = "make it independent of the types of its numbers"
                raise Hopeless("gives other results when it is traced", remedy)
            if tracer.additions:
                self.add_cells([])

    def _admit(self, tracer: Tracer) -> None:
        self.traces += 1
        if len(self.paths) == MOST_PATHS:
            what = f"takes more than {MOST_PATHS} different paths"
            raise Hopeless(what, "use torch.where or tensor indices", self._fork(tracer))
        if self.traces > FREE_TRACES + self.calls / CALLS_A_TRACE:
            name = next((slot.name for slot, _ in tracer.additions), self.replaced)
            what = f"keeps replacing {name or 'objects that it uses'}"
            raise Hopeless(what, "change its numbers and tensors in place", tracer.watch.line_of(name or ""))
        self.backend.add(tracer.trace)
        self.paths.append(tracer)
        tracer.add_guards(self.guards)

    def _fork(self, tracer: Tracer) -> str | None:
        """The line at which this path leaves the nearest known one."""
        branches = tracer.trace.branches
        shared = [sum(takewhile(bool, map(eq, branches, path.trace.branches))) for path in self.paths]
        return branches[min(max(shared, default=0), len(branches) - 1)][0] if branches else None

    def _record(self, recorder: Recorder) -> None:
        metrics, *results = self.function()
        device, names = self.backend.device, tuple(sorted(metrics))
        with recorder.pause():
            self.results = self.results or [
                torch.zeros(x.shape, dtype=x.dtype, device=x.device) for x in results
            ]
            if [(x.shape, x.dtype) for x in results] != [(x.shape, x.dtype) for x in self.results]:
                raise Hopeless("returns tensors of changing shapes", "keep them the same")
            if names and names not in self.tallies:
                self.tallies[names] = Tally(
                    names, torch.zeros(len(names) + 1, dtype=torch.float64, device=device)
                )
        for place, result in zip(self.results, results, strict=True):
            place.copy_(result.detach())
        if names:
            values = [
                as_tensor(value, device).detach().float().mean() for value in (*map(metrics.get, names), 1)
            ]
            self.tallies[names].sums.add_(torch.stack(values))

    def _plain_call(self, tracer: Tracer) -> tuple[list[Tensor], list[Any], list[Any]]:
        """The results of untraced Python, and the state before and after it."""
        before = _values(tracer)
        try:
            _, *results = self.function()
            return [result.detach().clone() for result in results], before, _values(tracer)
        finally:
            tracer.rewind()


def _values(tracer: Tracer) -> list[Any]:
    """A copy of each number and tensor in the watched state."""
    values = (plain(slot.read()) for slot in tracer.watch.slots)
    return [
        torch.as_tensor(x).detach().to("cpu", torch.float64, copy=True)
        if (not x.is_meta if isinstance(x, Tensor) else kind_of(x))
        else None
        for x in values
    ]


def _agree(
    results: list[Tensor], before: list[Any], after: list[Any], got: list[Tensor], state: list[Any]
) -> bool:
    """Loosely, since Adam turns the rounding of a gradient that should be zero into a whole step."""
    compared = [(a.double(), b.double(), 0) for a, b in zip(results, got, strict=True)]
    compared += [
        (a, b, c)
        for a, b, c in zip(after, state, before, strict=True)
        if all(x is not None and x.shape == np.shape(a) for x in (a, b, c)) and not a.equal(c)
    ]
    # Its share of the elements, among the results and among the state, that miss by over 5% of their change.
    misses = [((a - b).abs() > 0.05 * (a - c).abs() + 1e-5 * a.abs()).sum().item() for a, b, c in compared]
    groups = (slice(len(results)), slice(len(results), None))
    return all(
        sum(misses[group]) <= math.ceil(0.25 * sum(a.numel() for a, _, _ in compared[group]))
        for group in groups
    )
