"""A Python function of tensors that is replayed from its traces, one for each path through it."""

from collections.abc import Callable
from itertools import takewhile
from operator import eq
from typing import Any, Protocol

import torch
from torch import Tensor

from rltrain.agents.updater import Total
from rltrain.engine.tracing.numbers import as_tensor
from rltrain.engine.tracing.record import NeverTraceable, Trace, Untraceable
from rltrain.engine.tracing.recorder import OpRecorder
from rltrain.engine.tracing.slots import Guards, Slot, can_be_cell, cell_for
from rltrain.engine.tracing.tracer import ALONE, Cells, Tracer
from rltrain.engine.verify import Outcome, agree, copied, run_in_pytorch

MOST_PATHS = 12
# Beyond the first few, a new trace must repay itself over many calls.
FREE_TRACES, CALLS_A_TRACE = 32, 2000
FIRST_RECHECK = 64  # calls


class Backend(Protocol):
    """Runs traces."""

    device: torch.device
    simplify: Any  # for the recorder
    rounding: float  # how far an operation's result may be from PyTorch's, relative to its size

    def add(self, trace: Trace) -> None: ...
    def clear(self) -> None: ...

    def run(self) -> bool:
        """The trace whose guards hold. False, with nothing changed, if there is none."""


class TracedFunction:
    """`function()` returns metrics and then tensors, which are left in `results`.

    Its state must be within reach of `root`. A method that raises `Untraceable` has changed nothing.
    """

    recheck_every = 8192  # calls, at most

    def __init__(self, function: Callable[[], tuple[Any, ...]], root: Any, backend: Backend) -> None:
        self.function, self.root, self.backend = function, root, backend
        self.paths: list[Tracer] = []
        self.guards = Guards()
        self.cells: Cells = {}
        self.tallies: dict[tuple[str, ...], Tensor] = {}  # by the metrics' names: their sums, and the calls
        self.tally: Tensor | None = None  # that of the last trace
        self.results: list[Tensor] = []
        self.has_users_code = False
        self.calls = self.traces = 0
        self.replaced: str | None = None  # the name of what last outdated the traces
        self.next_check = FIRST_RECHECK  # the call at which the user's code is traced again

    def __call__(self) -> None:
        self.calls += 1
        if not (self.has_users_code or self.cells):  # as a shipped policy is, at each step of an env
            if not self.backend.run():
                self.trace_and_run()
        elif self.is_due:
            self.next_check = self.calls + min(4 * self.calls, self.recheck_every)
            self.trace_and_run()
        elif self.load() and self.backend.run():
            self.store()
        else:
            self.trace_and_run()

    @property
    def is_due(self) -> bool:
        """Whether it is time to see that the user's code still gives the same trace."""
        return self.has_users_code and self.calls >= self.next_check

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
        for names, tensor in self.tallies.items():
            *sums, count = tensor.tolist()
            tensor.zero_()
            totals += [(name, total, count) for name, total in zip(names, sums, strict=True) if count]
        return totals

    def trace(self) -> Tracer:
        """Of the path that the next call takes."""
        root = (self.root, self.function)
        with ALONE:
            while True:
                self.load()
                recorder = OpRecorder(self.backend.device, self.backend.simplify)
                tracer = Tracer(lambda: self._record(recorder), root, self.cells, recorder)  # noqa: B023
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
                    raise NeverTraceable(what, "keep it in an attribute", call.line)
                return True
        return False

    def trace_and_run(self) -> None:
        """Even the traced call is then replayed, so that no result depends on when tracing happens."""
        with ALONE:
            tracer = self.trace()
            if not self.is_known(tracer):
                self._admit(tracer)
                if tracer.watch.users_code:
                    self._verify(tracer)
            if not self.backend.run():
                raise Untraceable("took a branch that rounding decides", "avoid it", self._fork(tracer))
            self.store()
            tracer.add_to_state()
            if tracer.additions:
                self.add_cells([])

    def _admit(self, tracer: Tracer) -> None:
        self.traces += 1
        if len(self.paths) == MOST_PATHS:
            what = f"takes more than {MOST_PATHS} different paths"
            raise NeverTraceable(what, "use torch.where or tensor indices", self._fork(tracer))
        if self.traces > FREE_TRACES + self.calls / CALLS_A_TRACE:
            name = next((slot.name for slot, _ in tracer.additions), self.replaced)
            what = f"keeps replacing {name or 'objects that it uses'}"
            raise NeverTraceable(
                what, "change its numbers and tensors in place", tracer.watch.line_of(name or "")
            )
        self.backend.add(tracer.trace)
        self.paths.append(tracer)
        tracer.add_guards(self.guards)

    def _fork(self, tracer: Tracer) -> str | None:
        """The line at which this path leaves the nearest known one."""
        branches = tracer.trace.branches
        shared = [sum(takewhile(bool, map(eq, branches, path.trace.branches))) for path in self.paths]
        return branches[min(max(shared, default=0), len(branches) - 1)][0] if branches else None

    def _record(self, recorder: OpRecorder) -> None:
        metrics, *results = self.function()
        device, names = self.backend.device, tuple(sorted(metrics))
        with recorder.pause():
            self.results = self.results or [
                torch.zeros(x.shape, dtype=x.dtype, device=x.device) for x in results
            ]
            if [(x.shape, x.dtype) for x in results] != [(x.shape, x.dtype) for x in self.results]:
                raise NeverTraceable("returns tensors of changing shapes", "keep them the same")
            if names and names not in self.tallies:
                self.tallies[names] = torch.zeros(len(names) + 1, dtype=torch.float64, device=device)
        for place, result in zip(self.results, results, strict=True):
            place.copy_(result.detach())
        self.tally = self.tallies.get(names)
        if self.tally is not None:
            self.tally.add_(_metric_row(metrics, device))

    def _verify(self, tracer: Tracer) -> None:
        """Compares the trace with a plain call. Both are taken back."""
        generator = torch.Generator().manual_seed(0)

        def traced(run: Callable[[], bool]) -> Outcome | None:
            with tracer.taken_back():
                if self.tally is not None:
                    self.tally.zero_()
                if not run():
                    return None
                self.store()
                tracer.add_to_state()
                row = None if self.tally is None else self.tally.float()
                return list(map(copied, [*self.results, row, *tracer.state()]))

        def rerun(times: float) -> Outcome | None:
            return traced(lambda: run_in_pytorch(tracer.trace, times * self.backend.rounding, generator))

        with tracer.taken_back():
            metrics, *results = self.function()
            row = _metric_row(metrics, self.backend.device) if metrics else None
            expected = list(map(copied, [*results, row, *tracer.state()]))
        actual = traced(self.backend.run)
        if actual and not agree(expected, actual, rerun):
            remedy = "make it independent of the types of its numbers"
            raise NeverTraceable("gives other results when it is traced", remedy)


def _metric_row(metrics: dict[str, Any], device: torch.device) -> Tensor:
    values = [*(metrics[name] for name in sorted(metrics)), 1]
    return torch.stack([as_tensor(value, device).detach().float().mean() for value in values])
