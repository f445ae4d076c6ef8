"""A float32 vector type for Numba, as wide as a row of a matrix product's register tile.

LLVM splits it into the machine's own registers: AVX-512, AVX2, SSE or NEON. Nothing here checks bounds.
"""

from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import models, register_model

intrinsic: Any = numba.extending.intrinsic  # its stubs keep the `typing` argument, which callers leave out
_settings: Any = numba.config
_features = get_host_cpu_features() if _settings.CPU_FEATURES is None else _settings.CPU_FEATURES
# Floats in a register, and registers in a vector: four vectors of sums must leave some registers free.
LANES, PARTS = (16, 4) if "+avx512f" in _features else (8, 2) if "+avx," in _features else (4, 2)
WIDTH = LANES * PARTS

_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_VECTOR = ir.VectorType(_FLOAT, WIDTH)
vector = type("Vector", (types.Type,), {})(f"rltrain.vector{WIDTH}")


@register_model(type(vector))
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def _address(context: Any, builder: Any, signature: Any, args: Any, count: int) -> Any:
    """Of `count` floats in the first argument, a contiguous array, at the flat offset in the second."""
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), ir.VectorType(_FLOAT, count).as_pointer())


def _shuffle(builder: Any, first: Any, second: Any, picks: Any) -> Any:
    picks = list(picks)
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INT, len(picks)), picks))


def _join(builder: Any, parts: list[Any]) -> Any:
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [_shuffle(builder, a, b, range(2 * a.type.count)) for a, b in pairs]
    return parts[0]


def _repeated_load(count: int) -> Any:
    @intrinsic
    def load(typing: Any, array: Any, offset: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            values = builder.load(_address(context, builder, signature, args, count), align=4)
            return _shuffle(builder, values, values, (lane % count for lane in range(WIDTH)))

        return vector(array, types.int64), generate

    return load


load = _repeated_load(WIDTH)
repeat_register = _repeated_load(LANES)
repeat_scalar = _repeated_load(1)


@intrinsic
def zeros(typing: Any) -> Any:
    return vector(), lambda *_: ir.Constant(_VECTOR, None)


@intrinsic
def store(typing: Any, array: Any, offset: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args, WIDTH), align=4)

    return types.void(array, types.int64, vector), generate


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
        return builder.call(
            cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{WIDTH}f32"), args
        )

    return vector(vector, vector, vector), generate


@intrinsic
def where_positive(typing: Any, test: Any, values: Any) -> Any:
    """0 where `test` <= 0, else `values`; so NaN passes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        zero = ir.Constant(_VECTOR, None)
        return builder.select(builder.fcmp_ordered("<=", args[0], zero), zero, args[1])

    return vector(vector, vector), generate


@intrinsic
def load_rows(typing: Any, array: Any, offset: Any, stride: Any) -> Any:
    """One register from each of PARTS rows, side by side."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array, offset, stride = args
        parts = []
        for _ in range(PARTS):
            parts.append(builder.load(_address(context, builder, signature, (array, offset), LANES), align=4))
            offset = builder.add(offset, stride)
        return _join(builder, parts)

    return vector(array, types.int64, types.int64), generate


@intrinsic
def register_sums(typing: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """The sum of each register of four vectors, for `store_sums`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def halve(x: Any, y: Any) -> Any:
            evens, odds = (_shuffle(builder, x, y, range(start, 2 * LANES, 2)) for start in (0, 1))
            return builder.fadd(evens, odds)

        parts = [_shuffle(builder, v, v, range(i, i + LANES)) for v in args for i in range(0, WIDTH, LANES)]
        for _ in range(LANES.bit_length() - 1):
            parts = [halve(x, y) for x, y in zip(parts[::2], parts[1::2], strict=True)]
        sums = _join(builder, parts)
        return _shuffle(builder, sums, sums, (lane % sums.type.count for lane in range(WIDTH)))

    return vector(vector, vector, vector, vector), generate


@intrinsic(prefer_literal=True)
def store_sums(typing: Any, array: Any, offset: Any, sums: Any, which: Any, count: Any) -> Any:
    """The first `count` of the sums that came from vector number `which`, a constant."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        start = which.literal_value * PARTS
        part = _shuffle(builder, args[2], args[2], range(start, start + PARTS))
        address = _address(context, builder, signature, args, PARTS)
        with builder.if_else(builder.icmp_signed("==", args[4], args[4].type(PARTS)), likely=True) as (
            whole,
            cut,
        ):
            with whole:
                builder.store(part, address, align=4)
            with cut, cgutils.for_range(builder, args[4]) as loop:
                place = builder.gep(builder.bitcast(address, _FLOAT.as_pointer()), [loop.index])
                builder.store(builder.extract_element(part, loop.index), place)

    return types.void(array, types.int64, vector, which, types.int64), generate
