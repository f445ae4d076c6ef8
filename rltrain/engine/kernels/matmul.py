"""The two matrix products of a layer, in register tiles.

At these sizes BLAS spends much of its time packing; these read the weights where they lie.
"""

from rltrain.base.spec import Array
from rltrain.engine.kernels import kernel, simd
from rltrain.engine.kernels.simd import LANES, PARTS, WIDTH

SPARE_ROWS = PARTS  # `outer` reads this far past its inputs, and drops what it gets


@kernel
def product(
    rows: Array,
    dest: int,
    m: int,
    source: int,
    n: int,
    params: Array,
    weight: int,
    di: int,
    dk: int,
    bias: int,
) -> None:
    """rows[dest + i] = params[bias + i] + sum over k < n of params[weight + i*di + k*dk] * rows[source + k].

    For i < m. A negative `bias` means none.
    """
    width = rows.shape[1]
    for column in range(0, width, WIDTH):
        for i0 in range(0, m, 4):
            # Past the end, the last row is simply computed again.
            i1, i2, i3 = min(i0 + 1, m - 1), min(i0 + 2, m - 1), min(i0 + 3, m - 1)
            s0 = s1 = s2 = s3 = simd.zeros()
            if bias >= 0:
                s0, s1 = simd.repeat_scalar(params, bias + i0), simd.repeat_scalar(params, bias + i1)
                s2, s3 = simd.repeat_scalar(params, bias + i2), simd.repeat_scalar(params, bias + i3)
            for k in range(n):
                x, at = simd.load(rows, (source + k) * width + column), weight + k * dk
                s0 = simd.fma(simd.repeat_scalar(params, at + i0 * di), x, s0)
                s1 = simd.fma(simd.repeat_scalar(params, at + i1 * di), x, s1)
                s2 = simd.fma(simd.repeat_scalar(params, at + i2 * di), x, s2)
                s3 = simd.fma(simd.repeat_scalar(params, at + i3 * di), x, s3)
            simd.store(rows, (dest + i0) * width + column, s0)
            simd.store(rows, (dest + i1) * width + column, s1)
            simd.store(rows, (dest + i2) * width + column, s2)
            simd.store(rows, (dest + i3) * width + column, s3)


@kernel
def outer(
    grad: Array, weight: int, deltas: Array, dest: int, m: int, values: Array, source: int, n: int
) -> None:
    """grad[weight + i*n + k] = deltas[dest + i] . values[source + k], for i < m and k < n."""
    width = values.shape[1]
    for i0 in range(0, m, 4):
        i1, i2, i3 = min(i0 + 1, m - 1), min(i0 + 2, m - 1), min(i0 + 3, m - 1)
        for k in range(0, n, PARTS):
            s0 = s1 = s2 = s3 = simd.zeros()
            for column in range(0, width, LANES):
                x = simd.load_rows(values, (source + k) * width + column, width)
                s0 = simd.fma(simd.repeat_register(deltas, (dest + i0) * width + column), x, s0)
                s1 = simd.fma(simd.repeat_register(deltas, (dest + i1) * width + column), x, s1)
                s2 = simd.fma(simd.repeat_register(deltas, (dest + i2) * width + column), x, s2)
                s3 = simd.fma(simd.repeat_register(deltas, (dest + i3) * width + column), x, s3)
            sums, count = simd.register_sums(s0, s1, s2, s3), min(PARTS, n - k)
            simd.store_sums(grad, weight + i0 * n + k, sums, 0, count)
            simd.store_sums(grad, weight + i1 * n + k, sums, 1, count)
            simd.store_sums(grad, weight + i2 * n + k, sums, 2, count)
            simd.store_sums(grad, weight + i3 * n + k, sums, 3, count)
