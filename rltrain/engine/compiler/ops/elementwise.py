"""Arithmetic, activations and losses, with their gradients."""

import math
from functools import partial
from typing import Any

import torch

from rltrain.engine.compiler.graph import Node, apply, as_node, const, where

exp, log, log1p, sqrt, tanh, erf = (
    partial(apply, op) for op in ("exp", "log", "log1p", "sqrt", "tanh", "erf")
)
maximum, minimum = partial(apply, "maximum"), partial(apply, "minimum")


def absolute(x: Node) -> Node:
    return apply("abs", x) if x.dtype.is_floating_point else maximum(x, -x)


def sign(x: Node) -> Node:
    return (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


def sigmoid(x: Node) -> Node:
    return 1 / (1 + exp(-x))


def clamp(x: Node, min: Any = None, max: Any = None) -> Node:
    """A NaN passes, be it in x or in a bound."""
    if min is not None:
        x = where(x < min, min, x) if _is_plain(min) else maximum(x, min)
    if max is not None:
        x = where(x > max, max, x) if _is_plain(max) else minimum(x, max)
    return x


def _is_plain(bound: Any) -> bool:
    return not isinstance(bound, Node) and not math.isnan(bound)


def _add(x: Node, y: Any, alpha: Any = 1) -> Node:
    if x.dtype != torch.bool:
        return x + _scaled(y, alpha)
    return x | y if alpha else x


def _scaled(x: Any, alpha: Any) -> Any:
    if not isinstance(x, Node) and alpha != 1:  # Python's product would not overflow where PyTorch's does
        raise NotImplementedError
    return x * alpha


def _rounded(how: str, x: Node, decimals: int = 0) -> Node:
    if decimals:
        raise NotImplementedError
    return apply(how, x) if x.dtype.is_floating_point else x


def _divided(op: str, x: Any, y: Any) -> Node:
    """Integers only by a constant on which the CPU cannot trap."""
    result = apply(op, x, y)
    if not result.dtype.is_floating_point:
        divisor = y.arg if isinstance(y, Node) and y.op == "const" else y
        if isinstance(divisor, Node) or divisor in (0, -1):
            raise NotImplementedError
    return result


def _rest(x: Any, y: Any) -> tuple[Node, Node]:
    """What a division towards zero leaves, and whether that differs from rounding down."""
    rest = _divided("fmod", x, y)
    return rest, rest.ne(0) & (rest < 0).ne(y < 0)


def _remainder(x: Any, y: Any) -> Node:
    rest, differs = _rest(x, y)
    return where(differs, rest + y, rest)


def _div(x: Node, y: Any, rounding_mode: str | None = None) -> Node:
    quotient = _divided("div", x, y)
    if rounding_mode != "floor":
        return _rounded("trunc", quotient) if rounding_mode else quotient
    rest, differs = _rest(x, y)
    if not x.dtype.is_floating_point:
        return quotient - differs.to(x.dtype)
    whole = (x - rest) / y - differs.to(x.dtype)
    low = apply("floor", whole)
    return where(apply("eq", const(0, x.dtype), y), quotient, where(whole - low > 0.5, low + 1, low))


def _pow(x: Any, y: Any) -> Node:
    is_float = (x if isinstance(x, Node) else y).dtype.is_floating_point
    if isinstance(y, Node) or y not in (-2, -1, -0.5, 0, 0.5, 1, 2, 3, 4):
        if not is_float:
            raise NotImplementedError
        return apply("pow", x, y)
    if y < 0:
        return 1 / _pow(x, -y)
    return sqrt(x) if y == 0.5 else math.prod([x] * int(y), start=const(1, x.dtype, x.shape))


def _xlogy(x: Any, y: Any) -> Node:
    dtype = (x if isinstance(x, Node) else y).dtype
    x, y = as_node(x, dtype), as_node(y, dtype)
    return where(x.eq(0) & y.eq(y), 0.0, x * log(y))


def _asinh(x: Node) -> Node:
    return where(x > 1e9, log(x) + math.log(2), log1p(x * (1 + x / (1 + sqrt(1 + x * x)))))


def _lerp(start: Node, end: Node, weight: Any) -> Node:
    """Exact at both ends, as PyTorch's is."""
    low, high = start + (end - start) * weight, end - (end - start) * (1 - weight)
    if isinstance(weight, Node):
        return where(absolute(weight) < 0.5, low, high)
    return low if abs(weight) < 0.5 else high


def _gelu_parts(x: Node, approximate: str) -> tuple[Node, Node]:
    """The share of x that passes, and its slope."""
    if approximate == "none":
        return 0.5 * (1 + erf(x * 0.5**0.5)), exp(x * x * -0.5) * (2 * math.pi) ** -0.5
    scale, cubic = (2 / math.pi) ** 0.5, 0.044715
    inner = tanh(scale * x * (1 + cubic * x * x))
    return 0.5 * (1 + inner), 0.5 * scale * (1 - inner * inner) * (1 + 3 * cubic * x * x)


def _gelu_backward(grad: Node, x: Node, approximate: str = "none") -> Node:
    share, slope = _gelu_parts(x, approximate)
    return grad * (share + x * slope)


def _elu_backward(grad: Node, alpha: float, scale: float, inner: float, is_result: bool, x: Node) -> Node:
    negative = x + alpha * scale if is_result else exp(x * inner) * (alpha * scale)
    return grad * where(x <= 0, negative * inner, scale)


def _reduced(loss: Node, reduction: int) -> Node:
    return (loss, loss.mean(), loss.sum())[reduction] if loss.shape else loss


def _shared(grad: Node, slope: Node, reduction: int) -> Node:
    return grad * (slope / slope.size if reduction == 1 else slope)


def _huber(x: Node, y: Node, reduction: int = 1, delta: float = 1) -> Node:
    slope = clamp(x - y, -delta, delta)
    return _reduced(slope * (x - y - 0.5 * slope), reduction)


def _smooth_l1(x: Node, y: Node, reduction: int = 1, beta: float = 1) -> Node:
    return _huber(x, y, reduction, beta) / beta if beta else _reduced(absolute(x - y), reduction)


def _nan_to_num(x: Node, nan: Any = None, posinf: Any = None, neginf: Any = None) -> Node:
    limits = torch.finfo(x.dtype)
    x = where(x.eq(math.inf), limits.max if posinf is None else posinf, x)
    return where(x.ne(x), nan or 0.0, where(x.eq(-math.inf), limits.min if neginf is None else neginf, x))


# Their tensors are first brought to one type, which is the result's unless they work in place.
ARITHMETIC: dict[str, Any] = {
    **{op: partial(apply, op) for op in ("exp", "expm1", "log", "log1p", "sqrt", "tanh", "erf", "sin")},
    **{op: partial(apply, op) for op in ("cos", "atan", "lgamma", "maximum", "minimum")},
    **{op: partial(_rounded, op) for op in ("floor", "ceil", "trunc", "round")},
    **{f"bitwise_{op}": partial(apply, op) for op in ("and", "or", "xor")},
    **{"add": _add, "div": _div, "remainder": _remainder, "pow": _pow, "lerp": _lerp, "abs": absolute},
    **{"sign": sign, "sgn": sign, "sigmoid": sigmoid, "clamp": clamp, "nan_to_num": _nan_to_num},
    "sub": lambda x, y, alpha=1: x - _scaled(y, alpha),
    "rsub": lambda x, y, alpha=1: y - x * alpha,
    "mul": lambda x, y: x & y if x.dtype == torch.bool else x * y,
    "neg": lambda x: -x,
    "fmod": partial(_divided, "fmod"),
    "floor_divide": partial(_div, rounding_mode="floor"),
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / sqrt(x),
    "log2": lambda x: log(x) / math.log(2),
    "log10": lambda x: log(x) / math.log(10),
    "atanh": lambda x: 0.5 * (log1p(x) - log1p(-x)),
    "asinh": lambda x: sign(x) * _asinh(absolute(x)),
    "xlogy": _xlogy,
    "addcmul": lambda x, a, b, value=1: x + a * value * b,
    "addcdiv": lambda x, a, b, value=1: x + a * value / b,
    "clamp_min": clamp,
    "clamp_max": lambda x, max: clamp(x, max=max),
    "bitwise_not": lambda x: x.eq(False) if x.dtype == torch.bool else -1 - x,
    "relu": lambda x: clamp(x, 0),
    "threshold_backward": lambda grad, x, threshold: where(x <= threshold, 0.0, grad),
    "hardtanh": lambda x, low=-1, high=1: clamp(x, low, high),
    "hardtanh_backward": lambda grad, x, low, high: where((x <= low) | (x >= high), 0.0, grad),
    "leaky_relu": lambda x, slope=0.01: where(x > 0, x, x * slope),
    "leaky_relu_backward": lambda grad, x, slope, is_result: where(x > 0, grad, grad * slope),
    "tanh_backward": lambda grad, y: grad * (1 - y * y),
    "sigmoid_backward": lambda grad, y: grad * y * (1 - y),
    "silu": lambda x: x * sigmoid(x),
    "silu_backward": lambda grad, x: grad * sigmoid(x) * (1 + x * (1 - sigmoid(x))),
    "gelu": lambda x, approximate="none": x * _gelu_parts(x, approximate)[0],
    "gelu_backward": _gelu_backward,
    "elu": lambda x, alpha=1, scale=1, inner=1: where(x > 0, x, apply("expm1", x * inner) * alpha) * scale,
    "elu_backward": _elu_backward,
    "softplus": lambda x, beta=1, threshold=20: where(x * beta > threshold, x, log1p(exp(x * beta)) / beta),
    "softplus_backward": lambda grad, x, beta, threshold: (
        grad * where(x * beta > threshold, 1.0, sigmoid(x * beta))
    ),
    "mse_loss": lambda x, y, reduction=1: _reduced((x - y) * (x - y), reduction),
    "mse_loss_backward": lambda grad, x, y, reduction: _shared(grad, 2 * (x - y), reduction),
    "huber_loss": _huber,
    "huber_loss_backward": lambda grad, x, y, reduction, delta: _shared(
        grad, clamp(x - y, -delta, delta), reduction
    ),
    "smooth_l1_loss": _smooth_l1,
    "smooth_l1_loss_backward": lambda grad, x, y, reduction, beta: _shared(
        grad, clamp((x - y) / beta, -1, 1) if beta else sign(x - y), reduction
    ),
}

COMPARISONS: dict[str, Any] = {
    **{op: partial(apply, op) for op in ("lt", "le", "eq", "ne")},
    "gt": lambda x, y: x > y,
    "ge": lambda x, y: x >= y,
    "isnan": lambda x: x.ne(x),
    "isinf": lambda x: absolute(x).eq(math.inf),
}

LOGICAL: dict[str, Any] = {
    **{f"logical_{op}": partial(apply, op) for op in ("and", "or", "xor")},
    "logical_not": lambda x: x.eq(False),
}

OTHERS: dict[str, Any] = {
    **dict.fromkeys(("clone", "_to_copy"), lambda x: x),
    "lift_fresh_copy": lambda x: Node("copy", x.dtype, x.shape, [x]) if len(x.shape) > 1 else x,
    "where": where,
    "masked_fill": lambda x, mask, value: where(mask, as_node(value, x.dtype), x),
    "copy": lambda x, source, non_blocking=False: source.expand(x.shape),
}
