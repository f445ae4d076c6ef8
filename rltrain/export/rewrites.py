"""Operations that training leaves to PyTorch's kernels, as ones that the engine's graph has."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._decomp import decomposition_table

from rltrain.engine.compiler import ops
from rltrain.engine.tracing.recorder import DTYPES

aten = torch.ops.aten
# PyTorch's own rewrites of these need only operations that have rules.
DECOMPOSED = (aten._safe_softmax, aten._weight_norm_interface, aten.native_group_norm, aten.roll)


def simplify(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """For the recorder."""
    if op is aten._to_copy.default and (dtype := kwargs.get("dtype") or args[0].dtype) not in DTYPES:
        return args[0].to(torch.float32 if dtype.is_floating_point else torch.int64)  # as for MultiBinary
    if op.overloadpacket in DECOMPOSED:
        return decomposition_table[op](*args, **kwargs)
    return REWRITES[op](*args, **kwargs) if op in REWRITES else ops.simplify(op, args, kwargs)


def _padded(x: Tensor, widths: list[int], value: float = 0) -> Any:
    if min(widths) < 0:
        return NotImplemented
    for i, width in enumerate(widths):
        axis = x.ndim - 1 - i // 2
        border = x.new_full((*x.shape[:axis], width, *x.shape[axis + 1 :]), value)
        x = torch.cat([x, border] if i % 2 else [border, x], axis) if width else x
    return x


def _windows(x: Tensor, sizes: Any, stride: Any, padding: Any, dilation: Any, fill: float = 0) -> Tensor:
    """A view with the positions of a window on the last axes, and then the places within it."""
    stride, padding, dilation = (
        np.broadcast_to(each, len(sizes)).tolist() for each in (stride, padding, dilation)
    )
    x = _padded(x, [width for width in reversed(padding) for _ in range(2)], fill)
    for axis, (size, step, gap) in enumerate(zip(sizes, stride, dilation, strict=True), x.ndim - len(sizes)):
        x = x.unfold(axis, gap * (size - 1) + 1, step)[..., ::gap]
    return x


def _convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Any:
    *geometry, is_transposed, _, groups = options
    if is_transposed:
        return NotImplemented
    sizes, positions = weight.shape[2:], [1] * (weight.ndim - 2)
    windows = _windows(x, sizes, *geometry).unflatten(1, (groups, 1, -1))  # batch, group, output, input, ...
    kernels = weight.view(groups, -1, weight.shape[1], *positions, *sizes)
    total = (windows * kernels).sum([3, *range(-len(sizes), 0)]).flatten(1, 2)
    return total if bias is None else total + bias.view(-1, *positions)


def _max_pool(
    x: Tensor, sizes: Any, stride: Any = (), padding: Any = 0, dilation: Any = 1, ceil: bool = False
) -> Any:
    """Its indices, which only a backward pass needs, are left at 0."""
    if ceil:
        return NotImplemented
    largest = _windows(x, sizes, stride or sizes, padding, dilation, -math.inf).amax((-2, -1))
    return largest, torch.zeros_like(largest, dtype=torch.int64)


def _average_pool(x: Tensor, sizes: Any, stride: Any = (), padding: Any = 0, *unusual: Any) -> Any:
    return NotImplemented if unusual else _windows(x, sizes, stride or sizes, padding, 1).mean((-2, -1))


REWRITES: dict[Any, Any] = {
    aten.constant_pad_nd.default: _padded,
    aten.convolution.default: _convolution,
    aten.max_pool2d_with_indices.default: _max_pool,
    aten.avg_pool2d.default: _average_pool,
    aten.var_mean.correction: lambda x, dim=None, keepdim=False, **options: (
        x.var(dim, keepdim=keepdim, **options),
        x.mean(dim, keepdim),
    ),
}
