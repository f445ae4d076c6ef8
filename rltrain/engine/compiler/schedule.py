"""From a graph to kernels: each one's vector axis, and the layout of its result.

Batches are laid out with their rows side by side, and each kernel follows its inputs. So nearly every loop
runs along the batch, whatever the number of features.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from rltrain.engine.compiler.fusion import Computation, Fusion
from rltrain.engine.compiler.graph import Map, Node, Shape
from rltrain.engine.compiler.kernels import Access, Instruction, Kernel
from rltrain.engine.compiler.layout import (
    Scratch,
    Strided,
    inner_axis,
    long_axes,
    new_buffer,
    vector_count,
    widest_axis,
)
from rltrain.engine.compiler.llvm import LANES

LONGEST_EPILOGUE = 12  # steps after a product, which are written out for every register of its tile
SKIP = "skip"  # for a guard that only decides whether the next launch is made
LONGEST_SUM = 4096  # terms; an exact trace adds more of them in float64
TRANSPOSING = 0.3  # cycles an element
ONE_VECTOR = 1.25  # times as slow is a tile of that width, which needs a load for each multiplication


class Launch(NamedTuple):
    kernel: Kernel | Node  # or a call, whose buffers are its inputs and then its results
    buffers: list[Strided]
    cycles: float = 0


class LoopBody:
    """The steps of one loop, down to nodes that are in memory."""

    def __init__(self, buffers: dict[Node, Strided], shape: Shape) -> None:
        self.stored, self.shape = buffers, shape
        self.steps: list[Instruction] = []
        self.buffers: list[Strided] = []
        self.products: list[tuple[Node, Map]] = []
        self.seen: dict[tuple[Node, Map], int] = {}

    def add(self, node: Node, where: Map) -> int:
        if (node, where) not in self.seen:
            if node.op == "view":
                return self.add(node.srcs[0], where.then(node.arg))
            self.steps.append(self._step(node, where))
            self.seen[node, where] = len(self.steps) - 1
        return self.seen[node, where]

    def access(self, buffer: Strided, indexed: Shape = ()) -> Access:
        self.buffers.append(buffer)
        return Access(len(self.buffers) - 1, buffer.strides, indexed)

    def indexing(
        self, buffer: Strided, indices: Sequence[Node], where: Map
    ) -> tuple[tuple[int, ...], Access]:
        """Indices that only count along a loop become strides."""
        srcs, indexed, strides, offset = [], [], [0] * len(self.shape), buffer.offset
        for index, stride in zip(indices, buffer.strides, strict=True):
            base, at = (index.srcs[0], where.then(index.arg)) if index.op == "view" else (index, where)
            if base.op == "iota":
                first, steps = at.in_memory((stride,))
                offset, strides = offset + first, [a + b for a, b in zip(strides, steps, strict=True)]
            else:
                srcs.append(self.add(index, where))
                indexed.append(stride)
        return tuple(srcs), self.access(
            buffer._replace(strides=tuple(strides), offset=offset), tuple(indexed)
        )

    def cycles(self, axis: int | None) -> float:
        """A rough price of running along this axis."""
        if axis is None:
            return math.prod(self.shape) * len(self.steps)
        return vector_count(self.shape, axis) * (len(self.steps) + LANES * self.strided(axis))

    def strided(self, axis: int) -> int:
        """How many accesses go lane by lane."""
        return sum(buffer.strides[axis] not in (0, 1) for buffer in self.buffers)

    def _step(self, node: Node, where: Map) -> Instruction:
        if node in self.stored:
            return Instruction("load", node.dtype, (), self.access(self.stored[node].view(where)))
        if node.op == "const":
            return Instruction("const", node.dtype, (), node.arg)
        if node.op == "iota":
            return Instruction("iota", node.dtype, (), where.in_memory((1,)))
        if node.op == "matmul":
            self.products.append((node, where))
            return Instruction("product", node.dtype)
        if node.op == "gather":
            return Instruction(
                "load", node.dtype, *self.indexing(_held(node.srcs[0], self.stored), node.srcs[1:], where)
            )
        return Instruction(node.op, node.dtype, tuple(self.add(src, where) for src in node.srcs))


class Schedule:
    def __init__(self, graph: Computation) -> None:
        fusion, self.is_exact = Fusion(graph), graph.is_exact
        self.launches: list[Launch] = []
        self.buffers = {
            leaf: Strided(leaf.arg, leaf.dtype, leaf.shape, (1,))
            for leaf in fusion.reads
            if leaf.op == "leaf"
        }
        self.transposed: dict[tuple[Node, int], Strided] = {}
        places = [
            Strided(leaf.arg, leaf.dtype, leaf.shape, (1,)).view(where) for _, leaf, where in fusion.outputs
        ]
        pairs = list(zip(fusion.outputs, places, strict=True))
        direct = {output.value: place for output, place in pairs if fusion.in_place(output)}
        for node in fusion.kernels:
            self._compute(node, direct.get(node))
        for output, place in pairs:
            if self.buffers[output.value] is not place:
                self._map(output.value, place)

    def _compute(self, node: Node, place: Strided | None) -> None:
        if node.op == "guard":
            self._guard(node.srcs[0])
        elif node.op == "call":
            inputs = [self._in_memory(src) for src in node.srcs]
            results = [new_buffer(dtype, shape, widest_axis(shape)) for dtype, shape in node.arg.results]
            if node.arg.breaks_ties:
                _, indices, has_ties = node.srcs
                self._map(indices, results[1])
                self._guard(has_ties, SKIP)
            self.launches.append(Launch(node, inputs + results))
            for index, result in enumerate(results):
                self.buffers[Node("result", result.dtype, result.shape, [node], index)] = result
        elif node.op == "reduce":
            self.buffers[node] = self._reduce(node)
        elif node.op == "overlay":
            self.buffers[node] = self._overlay(node, place)
        elif node.op == "scatter":
            self.buffers[node] = self._scatter(node, place)
        elif node.op in ("copy", "gather"):
            value = node.srcs[0] if node.op == "copy" else node
            self.buffers[node] = self._map(value, place or new_buffer(node.dtype, node.shape, _inner(node)))
        elif node.op != "result":
            self.buffers[node] = self._map(node, place)

    def _guard(self, holds: Node, otherwise: str | None = None) -> None:
        body = self._body(holds)
        self._launch(
            "guard", body, None, len(body.steps) - 1, Strided(Scratch(1), torch.bool, (), ()), otherwise
        )

    def _body(self, value: Node, products: bool = False) -> LoopBody:
        """Unless `products`, those inside it are computed first."""
        body = LoopBody(self.buffers, value.shape)
        body.add(value, Map.identity(value.shape))
        if body.products and not products:
            for product, _ in body.products:
                self._compute(product, None)
            return self._body(value)
        return body

    def _launch(
        self, kind: str, body: LoopBody, axis: int | None, result: int, place: Strided, arg: Any = None
    ) -> Strided:
        cycles = body.cycles(axis)
        if kind == "product":
            cycles += vector_count(body.shape, axis) * math.prod(arg[1])
        strides = tuple(
            stride if size > 1 else 0 for size, stride in zip(place.shape, place.strides, strict=True)
        )
        store = Instruction("store", place.dtype, (result,), body.access(place._replace(strides=strides)))
        self.launches.append(
            Launch(Kernel(kind, body.shape, axis, (*body.steps, store), arg), body.buffers, cycles)
        )
        return place

    def _map(self, value: Node, place: Strided | None) -> Strided:
        if done := self._product(value, place):
            return done
        body = self._body(value)
        result, stored = len(body.steps) - 1, inner_axis(place) if place else None
        loaded = (
            inner_axis(body.buffers[-1]._replace(shape=body.shape)) if body.steps[-1].op == "load" else None
        )
        crosses = stored is not None and loaded is not None and loaded != stored
        if place and crosses and not any(buffer.strides[loaded or 0] for buffer in body.buffers[:-1]):
            return self._launch("transpose", body, loaded, result, place, stored)

        def cycles(axis: int) -> float:
            if place is not None and axis != stored:  # the store goes lane by lane
                return body.cycles(axis) + LANES * vector_count(body.shape, axis)
            return body.cycles(axis)

        axis = min(long_axes(body.shape), key=cycles, default=None)
        return self._launch("map", body, axis, result, place or new_buffer(value.dtype, value.shape, axis))

    def _reduce(self, node: Node) -> Strided:
        (terms,) = node.srcs
        is_long = node.arg == "add" and terms.size > LONGEST_SUM * node.size
        if self.is_exact and is_long and node.dtype == torch.float32:
            terms = terms.to(torch.float64)
        body = self._body(terms)
        reduced = tuple(axis for axis in long_axes(body.shape) if node.shape[axis] == 1)
        across_lanes = dict.fromkeys(reduced, 8 * node.size)  # cycles
        axis = min(long_axes(body.shape), key=lambda axis: body.cycles(axis) + across_lanes.get(axis, 0))
        place = new_buffer(node.dtype, node.shape, widest_axis(node.shape) if axis in reduced else axis)
        return self._launch("reduce", body, axis, len(body.steps) - 1, place, (node.arg, reduced))

    def _overlay(self, node: Node, place: Strided | None) -> Strided:
        pieces = list(zip(node.srcs, node.arg, strict=True))
        if place is None:
            value, where = max(pieces, key=lambda piece: (piece[0].op != "const", piece[0].size))
            axis = min(long_axes(value.shape), key=self._body(value, products=True).cycles, default=None)
            place = new_buffer(
                node.dtype, node.shape, widest_axis(node.shape) if axis is None else where.steps[axis][0]
            )
        for value, where in pieces:
            self._map(value, place.view(where))
        return place

    def _scatter(self, node: Node, place: Strided | None) -> Strided:
        base, values, *indices = node.srcs
        for src in indices:
            self._body(src)
        place, body = self._map(base, place), self._body(values)
        result = len(body.steps) - 1
        srcs, access = body.indexing(place, indices, Map.identity(values.shape))
        steps = (*body.steps, Instruction("store", node.dtype, (result, *srcs), access))
        self.launches.append(Launch(Kernel("scatter", values.shape, None, steps, node.arg), body.buffers))
        return place

    def _product(self, value: Node, place: Strided | None) -> Strided | None:
        """A matrix product, with what little is done to its result. None if that is not what `value` is."""
        body = self._body(value, products=True)
        if len(body.products) != 1 or len(body.steps) > LONGEST_EPILOGUE or value.op == "gather":
            return None
        (node, where), last = body.products[0], len(body.products[0][0].shape) - 1
        a, b = (self._in_memory(src) for src in node.srcs)
        depth, packed = math.prod(a.shape[last:]), a.dtype != node.dtype
        is_plain = len(a.shape) == len(node.shape) and not packed
        if is_plain and a.strides[-1] == b.strides[-2] == 1 and _is_narrow(node):
            self.buffers[node] = self._dot_products(node)
            return self._map(value, place) if place or value is not node else self.buffers[node]

        # The loop along the product's rows, and the one along its columns.
        axes = [last - 1, last] if value is node else _loops_along(where, last - 1, last)
        if not axes or (packed and value.size < node.size):
            return None

        own = (last - 1, len(b.shape) - 1)  # those axes, in the operands

        def cycles(side: int) -> float:
            unit = (a, b)[side].strides[own[side]] == 1 or value.shape[axes[side]] == 1
            strided = body.strided(axes[side]) + (place is not None and place.strides[axes[side]] != 1)
            transposing = 0 if unit else TRANSPOSING * node.srcs[side].size
            summing = depth * (ONE_VECTOR if value.shape[axes[side]] <= LANES else 1)
            return vector_count(value.shape, axes[side]) * (summing + LANES * strided) + transposing

        side = min((0, 1), key=cycles)
        if value is not node and body.strided(axes[side]):
            return None
        operands = [a, b]
        operands[side] = self._along(node.srcs[side], operands[side], own[side])
        a, b = operands
        depths, *steps = _summing_loops(a.shape[last:], a.strides[last:], b.strides[last - 1 : -1], 1 - side)
        corners = (
            a._replace(strides=(*a.strides[:last], 0)),
            b._replace(strides=(*b.strides[: last - 1], 0, b.strides[-1])),
        )
        vectors, scalars = (body.access(corners[i].view(where), steps[i]) for i in (side, 1 - side))
        arg = (axes[1 - side], depths, a.dtype, vectors, scalars)
        place = place or new_buffer(value.dtype, value.shape, axes[side])
        return self._launch("product", body, axes[side], len(body.steps) - 1, place, arg)

    def _dot_products(self, node: Node) -> Strided:
        (a, b), last = node.srcs, len(node.shape) - 1
        lead = range(last - 1)
        terms = a.arrange(*lead, last - 1, None, last) * b.arrange(*lead, None, last, last - 1)
        return self._reduce(terms.sum(-1)).view(Map.along(node.shape, range(last + 1), last + 2))

    def _along(self, node: Node, buffer: Strided, axis: int) -> Strided:
        """With neighbours along `axis` side by side."""
        if buffer.strides[axis] == 1 or node.shape[axis] == 1:
            return buffer
        if (node, axis) not in self.transposed:
            self.transposed[node, axis] = self._map(node, new_buffer(node.dtype, node.shape, axis))
        return self.transposed[node, axis]

    def _in_memory(self, node: Node) -> Strided:
        base = node.srcs[0] if node.op == "view" else node
        if base.op == "call":  # it only has to come first
            return Strided(Scratch(0), torch.bool, (0,), (1,))
        if not node.size:  # a kernel's loops would run once
            return new_buffer(node.dtype, node.shape, None)
        if base not in self.buffers:  # a constant or a count
            return self._map(node, None)
        return _held(node, self.buffers)


def _inner(node: Node) -> int | None:
    """The axis that a copy or a gather puts innermost."""
    if node.arg is not None:
        return node.arg
    if node.dtype == torch.uint8 or len(node.shape) >= 4:  # an image's rows are moved whole
        return max(long_axes(node.shape), default=None)
    return widest_axis(node.shape)


def _summing_loops(sizes: Shape, a: Shape, b: Shape, leading: int) -> list[Shape]:
    """Their sizes, and both operands' strides. They walk the `leading` operand as it lies in memory."""
    loops: list[tuple[int, int, int]] = []
    for size, *strides in sorted(zip(sizes, a, b, strict=True), key=lambda loop: abs(loop[1 + leading])):
        if loops and strides == [loops[0][0] * stride for stride in loops[0][1:]]:  # two that are one
            loops[0] = (size * loops[0][0], *loops[0][1:])
        elif size > 1:
            loops.insert(0, (size, strides[0], strides[1]))
    return [tuple(loop[i] for loop in loops) for i in range(3)]


def _is_narrow(product: Node) -> bool:
    """Whether dot products beat tiles, for which an operand would have to be transposed."""
    (a, b), last = product.srcs, len(product.shape) - 1
    depth = a.shape[-1]
    tiled = min(
        vector_count(product.shape, axis) * depth + TRANSPOSING * x.size
        for axis, x in ((last - 1, a), (last, b))
    )
    return product.size * (2 * math.ceil(depth / LANES) + 8) < tiled


def _loops_along(where: Map, *axes: int) -> list[int]:
    """The loop that walks each axis of the source, if just one does, and step by step."""
    walkers = [[step for step in where.steps if step and step[0] == axis] for axis in axes]
    if walkers != [[(axis, 1)] for axis in axes]:
        return []
    return [where.steps.index((axis, 1)) for axis in axes]


def _held(node: Node, buffers: dict[Node, Strided]) -> Strided:
    return buffers[node.srcs[0]].view(node.arg) if node.op == "view" else buffers[node]
