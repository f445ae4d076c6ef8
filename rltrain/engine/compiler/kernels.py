"""Kernels: loop nests with fixed shapes and strides, described as plain data and written as LLVM assembly.

A kernel runs the blocks `start` up to `stop` of its outermost loop, so that threads can share it. No result
depends on how they do, since a sum is never split.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from rltrain.engine.compiler import llvm
from rltrain.engine.compiler.graph import Shape, neutral
from rltrain.engine.compiler.llvm import LANES, REGISTERS, LlvmFunction, Value
from rltrain.engine.compiler.maths import elementwise, join

TILE_REGISTERS = 4 if REGISTERS == 32 else 2  # across a row of a product's tile
SUMS = REGISTERS * 3 // 4  # the registers that a tile's sums take
CACHED = 2**17  # numbers that stay in a core's own cache

Position = dict[int, Value]  # along each axis


class Access(NamedTuple):
    slot: int  # among the kernel's pointers
    strides: Shape  # along each loop
    indexed: Shape = ()  # along each computed index


class Instruction(NamedTuple):
    """An operation on the results of earlier steps. A kernel's last step is a store."""

    op: str
    dtype: torch.dtype
    srcs: tuple[int, ...] = ()
    arg: Any = None


class Kernel(NamedTuple):
    """`kind` is map, transpose, scatter, reduce, product or guard."""

    kind: str
    shape: Shape = ()
    axis: int | None = None  # the one that is vectorised
    steps: tuple[Instruction, ...] = ()
    # transpose: the axis of the store's vectors. scatter: whether it adds. reduce: its operation and axes.
    # product: the axis of the tile's rows, the depths, the dtype, and the operands along `axis` and the rows.
    arg: Any = None

    def loops(self) -> list[tuple[int, int]]:
        """Each loop's axis and the width of its blocks, outermost first. A width of 0 means scalars."""
        widths = {} if self.axis is None else {self.axis: LANES}
        if self.kind == "transpose":
            widths = {self.arg: LANES} | widths
        elif self.axis is not None and self.kind == "product":
            columns = min(self.shape[self.axis], TILE_REGISTERS * LANES)
            rows, most = self.shape[self.arg[0]], min(8, SUMS // math.ceil(columns / LANES))
            # Tiles of even height, since a low one waits for its own sums.
            widths = {self.axis: columns, self.arg[0]: math.ceil(rows / math.ceil(rows / most))}
            if self._has_large_rows():
                widths = dict(reversed(widths.items()))
        elif self.axis is not None and self.kind == "reduce" and len(self.steps) < 8:
            widths = {self.axis: 4 * LANES}  # several sums at once hide an addition's latency
        strides, reduced = self.steps[-1].arg.strides, self.arg[1] if self.kind == "reduce" else ()
        plain = [axis for axis, size in enumerate(self.shape) if size > 1 and axis not in widths]
        plain.sort(key=lambda axis: 0 if self.kind == "scatter" else -strides[axis])
        return [loop for loop in (*((axis, 0) for axis in plain), *widths.items()) if loop[0] not in reduced]

    def _has_large_rows(self) -> bool:
        """Of a product. Those are then passed once, and each thread takes its own."""
        assert self.axis is not None
        rows, columns, depth = self.shape[self.arg[0]], self.shape[self.axis], math.prod(self.arg[1])
        return columns * depth <= CACHED < rows * max(columns, depth)

    def blocks(self) -> int:
        """How many pieces threads may share."""
        axis, width = next(iter(self.loops()), (None, 0))
        return 1 if axis is None else math.ceil(self.shape[axis] / (width or 1))


class KernelWriter:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.code = kernel, LlvmFunction()
        accesses = [step.arg for step in kernel.steps if isinstance(step.arg, Access)]
        if kernel.kind == "product":
            accesses += kernel.arg[3:]
        self.pointers = {access.slot: self.code.pointer(access.slot) for access in accesses}
        result = self.code.const(0)
        if kernel.kind == "guard":
            result = self.evaluate({}, 0)[-1].op("xor", 1).to(torch.int64)
        else:
            self.nest(kernel.loops(), {}, {}, getattr(self, kernel.kind), shared=True)
        self.code.lines.append(f"ret {result}")

    def nest(
        self,
        loops: list[tuple[int, int]],
        at: Position,
        widths: dict[int, int],
        body: Any,
        shared: bool = False,
    ) -> None:
        """Whole blocks in a loop, and then a narrower one for what is left."""
        if not loops:
            return body(at, widths)
        code, (axis, width) = self.code, loops[0]
        whole, rest = divmod(self.kernel.shape[axis], width or 1)

        def block(first: Value, size: int) -> None:
            self.nest(loops[1:], at | {axis: first}, widths | {axis: size}, body)

        def whole_blocks(start: Any = 0, stop: Any = whole) -> None:
            code.loop(start, stop, lambda index: block(index * (width or 1), width))

        if whole and shared and self.kernel.blocks() > 1:
            code.when(code.start < whole, lambda: whole_blocks(code.start, code.stop.clamp(0, whole)))
        elif whole:
            whole_blocks()
        if rest and shared:
            code.when(code.stop > whole, lambda: block(code.const(whole * width), rest))
        elif rest:
            block(code.const(whole * width), rest)

    def map(self, at: Position, widths: dict[int, int]) -> None:
        width = widths.get(self.kernel.axis, 0)  # type: ignore[arg-type]
        self.store(at, self.evaluate(at, width)[self.kernel.steps[-1].srcs[0]].widen(width), self.kernel.axis)

    def scatter(self, at: Position, widths: dict[int, int]) -> None:
        store, values = self.kernel.steps[-1], self.evaluate(at, 0)
        value, *indices = (values[src] for src in store.srcs)
        address = self.address(store.arg, store.dtype, self.offset(store.arg, at, indices))
        self.code.store(address, self.code.load(address, store.dtype) + value if self.kernel.arg else value)

    def transpose(self, at: Position, widths: dict[int, int]) -> None:
        """Loads vectors along one axis and stores them along another, by way of perfect shuffles."""
        along, across, result = self.kernel.axis, self.kernel.arg, self.kernel.steps[-1].srcs[0]
        assert along is not None
        columns, count = widths[along], widths[across]
        lines = [self.evaluate(at | {across: at[across] + i}, columns)[result] for i in range(count)]
        lanes, count = 1 << (columns - 1).bit_length(), 1 << (count - 1).bit_length()
        lines = [line.shuffle(line, [min(i, columns - 1) for i in range(lanes)]) for line in lines]
        lines += lines[-1:] * (count - len(lines))
        for _ in range(count.bit_length() - 1):
            picks = [i // 2 + lanes * (i % 2) for i in range(2 * lanes)]
            pairs = zip(lines[: len(lines) // 2], lines[len(lines) // 2 :], strict=True)
            halves = [picks] if 2 * lanes <= LANES else [picks[:lanes], picks[lanes:]]
            lines, lanes = [a.shuffle(b, half) for a, b in pairs for half in halves], len(halves[0])
        for column in range(columns):
            line, first = lines[column * count // lanes], column * count % lanes
            self.store(
                at | {along: at[along] + column},
                line.shuffle(line, range(first, first + widths[across])),
                across,
            )

    def reduce(self, at: Position, widths: dict[int, int]) -> None:
        code, (_, shape, axis, steps, (how, reduced)) = self.code, self.kernel
        result = steps[-1].srcs[0]
        dtype = steps[result].dtype
        start = code.const(neutral(how, dtype), dtype)

        def over(axes: Sequence[tuple[int, int, int, int]], at: Position, total: Value) -> Value:
            if not axes:
                return elementwise(how, self.evaluate(at, total.width)[result].widen(total.width), total)
            each, first, count, stride = axes[0]
            inner = lambda i, total: [over(axes[1:], at | {each: i * stride + first}, total)]  # noqa: E731
            return code.loop(0, count, inner, [total])[0]

        others = [(each, 0, shape[each], 1) for each in reduced if each != axis]
        if axis not in reduced:
            return self.store(at, over(others, at, start.widen(widths[axis])), axis)  # type: ignore[index]
        assert axis is not None
        width = 4 * LANES if shape[axis] >= 32 * LANES else LANES
        (whole, rest), totals = divmod(shape[axis], width), []
        for first, count, size in ((0, whole, width), (whole * width, 1, rest)):
            if count and size:
                totals.append(
                    _across(how, over([*others, (axis, first, count, size)], at, start.widen(size)))
                )
        self.store(at, totals[0] if len(totals) == 1 else elementwise(how, *totals), None)

    def product(self, at: Position, widths: dict[int, int]) -> None:
        """A tile of sums stays in registers. BLAS would spend much of its time packing the matrices."""
        code, axis, (across, depths, dtype, vectors, scalars) = self.code, self.kernel.axis, self.kernel.arg
        assert axis is not None
        rows = [at | {across: at[across] + i} for i in range(widths[across])]
        parts = [(first, min(LANES, widths[axis] - first)) for first in range(0, widths[axis], LANES)]
        corners = [self.address(operand, dtype, self.offset(operand, at)) for operand in (vectors, scalars)]
        result = torch.float32 if dtype == torch.int32 else dtype

        def summed(level: int, starts: list[str], sums: Sequence[Value]) -> list[Value]:
            if level == len(depths):
                return add_products(starts[0], starts[1], sums)

            def step(k: Value, *sums: Value) -> list[Value]:
                moved = [
                    code.address(start, dtype, k * operand.indexed[level])
                    for start, operand in zip(starts, (vectors, scalars), strict=True)
                ]
                return summed(level + 1, moved, sums)

            return code.loop(0, depths[level], step, sums)

        def add_products(line: str, column: str, sums: Sequence[Value]) -> list[Value]:
            xs = [
                code.load(code.address(line, dtype, code.const(first)), dtype, size) for first, size in parts
            ]
            places = (
                code.address(column, dtype, code.const(i * scalars.strides[across])) for i in range(len(rows))
            )
            pairs = ((w, x) for w in (code.load(place, dtype) for place in places) for x in xs)
            return [_multiply_add(*pair, total) for pair, total in zip(pairs, sums, strict=True)]

        zeros = [code.const(0, result).widen(size) for _ in rows for _, size in parts]
        sums = summed(0, corners, zeros)
        for (row, (first, size)), total in zip(itertools.product(rows, parts), sums, strict=True):
            place = row | {axis: at[axis] + first}
            self.store(place, self.evaluate(place, size, total)[self.kernel.steps[-1].srcs[0]], axis)

    def evaluate(self, at: Position, width: int, product: Any = None) -> list[Value]:
        """Every step but the store. What is the same for all lanes stays a scalar."""
        code, axis = self.code, self.kernel.axis
        values: list[Value] = []
        for op, dtype, sources, arg in self.kernel.steps[:-1]:
            srcs = [values[src] for src in sources]
            if op == "load":
                values.append(self.load(arg, dtype, self.offset(arg, at, srcs), width))
            elif op == "iota":
                first, step = self.offset(Access(0, arg[1]), at) + arg[0], 0 if axis is None else arg[1][axis]
                values.append(first + code.const([i * step for i in range(width)]) if step else first)
            elif op in ("const", "product"):
                values.append(product if op == "product" else code.const(arg, dtype))
            else:
                values.append(srcs[0].to(dtype) if op == "cast" else elementwise(op, *srcs))
        return values

    def offset(self, access: Access, at: Position, indices: Sequence[Value] = ()) -> Value:
        terms = [at[axis] * stride for axis, stride in enumerate(access.strides) if stride and axis in at]
        terms += [index * stride for index, stride in zip(indices, access.indexed, strict=False)]
        return sum(terms[1:], terms[0]) if terms else self.code.const(0)

    def address(self, access: Access, dtype: torch.dtype, offset: Value) -> str:
        return self.code.address(self.pointers[access.slot], dtype, offset)

    def load(self, access: Access, dtype: torch.dtype, offset: Value, width: int) -> Value:
        stride = 0 if self.kernel.axis is None else access.strides[self.kernel.axis]
        if not offset.width and stride in (0, 1):
            return self.code.load(self.address(access, dtype, offset), dtype, width * stride)
        places = (self.address(access, dtype, offset.lane(i) + i * stride) for i in range(width))
        return join([self.code.load(place, dtype) for place in places])

    def store(self, at: Position, value: Value, axis: int | None) -> None:
        access, value = self.kernel.steps[-1].arg, value.to(self.kernel.steps[-1].dtype)
        offset, stride = self.offset(access, at), 1 if axis is None else access.strides[axis]
        for i, part in enumerate([value] if stride == 1 else map(value.lane, range(value.width))):
            self.code.store(self.address(access, value.dtype, offset + i * stride), part)


def _across(how: str, x: Value) -> Value:
    """Reduces a vector's lanes to one number."""
    if x.width == 1:
        return x.lane(0)
    half = 1 << (x.width - 1).bit_length() - 1
    low, high = x.shuffle(x, range(half)), x.shuffle(x, range(half, x.width))
    if low.width == high.width:
        return _across(how, elementwise(how, low, high))
    return elementwise(how, _across(how, low), _across(how, high))


def _multiply_add(scalar: Value, vector: Value, total: Value) -> Value:
    if vector.dtype != torch.int32:
        return scalar.fma(vector, total)
    # Each int32 holds two bfloat16s.
    code = total.code
    pairs = [f"<32 x bfloat> {code.emit(f'bitcast {x} to <32 x bfloat>')}" for x in scalar.beside(vector)]
    return code.call("llvm.x86.avx512bf16.dpbf16ps.512", torch.float32, LANES, total, *pairs)


_compiled: dict[Kernel, int] = {}


def addresses(kernels: Sequence[Kernel]) -> list[int]:
    """Compiles those that this process has not seen yet."""
    if new := [kernel for kernel in dict.fromkeys(kernels) if kernel not in _compiled]:
        _compiled.update(zip(new, llvm.assemble([KernelWriter(kernel).code for kernel in new]), strict=True))
    return [_compiled[kernel] for kernel in kernels]
