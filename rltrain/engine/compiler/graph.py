"""A computation as a graph of pure operations, with NumPy's broadcasting and operators.

Besides the elementwise operations there are:

| op | srcs | arg |
|---|---|---|
| leaf | | the flat tensor that it reads |
| const, iota | | the value; nothing |
| view | source | a `Map` into the source |
| copy | source | the axis that is innermost in memory, or nothing to let the scheduler choose |
| reduce | source | "add", "maximum" or "minimum"; the reduced axes have size 1 |
| matmul | [..., m, *k] and [..., *k, n] | |
| gather | source, an index for each of its axes | |
| scatter | base, values, an index for each axis of the base | whether values are added |
| overlay | pieces, of which later ones hide earlier ones | a `Map` into the result for each |
| call, result | a Python function's inputs; the call | the function; which of its results |
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache, reduce
from typing import Any, ClassVar, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
import torch

Shape = tuple[int, ...]
COMPARISONS = ("lt", "le", "eq", "ne")
_broadcast = cache(np.broadcast_shapes)


class Map(NamedTuple):
    """From each position in `shape` to one in a source: a slice, a transposition, a broadcast, or all."""

    shape: Shape
    start: Shape  # in the source
    steps: tuple[tuple[int, int] | None, ...]  # the source axis that each axis walks, and its step

    @staticmethod
    @cache
    def identity(shape: Shape) -> Map:
        return Map.along(shape, range(len(shape)), len(shape))

    @staticmethod
    def along(shape: Shape, axes: Iterable[int | None], dimensions: int) -> Map:
        """Each axis walks the given one of a source with this many dimensions."""
        steps = [None if axis is None or n == 1 else (axis, 1) for n, axis in zip(shape, axes, strict=True)]
        return Map(tuple(shape), (0,) * dimensions, tuple(steps))

    def then(self, inner: Map) -> Map:
        start = list(inner.start)
        for position, step in zip(self.start, inner.steps, strict=True):
            if step:
                start[step[0]] += position * step[1]
        steps = []
        for step in self.steps:
            further = step and inner.steps[step[0]]
            steps.append((further[0], further[1] * step[1]) if step and further else None)
        return Map(self.shape, tuple(start), tuple(steps))

    def in_memory(self, strides: Shape) -> tuple[int, Shape]:
        """The offset and the strides of the positions, in a source that has these strides."""
        offset = sum(position * stride for position, stride in zip(self.start, strides, strict=True))
        return offset, tuple(strides[step[0]] * step[1] if step else 0 for step in self.steps)

    @property
    def repeats(self) -> bool:
        return any(size > 1 and not step for size, step in zip(self.shape, self.steps, strict=True))


class Node:
    """Equal operations on the same sources are one node, so nothing is computed twice."""

    known: ClassVar[WeakValueDictionary[Any, Node]] = WeakValueDictionary()
    counter = itertools.count()
    op: str
    dtype: torch.dtype
    shape: Shape
    srcs: tuple[Node, ...]
    arg: Any
    serial: int  # sources have lower ones

    def __new__(cls, op: str, dtype: Any, shape: Shape, srcs: Sequence[Node] = (), arg: Any = None) -> Node:
        name = id(arg) if op in ("leaf", "call") else arg
        if op == "const":
            name = repr(arg)  # which tells 0.0 from -0.0, and makes NaN equal itself
        key = (op, dtype, tuple(shape), tuple(src.serial for src in srcs), name)
        node = cls.known.get(key)
        if node is None:
            node = cls.known[key] = super().__new__(cls)
            node.op, node.dtype, node.shape, node.srcs, node.arg = op, dtype, tuple(shape), tuple(srcs), arg
            node.serial = next(cls.counter)
        return node

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def view(self, where: Map) -> Node:
        if self.op == "const":
            return const(self.arg, self.dtype, where.shape)
        if self.op == "view":
            return self.srcs[0].view(where.then(self.arg))
        if where == Map.identity(self.shape):
            return self
        return Node("view", self.dtype, where.shape, [self], where)

    def expand(self, shape: Shape) -> Node:
        if shape == self.shape:
            return self
        axes = [None if size == 1 else axis for axis, size in enumerate(self.shape)]
        return self.view(Map.along(shape, [None] * (len(shape) - len(axes)) + axes, len(axes)))

    def arrange(self, *axes: int | None) -> Node:
        """A permutation, in which None is a new axis of 1, and an axis that is left out is read at 0."""
        shape = tuple(1 if axis is None else self.shape[axis] for axis in axes)
        return self.view(Map.along(shape, axes, len(self.shape)))

    def reshape(self, shape: Shape) -> Node:
        """Only adds and drops axes of 1."""
        assert [n for n in shape if n != 1] == [n for n in self.shape if n != 1], (self.shape, shape)
        kept = (axis for axis, size in enumerate(self.shape) if size != 1)
        return self.arrange(*(None if size == 1 else next(kept) for size in shape))

    def narrow(self, axis: int, start: int, size: int) -> Node:
        return self.view(window(self.shape, axis, start, size))

    def split(self, axis: int, size: int) -> Node:
        """The axis becomes two: groups, and so many elements in each."""
        shape = (*self.shape[:axis], self.shape[axis] // size, size, *self.shape[axis + 1 :])
        where = Map.along(shape, [*range(axis + 1), *range(axis, len(self.shape))], len(self.shape))
        steps = list(where.steps)
        if steps[axis]:
            steps[axis] = (axis, size)
        return self.view(where._replace(steps=tuple(steps)))

    def to(self, dtype: torch.dtype) -> Node:
        if self.op == "const":
            with suppress(NotImplementedError):
                return const(self.arg, dtype, self.shape)
        return self if dtype == self.dtype else Node("cast", dtype, self.shape, [self])

    def reduce(self, how: str, axes: Any = None) -> Node:
        axes = self.axes(axes)
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(self.shape))
        return self if shape == self.shape else Node("reduce", self.dtype, shape, [self], how)

    def sum(self, axes: Any = None) -> Node:
        return self.reduce("add", axes)

    def mean(self, axes: Any = None) -> Node:
        total = self.sum(axes)
        return total / (self.size // total.size)

    def axes(self, axes: Any) -> list[int]:
        """From PyTorch's `dim`: one, several, or none for all."""
        listed = [axes] if isinstance(axes, int) else axes or range(len(self.shape))
        return [axis % len(self.shape) for axis in listed if self.shape]

    def eq(self, other: Any) -> Node:
        return apply("eq", self, other)

    def ne(self, other: Any) -> Node:
        return apply("ne", self, other)

    def __add__(self, other: Any) -> Node:
        return apply("add", self, other)

    def __sub__(self, other: Any) -> Node:
        return apply("sub", self, other)

    def __rsub__(self, other: Any) -> Node:
        return apply("sub", other, self)

    def __mul__(self, other: Any) -> Node:
        return apply("mul", self, other)

    def __truediv__(self, other: Any) -> Node:
        return apply("div", self, other)

    def __rtruediv__(self, other: Any) -> Node:
        return apply("div", other, self)

    def __neg__(self) -> Node:
        return self * -1

    def __lt__(self, other: Any) -> Node:
        return apply("lt", self, other)

    def __le__(self, other: Any) -> Node:
        return apply("le", self, other)

    def __gt__(self, other: Any) -> Node:
        return apply("lt", other, self)

    def __ge__(self, other: Any) -> Node:
        return apply("le", other, self)

    def __and__(self, other: Any) -> Node:
        return apply("and", self, other)

    def __or__(self, other: Any) -> Node:
        return apply("or", self, other)

    __radd__, __rmul__ = __add__, __mul__


