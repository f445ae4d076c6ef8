"""The graph's elementwise operations as machine instructions.

libm's functions take one number at a time, so the common ones are series here, good to float32's rounding.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch

from rltrain.engine.compiler.llvm import Value

INSTRUCTIONS = {"abs": "fabs", "round": "roundeven"} | {
    name: name for name in ("floor", "ceil", "trunc", "sqrt")
}
LIBM = ("exp", "expm1", "log", "log1p", "tanh", "erf", "sin", "cos", "pow", "atan", "lgamma")
LN2_HIGH = 355 / 512  # so few bits that its products with exponents are exact


def elementwise(op: str, x: Value, *others: Value) -> Value:
    if op == "where":
        return x.choose(*others)
    if op in ("maximum", "minimum"):
        (y,) = others
        wins = x > y if op == "maximum" else x < y
        return (wins.op("or", x.op("ne", x)) if x.dtype.is_floating_point else wins).choose(x, y)
    if op == "bounded":
        return x.clamp(0, others[0] - 1)
    if op == "pair":
        return _bfloat16(x).op("lshr", 16).op("or", _bfloat16(others[0]).op("and", -0x10000))
    if op in INSTRUCTIONS:
        return x.intrinsic(INSTRUCTIONS[op])
    if op in SERIES and x.dtype == torch.float32:
        return SERIES[op](x)
    if op in LIBM:
        return _lane_by_lane(f"{op}f" if x.dtype == torch.float32 else op, x.beside(*others))
    return x.op(op, *others)


def _lane_by_lane(function: str, values: list[Value]) -> Value:
    code, first = values[0].code, values[0]
    lanes = [
        code.call(function, first.dtype, 0, *(x.lane(i) for x in values)) for i in range(first.width or 1)
    ]
    return join(lanes) if first.width else lanes[0]


def join(lanes: list[Value]) -> Value:
    result = Value(lanes[0].code, "poison", lanes[0].dtype, len(lanes))
    for i, lane in enumerate(lanes):
        result = lane.code.value(f"insertelement {result}, {lane}, i32 {i}", lane.dtype, len(lanes))
    return result


def _bfloat16(x: Value) -> Value:
    """Rounded to the nearest, in the upper 16 bits."""
    return x.convert("bitcast", torch.int32) + 0x8000


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The lowest power's coefficient comes first."""
    result = x.code.const(coefficients[-1], x.dtype)
    for coefficient in coefficients[-2::-1]:
        result = result.fma(x, coefficient)
    return result


def _exp(x: Value) -> Value:
    is_zero = x < -104  # these lanes compute exp(0) instead, since an underflow can be slow
    x, magic = is_zero.choose(0, (x > 89).choose(89, x)), 1.5 * 2**23  # adding it rounds to an integer
    shifted = x.fma(1 / math.log(2), magic)
    n, whole = shifted - magic, shifted.convert("bitcast", torch.int32) - 0x4B400000
    rest = n.fma(LN2_HIGH - math.log(2), n.fma(-LN2_HIGH, x))
    result, half = _polynomial(rest, [1 / math.factorial(k) for k in range(8)]), whole.op("ashr", 1)
    for exponent in (half, whole - half):  # in two steps, so that it can overflow and underflow
        result *= (exponent + 127).op("shl", 23).convert("bitcast", torch.float32)
    return is_zero.choose(0, result)


def _expm1(x: Value) -> Value:
    near_zero = x * _polynomial(x, [1 / math.factorial(k) for k in range(1, 8)])
    return (x.intrinsic("fabs") < 0.35).choose(near_zero, _exp(x) - 1)


def _log(x: Value) -> Value:
    is_denormal = x < 2.0**-126
    bits = is_denormal.choose(x * 2.0**23, x).convert("bitcast", torch.int32)
    exponent = (bits - 0x3F3504F3).op("ashr", 23)  # which leaves a mantissa from 1/√2 to √2
    mantissa = (bits - exponent.op("shl", 23)).convert("bitcast", torch.float32)
    exponent = is_denormal.choose(exponent - 23, exponent)
    s = (mantissa - 1) / (mantissa + 1)
    result = exponent.to(torch.float32).fma(
        math.log(2), s * _polynomial(s * s, [2 / k for k in range(1, 11, 2)])
    )
    special = x.op("eq", 0).choose(-math.inf, (x < 0).choose(math.nan, x))
    return (x > 0).op("and", x < math.inf).choose(result, special)


def _log1p(x: Value) -> Value:
    rounded = x + 1
    exact = rounded.op("eq", 1).op("or", x.op("eq", math.inf))
    return exact.choose(x, _log(rounded) * (x / (rounded - 1)))


def _tanh(x: Value) -> Value:
    """Lambert's x / (1 + x² / (3 + ...)), as one fraction."""
    top, bottom = np.zeros(1), np.ones(1)
    for odd in range(31, 0, -2):
        top, bottom = bottom, np.polyadd(odd * bottom, np.append(top, 0))
    x = x.clamp(-9, 9)  # from there on it rounds to 1
    above, below = (_polynomial(x * x, np.trim_zeros(side, "f")[::-1] / bottom[-1]) for side in (top, bottom))
    return (x * above / below).clamp(-1, 1)


def _erf(x: Value) -> Value:
    """Its Taylor series near 0, and elsewhere Abramowitz and Stegun's 7.1.26."""
    size = x.intrinsic("fabs")
    t = x.code.const(1, x.dtype) / size.fma(0.3275911, 1)
    tail = t * _polynomial(t, [-0.254829592, 0.284496736, -1.421413741, 1.453152027, -1.061405429])
    taylor = [2 * (-1) ** k / (math.sqrt(math.pi) * math.factorial(k) * (2 * k + 1)) for k in range(6)]
    far = tail.fma(_exp(x * x * -1), 1).intrinsic("copysign", x)
    return (size < 0.5).choose(x * _polynomial(x * x, taylor), far)


def _sin(x: Value, phase: float = 0) -> Value:
    halves = x.to(torch.float64).fma(1 / math.pi, phase)
    nearest = halves.intrinsic("roundeven")
    rest = ((halves - nearest) * math.pi).to(torch.float32)
    result = rest * _polynomial(rest * rest, [(-1) ** k / math.factorial(2 * k + 1) for k in range(7)])
    result = ((nearest * 0.5).intrinsic("floor") * 2).op("eq", nearest).choose(result, result * -1)
    is_far = x.intrinsic("fabs") > 1e6  # where float64 no longer finds the place within a turn
    return x.code.unless(is_far, result, lambda: _lane_by_lane("cosf" if phase else "sinf", [x]))


SERIES: dict[str, Callable[[Value], Value]] = {
    **{"exp": _exp, "expm1": _expm1, "log": _log, "log1p": _log1p, "tanh": _tanh, "erf": _erf},
    **{"sin": _sin, "cos": lambda x: _sin(x, 0.5)},
}
