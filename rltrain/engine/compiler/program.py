"""A schedule with its memory and its machine code, as rows of a tape."""

import ctypes
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rltrain.base.spec import Array
from rltrain.engine.compiler import kernels
from rltrain.engine.compiler.graph import Node
from rltrain.engine.compiler.kernels import Kernel
from rltrain.engine.compiler.layout import Scratch, Strided
from rltrain.engine.compiler.lower import lower
from rltrain.engine.compiler.runtime import DONE, FAILED, NO_DENORMALS, NO_PATH, OTHERWISE, SHARES
from rltrain.engine.compiler.schedule import SKIP, Launch, Schedule
from rltrain.engine.tracing.record import Trace, mark

CACHE_LINE = 64
SMALLEST_SHARE = 25_000  # cycles; less work would not repay handing it to another core
Callback = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 4)


class Program:
    def __init__(self, trace: Trace, bfloat16: bool, threads: int) -> None:
        self.graph = graph = lower(trace, bfloat16)
        launches = Schedule(graph).launches
        self.offsets, size = _allocate(launches)
        self.arena = torch.zeros(size + CACHE_LINE, dtype=torch.uint8)
        self.error: BaseException | None = None
        self.kept: list[Any] = []  # what the rows point to
        functions = iter(kernels.addresses([kernel for kernel, *_ in launches if isinstance(kernel, Kernel)]))
        rows = []
        for kernel, buffers, cycles in launches:
            if isinstance(kernel, Node):
                function = kernel.arg.bind([self._tensor(buffer) for buffer in buffers])
                rows.append(self._python(function, is_guard=kernel in graph.checks))
                continue
            pointers = np.array([self._address(buffer) for buffer in buffers], np.int64)
            self.kept.append(pointers)
            blocks = kernel.blocks()
            shares = max(1, min(threads, blocks, int(cycles // SMALLEST_SHARE)))
            state = {buffer.memory.data_ptr() for buffer in buffers if isinstance(buffer.memory, Tensor)}
            mode = NO_DENORMALS if not trace.is_exact or state & trace.moments else 0
            rows.append([next(functions), pointers.ctypes.data, blocks, shares, mode, 0])

        steps = [launch.kernel for launch in launches]
        guards = [i for i, step in enumerate(steps) if isinstance(step, Kernel) and step.kind == "guard"]
        skips = [rows[i] for i in guards if steps[i].arg == SKIP]
        guards = [i for i in guards if steps[i].arg != SKIP]
        guards += [i for i, step in enumerate(steps) if isinstance(step, Node) and step in graph.checks]
        draws = [i for i, step in enumerate(steps) if isinstance(step, Node) and step in graph.draws]
        rows.append([DONE, 0, 0, 0, 0, 0])
        late = [rows[i] for i in guards if draws and i > draws[0]]
        if late:  # such a guard fails to a last row, which takes back the numbers that were drawn
            rows.insert(draws[0], self._python(lambda: setattr(self, "undo", mark(trace.generators))))
            rows.append(self._python(lambda: self.undo()))  # type: ignore[attr-defined]
        for i, row in enumerate(rows):
            row[OTHERWISE] = i + 2 if any(row is skip for skip in skips) else len(rows)
        for row in late:
            row[OTHERWISE] = len(rows) - 1
        self.rows = np.array(rows, np.int64)
        self.threads = int(self.rows[:, SHARES].max())

    def _address(self, buffer: Strided) -> int:
        memory = buffer.memory
        start = (
            memory.data_ptr() if isinstance(memory, Tensor) else self.arena.data_ptr() + self.offsets[memory]
        )
        return start + buffer.offset * buffer.dtype.itemsize

    def _tensor(self, buffer: Strided) -> Tensor:
        memory = buffer.memory
        flat = memory if isinstance(memory, Tensor) else self.arena[self.offsets[memory] :].view(buffer.dtype)
        return flat.as_strided(buffer.shape, buffer.strides, flat.storage_offset() + buffer.offset)

    def _python(self, function: Callable[[], Any], is_guard: bool = False) -> list[int]:
        def call(*_: int) -> int:
            try:
                function()
            except BaseException as error:  # it cannot pass through compiled code
                if is_guard and isinstance(error, Exception):
                    return NO_PATH  # the update then meets it in plain PyTorch, where it may be caught
                self.error = error
                return FAILED
            return DONE

        self.kept.append(callback := Callback(call))
        return [ctypes.cast(callback, ctypes.c_void_p).value or 0, 0, 1, 1, 0, 0]


def tape(programs: Sequence[Program]) -> Array:
    """Tries one program after the other."""
    rows = np.concatenate([*(program.rows for program in programs), [[NO_PATH, 0, 0, 0, 0, 0]]])
    start = 0
    for program in programs:
        rows[start : start + len(program.rows), OTHERWISE] += start
        start += len(program.rows)
    return rows


def _allocate(launches: list[Launch]) -> tuple[dict[Scratch, int], int]:
    """Memory that is done with is used again at once, while it is still in the cache."""
    last = {
        buffer.memory: i
        for i, launch in enumerate(launches)
        for buffer in launch.buffers
        if isinstance(buffer.memory, Scratch)
    }
    offsets: dict[Scratch, int] = {}
    free, end = defaultdict[int, list[int]](list), 0
    for i, launch in enumerate(launches):
        used = dict.fromkeys(buffer.memory for buffer in launch.buffers if isinstance(buffer.memory, Scratch))
        sizes = {scratch: -(-scratch.size // CACHE_LINE) * CACHE_LINE for scratch in used}
        for scratch, size in sizes.items():
            if scratch not in offsets:
                offsets[scratch], end = (free[size].pop(), end) if free[size] else (end, end + size)
        for scratch, size in sizes.items():
            if last[scratch] == i:
                free[size].append(offsets[scratch])
    return offsets, end
