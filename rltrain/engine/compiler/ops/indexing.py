"""Making, joining, picking from and sorting tensors."""

import math
import operator
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import torch

from rltrain.engine.compiler.graph import Map, Node, Shape, apply, as_node, const, iota, where, window
from rltrain.engine.compiler.ops.reductions import pairs
from rltrain.engine.tracing.record import MASKS, Ref

LONGEST_SORT = 256  # it compares each element with every other one


def bounded(index: Node, size: int) -> Node:
    """An index that cannot leave its axis. If it would, a guard fails."""
    base = index.srcs[0] if index.op == "view" else index
    if base.op == "reduce" and base.srcs[0].op == "where":  # as an argmax is, whose bound is known
        _, counted, last = base.srcs[0].srcs
        if (
            last.op == "const"
            and 0 <= last.arg < size
            and {counted.op, *(src.op for src in counted.srcs)} <= {"view", "iota"}
        ):
            return index
    return apply("bounded", index.to(torch.int64), size)


def _along(x: Node, dim: int, index: Node) -> list[Node]:
    """The position in `x` of each element of `index`, as gather and scatter mean it."""
    if len(index.shape) != len(x.shape) or not x.shape:
        raise NotImplementedError
    return [
        bounded(index, x.shape[dim]) if axis == dim % len(x.shape) else iota(index.shape, axis)
        for axis in range(len(x.shape))
    ]


def _advanced(x: Node, indices: Sequence[Node | None]) -> list[Node]:
    """The same, as NumPy's advanced indexing means it."""
    given = {axis: index for axis, index in enumerate(indices) if index}
    if any(index.dtype in MASKS for index in given.values()):
        raise NotImplementedError
    block = np.broadcast_shapes(*(index.shape for index in given.values()))
    kept = [axis for axis in range(len(x.shape)) if axis not in given]
    first = min(given) if max(given) - min(given) < len(given) else 0
    shape = (*(x.shape[axis] for axis in kept[:first]), *block, *(x.shape[axis] for axis in kept[first:]))
    position = {axis: iota(shape, i + len(block) if i >= first else i) for i, axis in enumerate(kept)}
    for axis, index in given.items():
        index = index.to(torch.int64)
        index = bounded(where(index < 0, index + x.shape[axis], index), x.shape[axis]).expand(block)
        position[axis] = index.arrange(*range(len(block)), *[None] * len(kept[first:])).expand(shape)
    return [position[axis] for axis in range(len(x.shape))]


def _take(x: Node, position: list[Node]) -> Node:
    if x.op == "const":  # the indices must still be checked
        is_inside = reduce(operator.and_, [index >= 0 for index in position])
        return where(is_inside, x.arrange().expand(position[0].shape), const(0, x.dtype))
    return Node("gather", x.dtype, position[0].shape, [x, *position])


def _put(x: Node, position: list[Node], values: Node, add: bool) -> Node:
    _check_sum(x, add)
    return Node(
        "scatter", x.dtype, x.shape, [x, values.to(x.dtype).expand(position[0].shape), *position], add
    )


def _check_sum(x: Node, add: bool) -> None:
    if add and x.dtype == torch.bool:
        raise NotImplementedError


def _scatter(x: Node, dim: int, index: Node, values: Any, add: bool = False, reduce: Any = None) -> Node:
    if reduce:
        raise NotImplementedError
    _check_sum(x, add)
    position, dim = _along(x, dim, index), dim % len(x.shape)
    values = (
        values.view(Map.identity(index.shape))
        if isinstance(values, Node)
        else const(values, x.dtype, index.shape)
    )
    if index.shape == (*x.shape[:dim], 1, *x.shape[dim + 1 :]):
        return where(iota(x.shape, dim).eq(position[dim]), x + values if add else values, x)
    return _put(x, position, values, add)


def _index_put(x: Node, indices: list[Node | None], values: Node, accumulate: bool = False) -> Node:
    _check_sum(x, accumulate)
    mask = indices[0]
    if len(indices) == 1 and mask and mask.dtype == torch.bool and values.size == 1:
        mask, value = mask.reshape(mask.shape + (1,) * (len(x.shape) - len(mask.shape))), values.reshape(())
        return where(mask, x + value if accumulate else value, x)
    return _put(x, _advanced(x, indices), values, accumulate)


def _rows(x: Node, dim: int, index: Node) -> list[Node]:
    """The same, for a list of places along one axis."""
    if not x.shape:
        raise NotImplementedError
    dim %= len(x.shape)
    lined = index.reshape(tuple(index.size if axis == dim else 1 for axis in range(len(x.shape))))
    shape = (*x.shape[:dim], index.size, *x.shape[dim + 1 :])
    return [
        bounded(lined, n).expand(shape) if axis == dim else iota(shape, axis)
        for axis, n in enumerate(x.shape)
    ]


def _overlay(shape: Shape, pieces: list[tuple[Node, Map]], like: Ref) -> Node:
    values, places = zip(*pieces, strict=True)
    return Node("overlay", like.dtype, shape, [value.to(like.dtype) for value in values], places)


