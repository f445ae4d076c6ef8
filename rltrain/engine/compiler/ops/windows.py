"""Windows that slide over an image, as views of it. Axes are the batch, the channels and then the sides."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from rltrain.engine.compiler.graph import Map, Node, Shape, const


def padded(x: Node, margins: Sequence[tuple[int, int]], fill: float = 0) -> Node:
    """With so many elements before and after each of the last axes. A negative margin cuts."""
    margins = [(0, 0)] * (len(x.shape) - len(margins)) + list(margins)
    shape = tuple(before + size + after for size, (before, after) in zip(x.shape, margins, strict=True))
    for axis, (before, after) in enumerate(margins):
        x = x.narrow(axis, max(0, -before), x.shape[axis] + min(0, before) + min(0, after))
    if min(x.shape, default=1) < 1:
        return const(fill, x.dtype, shape)
    if shape == x.shape:
        return x
    inside = Map.identity(x.shape)._replace(start=tuple(max(0, before) for before, _ in margins))
    return Node("overlay", x.dtype, shape, [const(fill, x.dtype, shape), x], (Map.identity(shape), inside))


def _walking(x: Node, positions: Sequence[range], taps: Sequence[range] = ()) -> Map:
    """Along each side, to a position plus a tap. The taps' axes come last."""
    walks = [(0, range(x.shape[0])), (1, range(x.shape[1])), *enumerate(positions, 2), *enumerate(taps, 2)]
    start = [0] * len(x.shape)
    for axis, walk in walks:
        start[axis] += walk.start
    steps = [(axis, walk.step) if len(walk) > 1 else None for axis, walk in walks]
    return Map(tuple(len(walk) for _, walk in walks), tuple(start), tuple(steps))


def picked(x: Node, positions: Sequence[range]) -> Node:
    return x.view(_walking(x, positions))


class Side(NamedTuple):
    """How windows slide along one axis."""

    size: int
    kernel: int
    stride: int
    padding: int
    dilation: int

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def windows(self) -> int:
        return (self.size + 2 * self.padding - self.span) // self.stride + 1


class Phase(NamedTuple):
    """The positions of a side that lie a stride apart, and so are met by the same taps of the kernel."""

    positions: range
    taps: range
    windows: range  # for each tap, the one in which it meets the first position

    @classmethod
    def of(cls, side: Side, first: int) -> "Phase":
        shared = math.gcd(side.stride, side.dilation)
        meeting = [
            i for i in range(side.kernel) if (first + side.padding - i * side.dilation) % side.stride == 0
        ]
        taps = range(meeting[0] if meeting else side.kernel, side.kernel, side.stride // shared)
        window, step = (
            (first + side.padding - taps.start * side.dilation) // side.stride,
            -side.dilation // shared,
        )
        return cls(range(first, side.size, side.stride), taps, range(window, window + len(taps) * step, step))


class Windows:
    def __init__(self, image: Shape, *settings: Sequence[int]) -> None:
        """`settings` are the kernel, stride, padding and dilation: one number, or one for each side."""
        sizes = image[2:]
        columns = [list(each) * len(sizes) if len(each) == 1 else each for each in settings]
        self.image, self.sides = image, [Side(*side) for side in zip(sizes, *columns, strict=True)]
        self.tap_axes = range(len(image), len(image) + len(sizes))

    def of(self, x: Node, fill: float = 0) -> Node:
        """[batch, channels, *windows, *taps]"""
        x = padded(x, [(side.padding, side.padding) for side in self.sides], fill)
        corners = [range(0, side.windows * side.stride, side.stride) for side in self.sides]
        return x.view(_walking(x, corners, [range(0, side.span, side.dilation) for side in self.sides]))

    def over(self, results: Node, phases: Sequence[Phase]) -> Node:
        """[batch, channels, *positions, *taps]: the result of each window that covers a position, or 0."""
        margins = [
            (
                side.span // side.stride,
                max(0, (side.size - 1 + side.padding) // side.stride + 1 - side.windows),
            )
            for side in self.sides
        ]
        results = padded(results, margins)
        positions = [
            range(before, before + len(phase.positions))
            for phase, (before, _) in zip(phases, margins, strict=True)
        ]
        return results.view(_walking(results, positions, [phase.windows for phase in phases]))

    def interleaved(self, part: Callable[[Sequence[Phase]], Node], like: Node) -> Node:
        """An image, from `part` of each phase. That is how a gradient is spread without a scatter."""
        each_side = [[Phase.of(side, i) for i in range(min(side.stride, side.size))] for side in self.sides]
        pieces, places = [], []
        for phases in itertools.product(*each_side):
            places.append(place := _walking(like, [phase.positions for phase in phases]))
            is_covered = all(phase.taps for phase in phases)
            pieces.append(
                part(phases).reshape(place.shape) if is_covered else const(0, like.dtype, place.shape)
            )
        if len(pieces) == 1:
            return pieces[0]
        return Node("overlay", like.dtype, like.shape, pieces, tuple(places))
