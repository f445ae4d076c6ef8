"""Sums, extremes, norms, softmax and matrix products."""

import math
from functools import cache, partial
from typing import Any

import torch

from rltrain.engine.compiler.graph import Node, const, iota, matmul, where
from rltrain.engine.compiler.llvm import LANES
from rltrain.engine.compiler.ops.elementwise import absolute, exp, log, sqrt

IN_RESULTS_TYPE = {"sum", "mean", "cumsum", "linalg_vector_norm"}
LONGEST_SCAN = 256  # a cumulative sum takes this many operations for each element


def position(how: str, x: Node, dim: int | None = None, keepdim: bool = False) -> Node:
    """Of the first extreme, or the first NaN."""
    axes = [axis for axis in x.axes(dim) if x.shape[axis] > 1]
    if not axes:
        return const(0, torch.int64, x.shape)
    if len(axes) > 1:
        raise NotImplementedError
    found = x.eq(x.reduce(how, axes)) | x.ne(x)
    return where(found, iota(x.shape, axes[0]), x.shape[axes[0]] - 1).reduce("minimum", axes)


def _extreme(how: str, x: Node, dim: int | None = None, keepdim: bool = False) -> Any:
    return x.reduce(how) if dim is None else (x.reduce(how, dim), position(how, x, dim))


def _variance(x: Node, dim: Any = None, correction: Any = None, keepdim: bool = False) -> Node:
    centred = x - x.mean(dim)
    total = (centred * centred).sum(dim)
    return total / max(0, x.size // total.size - (1 if correction is None else correction))


def _norm(x: Node, ord: float = 2, dim: Any = None, keepdim: bool = False) -> Node:
    if ord not in (1, 2, math.inf):
        raise NotImplementedError
    if ord == 2:
        return sqrt((x * x).sum(dim))
    return absolute(x).reduce("add" if ord == 1 else "maximum", dim)


def _logsumexp(x: Node, dim: Any, keepdim: bool = False) -> Node:
    top = x.reduce("maximum", dim)
    top = where(absolute(top).eq(math.inf), 0.0, top)
    return top + log(exp(x - top).sum(dim))


def _softmax(x: Node, dim: int, half_to_float: bool) -> Node:
    weights = exp(x - x.reduce("maximum", dim))
    return weights * (1 / weights.sum(dim))


def _log_softmax(x: Node, dim: int, half_to_float: bool) -> Node:
    shifted = x - x.reduce("maximum", dim)
    return shifted - log(exp(shifted).sum(dim))


def _layer_norm(x: Node, shape: Any, weight: Node | None, bias: Node | None, eps: float) -> tuple[Node, ...]:
    axes = range(len(x.shape) - len(shape), len(x.shape))
    mean, inverse = x.mean(axes), 1 / sqrt(_variance(x, axes, 0) + eps)
    return (x - mean) * inverse * (weight or 1) + (bias or 0), mean, inverse


def _layer_norm_backward(
    grad: Node, x: Node, shape: Any, mean: Node, inverse: Node, weight: Node | None, bias: Any, wanted: Any
) -> tuple[Node, ...]:
    rows, axes = range(len(x.shape) - len(shape)), range(len(x.shape) - len(shape), len(x.shape))
    normal, scaled = (x - mean) * inverse, grad * (weight or 1)
    slope = inverse * (scaled - scaled.mean(axes) - normal * (scaled * normal).mean(axes))
    return slope, *((term.sum(rows) if rows else term) for term in (grad * normal, grad))


def _cumsum(x: Node, dim: int) -> Node:
    if not x.shape or x.shape[dim] > LONGEST_SCAN:
        raise NotImplementedError
    terms, _ = pairs(x, dim % len(x.shape))
    shape = (*x.shape, x.shape[dim])
    return where(iota(shape, len(x.shape)) <= iota(shape, dim % len(x.shape)), terms, 0).sum(-1)


def pairs(x: Node, axis: int) -> tuple[Node, Node]:
    """With a further axis, along which the first walks `axis` and the second stays."""
    axes = range(len(x.shape))
    return x.arrange(*(None if each == axis else each for each in axes), axis), x.arrange(*axes, None)


def _in_bfloat16(a: Node, b: Node) -> Node:
    """Each int32 holds two factors, and sums are float32. Thin products would gain nothing."""
    (m, k), n, last = a.shape[-2:], b.shape[-1], len(a.shape) - 1
    if a.dtype != torch.float32 or any(size % LANES or size < 8 * LANES for size in (m, k, n)):
        return matmul(a, b)
    halves = [
        [x.narrow(axis, start, k // 2) for start in (0, k // 2)] for x, axis in ((a, last), (b, last - 1))
    ]
    packed = [Node("pair", torch.int32, both[0].shape, both) for both in halves]
    return Node("matmul", torch.float32, (*a.shape[:-1], n), packed)


@cache
def products(bfloat16: bool) -> dict[str, Any]:
    def product(a: Node, b: Node) -> Node:
        return _in_bfloat16(a, b) if bfloat16 else matmul(a, b)

    def affine(bias: Node, a: Node, b: Node, beta: float = 1, alpha: float = 1) -> Node:
        if not alpha:  # PyTorch would not even read a NaN in the factors
            raise NotImplementedError
        return product(a, b) * alpha + (bias * beta if beta else 0)

    return {"mm": product, "bmm": product, "addmm": affine, "baddbmm": affine}


def _over(how: str, x: Node, dim: Any = None, keepdim: bool = False) -> Node:
    return x.reduce(how, dim)


LOGICAL: dict[str, Any] = {
    **dict.fromkeys(("any", "_is_any_true"), partial(_over, "maximum")),
    **dict.fromkeys(("all", "_is_all_true"), partial(_over, "minimum")),
}

RULES: dict[str, Any] = {
    **{"amax": partial(_over, "maximum"), "amin": partial(_over, "minimum")},
    **{"max": partial(_extreme, "maximum"), "min": partial(_extreme, "minimum")},
    **{"argmax": partial(position, "maximum"), "argmin": partial(position, "minimum")},
    **{"var": _variance, "linalg_vector_norm": _norm, "logsumexp": _logsumexp, "cumsum": _cumsum},
    **{"_softmax": _softmax, "_log_softmax": _log_softmax},
    **{"native_layer_norm": _layer_norm, "native_layer_norm_backward": _layer_norm_backward},
    "sum": partial(_over, "add"),
    "mean": lambda x, dim=None, keepdim=False: x.mean(dim),
    "std": lambda *args, **kwargs: sqrt(_variance(*args, **kwargs)),
    "dot": lambda x, y: (x * y).sum(),
    "mv": lambda x, y: (x * y).sum(1),
    "_softmax_backward_data": lambda grad, y, dim, dtype: y * (grad - (grad * y).sum(dim)),
    "_log_softmax_backward_data": lambda grad, y, dim, dtype: grad - exp(y) * grad.sum(dim),
}