def _cat(tensors: list[Node], dim: int = 0, *, like: Ref) -> Node:
    pieces, start, dim = [], 0, dim % len(like.shape)
    for tensor in (tensor for tensor in tensors if tensor.size):
        pieces.append((tensor, window(like.shape, dim, start, tensor.shape[dim])))
        start += tensor.shape[dim]
    if len(pieces) > 1:
        return _overlay(like.shape, pieces, like)
    return pieces[0][0] if pieces else const(0, like.dtype)


def _stack(tensors: list[Node], dim: int = 0, *, like: Ref) -> Node:
    dim %= len(like.shape)
    return _cat(
        [tensor.reshape((*tensor.shape[:dim], 1, *tensor.shape[dim:])) for tensor in tensors], dim, like=like
    )


def _flip(x: Node, dims: list[int]) -> Node:
    if not x.shape:
        return x
    position = [iota(x.shape, axis) for axis in range(len(x.shape))]
    for axis in x.axes(dims):
        position[axis] = x.shape[axis] - 1 - position[axis]
    return _take(x, position)


def _sort(x: Node, dim: int = -1, descending: bool = False, stable: Any = None) -> tuple[Node, ...]:
    """Where the order of equal values is PyTorch's choice, a third result says whether there are any."""
    values, indices = _stable_sort(x, dim, descending)
    if stable or x.shape[dim] == 1:
        return values, indices
    return values, indices, _has_ties(values, dim % len(x.shape), x.shape[dim])


def _topk(x: Node, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> tuple[Node, ...]:
    values, indices = _stable_sort(x, dim, largest)
    if not sorted or x.shape[dim] == 1:
        raise NotImplementedError
    dim %= len(x.shape)
    return (
        values.narrow(dim, 0, k),
        indices.narrow(dim, 0, k),
        _has_ties(values, dim, min(k + 1, x.shape[dim])),
    )


def _has_ties(ordered: Node, dim: int, count: int) -> Node:
    a, b = (ordered.narrow(dim, start, count - 1) for start in (0, 1))
    return (a.eq(b) | (a.ne(a) & b.ne(b))).reduce("maximum").reshape(())


def _stable_sort(x: Node, dim: int, descending: bool) -> tuple[Node, Node]:
    """An element's rank is the count of those before it, which needs no branches."""
    if not x.shape or x.shape[dim] > LONGEST_SORT:
        raise NotImplementedError
    dim %= len(x.shape)
    key, order = x, iota(x.shape, dim).to(torch.int32)  # which decides between equal keys
    if x.dtype.is_floating_point:  # NaN counts as more than infinity
        key = where(x.ne(x), math.inf, x)
        order = where(x.ne(x), order + (-LONGEST_SORT if descending else LONGEST_SORT), order)
    other, own = pairs(key, dim)
    earlier = apply("lt", *pairs(order, dim))
    ahead = (other > own if descending else other < own) | (other.eq(own) & earlier)
    rank = ahead.to(torch.int32).sum(-1).reshape(x.shape).to(torch.int64)
    position = [rank if axis == dim else iota(x.shape, axis) for axis in range(len(x.shape))]
    return _put(x, position, x, False), _put(rank, position, iota(x.shape, dim), False)


def _linspace(start: Any, end: Any, steps: int, like: Ref) -> Node:
    if not like.dtype.is_floating_point or isinstance(start, Node) or isinstance(end, Node):
        raise NotImplementedError
    return iota(like.shape, 0).to(torch.float64) * ((end - start) / max(1, steps - 1)) + start


def _arange(*bounds: Any, like: Ref) -> Node:
    start, _, step = (*((0, *bounds) if len(bounds) == 1 else bounds), 1)[:3]
    if not like.dtype.is_floating_point and not (isinstance(start, int) and isinstance(step, int)):
        raise NotImplementedError
    return (
        iota(like.shape, 0).to(torch.float64 if like.dtype.is_floating_point else like.dtype) * step + start
    )


def _fill(*args: Any, value: Any = None, like: Ref) -> Node:
    return as_node(args[-1] if value is None else value, like.dtype)


_ZEROS = ("zero", "zeros", "zeros_like", "new_zeros", "empty", "empty_like", "new_empty")
# They are told their result's shape and type.
FILLS: dict[str, Any] = {
    **dict.fromkeys((*_ZEROS, "empty_strided", "new_empty_strided"), partial(_fill, value=0)),
    **dict.fromkeys(("ones", "ones_like", "new_ones"), partial(_fill, value=1)),
    **dict.fromkeys(("fill", "full", "full_like", "new_full", "scalar_tensor"), _fill),
    **{"arange": _arange, "linspace": _linspace, "cat": _cat, "stack": _stack},
    "eye": lambda *sizes, like: iota(like.shape, 0).eq(iota(like.shape, 1)),
}

RULES: dict[str, Any] = FILLS | {
    **{"scatter": _scatter, "scatter_add": partial(_scatter, add=True), "index_put": _index_put},
    **{"sort": _sort, "topk": _topk, "flip": _flip},
    "_index_put_impl": lambda x, indices, values, add, unsafe: _index_put(x, indices, values, add),
    "gather": lambda x, dim, index, sparse_grad=False: _take(x, _along(x, dim, index)),
    "index": lambda x, indices: _take(x, _advanced(x, indices)),
    "index_select": lambda x, dim, index: _take(x, _rows(x, dim, index)),
    "index_add": lambda x, dim, index, values, alpha=1: _put(x, _rows(x, dim, index), values * alpha, True),
}