def const(value: Any, dtype: torch.dtype, shape: Shape = ()) -> Node:
    if dtype == torch.bool:
        return Node("const", dtype, shape, (), bool(value))
    if dtype.is_floating_point:
        with np.errstate(over="ignore"):
            value = np.float32(value) if dtype == torch.float32 else value
        return Node("const", dtype, shape, (), float(value))
    limits = torch.iinfo(dtype)
    if not limits.min <= value <= limits.max:  # PyTorch may wrap it, or widen the other operands
        raise NotImplementedError
    return Node("const", dtype, shape, (), int(value))


def neutral(how: str, dtype: torch.dtype) -> float:
    """What a reduction starts from."""
    if how == "add":
        return 0
    if dtype.is_floating_point:
        return math.inf if how == "minimum" else -math.inf
    if dtype == torch.bool:
        return how == "minimum"
    return torch.iinfo(dtype).max if how == "minimum" else torch.iinfo(dtype).min


def as_node(value: Any, dtype: torch.dtype) -> Node:
    return value.to(dtype) if isinstance(value, Node) else const(value, dtype)


def iota(shape: Shape, axis: int) -> Node:
    """Each position's index along `axis`."""
    steps = [0 if each == axis else None for each in range(len(shape))]
    return Node("iota", torch.int64, (shape[axis],)).view(Map.along(shape, steps, 1))


