"""How a result lies in memory."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rltrain.engine.compiler.graph import Map, Shape
from rltrain.engine.compiler.llvm import LANES


@dataclass(eq=False)
class Scratch:
    size: int  # in bytes


class Strided(NamedTuple):
    memory: Tensor | Scratch
    dtype: torch.dtype
    shape: Shape
    strides: Shape
    offset: int = 0

    def view(self, where: Map) -> "Strided":
        offset, strides = where.in_memory(self.strides)
        return self._replace(shape=where.shape, strides=strides, offset=self.offset + offset)


def new_buffer(dtype: torch.dtype, shape: Shape, inner: int | None) -> Strided:
    strides, size = [0] * len(shape), 1
    for axis in sorted(range(len(shape)), key=lambda axis: (axis != inner, -axis)):
        if shape[axis] > 1 or axis == inner:
            strides[axis] = size
        size *= shape[axis]
        if size % 256 == 0:  # or a column would crowd into a few of the cache's sets
            size += LANES
    return Strided(Scratch(size * dtype.itemsize), dtype, shape, tuple(strides))


def long_axes(shape: Shape) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size > 1]


def vector_count(shape: Shape, axis: Any) -> int:
    return math.prod(shape) // shape[axis] * math.ceil(shape[axis] / LANES)


def widest_axis(shape: Shape) -> int | None:
    """The axis that fills vectors best. Of equals the first, which is usually the batch."""
    return min(long_axes(shape), key=lambda axis: vector_count(shape, axis), default=None)


def inner_axis(buffer: Strided) -> int | None:
    return next((axis for axis in long_axes(buffer.shape) if buffer.strides[axis] == 1), None)
