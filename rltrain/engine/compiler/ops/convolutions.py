"""Convolutions and pooling. A convolution is a product with a view of an image's windows."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from rltrain.engine.compiler.graph import Node, contraction, iota, where
from rltrain.engine.compiler.ops.windows import Phase, Windows, padded, picked

FEWEST_ROWS = 8  # that fill a product's tiles
LONGEST_GROUP = 128  # windows, whose part of a weight gradient is summed while they are in the cache
LARGEST_PLANE = 2**24  # a float32 counts its positions exactly

Sizes = Sequence[int]


def _channels_last(x: Node, axis: int = 1) -> Node:
    return Node("copy", x.dtype, x.shape, [x], axis)


def _filtered(windows: Node, weight: Node) -> Node:
    """[batch, inputs, *positions, *taps] and [outputs, inputs, *taps] to [batch, outputs, *positions]."""
    sides = len(weight.shape) - 2
    loops = [0, *range(2, 2 + sides)]  # the last of them is the rows of a tile
    if windows.shape[loops[-1]] < FEWEST_ROWS <= windows.shape[0]:
        loops = [*loops[1:], 0]
    a = windows.arrange(*loops, 1, *range(2 + sides, 2 + 2 * sides))
    b = _channels_last(weight.arrange(*range(1, 2 + sides), 0), 1 + sides)
    order = [*loops, 1]
    return contraction(a, b.expand((*a.shape[:sides], *b.shape)), 1 + sides).arrange(
        *map(order.index, range(2 + sides))
    )


def _weight_gradient(windows: Node, grad: Node) -> Node:
    (batch, outputs, *positions), sides = grad.shape, len(grad.shape) - 2
    most = max(1, LONGEST_GROUP // math.prod(positions))
    group = max(size for size in range(1, min(most, batch) + 1) if batch % size == 0)
    windows, grad = windows.split(0, group), grad.split(0, group)
    kept = [2, *range(3 + sides, 3 + 2 * sides)]  # the inputs and the taps
    loops = sorted(kept, key=lambda axis: windows.shape[axis])
    summed = [1, *range(3, 3 + sides)]
    a, b = windows.arrange(0, *loops, *summed), grad.arrange(0, *[None] * sides, *summed, 2)
    b = b.expand((*a.shape[: 1 + sides], group, *positions, outputs))
    return contraction(a, b, 1 + sides).sum(0).arrange(2 + sides, *(1 + loops.index(axis) for axis in kept))


def _sliding(x: Node, weight: Node, *options: Any) -> Windows:
    stride, padding, dilation, transposed, _, groups = options
    if transposed or groups != 1:
        raise NotImplementedError
    return Windows(x.shape, weight.shape[2:], stride, padding, dilation)


def _convolution(x: Node, weight: Node, bias: Node | None, *options: Any) -> Node:
    result = _filtered(_sliding(x, weight, *options).of(x), weight)
    return result + bias.arrange(0, *[None] * (len(x.shape) - 2)) if bias else result


def _convolution_backward(grad: Node, x: Node, weight: Node, bias_sizes: Any, *options: Any) -> list[Node]:
    """All three gradients. One that nothing reads is not computed."""
    windows, grad = _sliding(x, weight, *options[:-1]), _channels_last(grad)
    sides = range(2, len(x.shape))

    def part(phases: Sequence[Phase]) -> Node:
        taps = picked(weight.arrange(1, 0, *sides), [phase.taps for phase in phases])
        return _channels_last(_filtered(windows.over(grad, phases), taps))

    return [windows.interleaved(part, x), _weight_gradient(windows.of(x), grad), grad.sum([0, *sides])]


def _pools(
    x: Node, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, ceil_mode: bool
) -> Windows:
    if ceil_mode or len(x.shape) != 4 or math.prod(x.shape[2:]) > LARGEST_PLANE:
        raise NotImplementedError
    return Windows(x.shape, kernel, stride or kernel, padding, dilation)


def _places(x: Node) -> Node:
    """Each element's number within its plane."""
    plane = (1, 1, *x.shape[2:])
    return (iota(plane, 2) * plane[3] + iota(plane, 3)).to(torch.float32)


def _max_pool(
    x: Node,
    kernel: Sizes,
    stride: Sizes = (),
    padding: Sizes = (0,),
    dilation: Sizes = (1,),
    ceil_mode: bool = False,
) -> tuple[Node, Node]:
    """With the place of the first maximum, or of the last NaN."""
    windows = _pools(x, kernel, stride, padding, dilation, ceil_mode)
    values, places = windows.of(x, -math.inf), windows.of(_places(x), math.inf)
    top = values.reduce("maximum", windows.tap_axes)
    ranks = where(values.ne(values), -1 - places, where(values.eq(top), places, math.inf))
    first = ranks.reduce("minimum", windows.tap_axes)
    return top, where(first < 0, -1 - first, first)


def _max_pool_backward(grad: Node, x: Node, *options: Any) -> Node:
    windows, indices = _pools(x, *options[:-1]), options[-1]

    def part(phases: Sequence[Phase]) -> Node:
        places = picked(_places(x), [phase.positions for phase in phases]).arrange(0, 1, 2, 3, None, None)
        is_top = windows.over(indices, phases).eq(places)
        return where(is_top, windows.over(grad, phases), 0.0).sum(windows.tap_axes)

    return windows.interleaved(part, x)


def _averages(
    x: Node,
    kernel: Sizes,
    stride: Sizes = (),
    padding: Sizes = (0,),
    ceil_mode: bool = False,
    counts_padding: bool = True,
    divisor: int | None = None,
) -> tuple[Windows, int]:
    if any(padding) and not counts_padding:
        raise NotImplementedError
    windows = _pools(x, kernel, stride, padding, (1,), ceil_mode)
    return windows, divisor or math.prod(side.kernel for side in windows.sides)


def _average_pool(x: Node, *options: Any) -> Node:
    windows, divisor = _averages(x, *options)
    return windows.of(x).sum(windows.tap_axes) / divisor


def _average_pool_backward(grad: Node, x: Node, *options: Any) -> Node:
    windows, divisor = _averages(x, *options)
    return windows.interleaved(lambda phases: windows.over(grad / divisor, phases).sum(windows.tap_axes), x)


def _pad(x: Node, pad: Sizes, value: float = 0) -> Node:
    return padded(x, list(zip(pad[::2], pad[1::2], strict=True))[::-1], value)


RULES: dict[str, Any] = {
    **{"convolution": _convolution, "convolution_backward": _convolution_backward},
    **{"max_pool2d_with_indices": _max_pool, "max_pool2d_with_indices_backward": _max_pool_backward},
    **{"avg_pool2d": _average_pool, "avg_pool2d_backward": _average_pool_backward},
    "constant_pad_nd": _pad,
}