def window(shape: Shape, axis: int, start: int, size: int) -> Map:
    inside = Map.identity((*shape[:axis], size, *shape[axis + 1 :]))
    return inside._replace(start=tuple(start if each == axis else 0 for each in range(len(shape))))


def apply(op: str, *operands: Any) -> Node:
    """An elementwise operation. Python numbers take the type of the nodes beside them."""
    srcs = _together(operands)
    if op in ("add", "mul"):
        neutral = 0 if op == "add" else 1
        for kept, other in (srcs, srcs[::-1]):
            if other.op == "const" and other.arg == neutral:
                return kept
    if op == "div" and srcs[1].op == "const" and srcs[0].dtype.is_floating_point:
        fraction, exponent = math.frexp(srcs[1].arg)
        if fraction == 0.5 and abs(exponent) < 64:  # a power of two, so that the product is exact
            return srcs[0] * (1 / srcs[1].arg)
    return Node(op, torch.bool if op in COMPARISONS else srcs[0].dtype, srcs[0].shape, srcs)


def where(condition: Node, yes: Any, no: Any) -> Node:
    values = _together((yes, no), condition.shape)
    shape = values[0].shape
    return Node("where", values[0].dtype, shape, [condition.to(torch.bool).expand(shape), *values])


def matmul(a: Node, b: Node) -> Node:
    return a * b if a.shape[-1] == 1 else contraction(a, b, 1)


def contraction(a: Node, b: Node, axes: int) -> Node:
    """A matrix product that sums over so many axes."""
    return Node("matmul", a.dtype, (*a.shape[:-axes], b.shape[-1]), [a, b])


def ancestors(roots: Iterable[Node]) -> list[Node]:
    """The roots and all that they are computed from, sources first."""
    found, waiting = set(), list(roots)
    while waiting:
        node = waiting.pop()
        if node not in found:
            found.add(node)
            waiting += node.srcs
    return sorted(found, key=lambda node: node.serial)


def _together(operands: Sequence[Any], shape: Shape = ()) -> list[Node]:
    nodes = [operand for operand in operands if isinstance(operand, Node)]
    dtype = reduce(torch.promote_types, [node.dtype for node in nodes], torch.bool)
    if not dtype.is_floating_point and any(isinstance(operand, float) for operand in operands):
        dtype = torch.get_default_dtype()
    elif dtype == torch.bool and any(type(operand) is int for operand in operands):
        dtype = torch.int64
    shape = _broadcast(shape, *(node.shape for node in nodes))
    return [
        operand.to(dtype).expand(shape) if isinstance(operand, Node) else const(operand, dtype, shape)
        for operand in operands
    ]
