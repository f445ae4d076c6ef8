"""Activations, layer norm and sums, on rows `first` up to `first + count` of a [features, batch] array."""

import numpy as np

from rltrain.base.spec import Array
from rltrain.engine.kernels import kernel, reduction, simd
from rltrain.engine.kernels.simd import WIDTH

ZERO, ONE = np.float32(0), np.float32(1)
NORM_EPSILON = np.float32(1e-5)


def _tanh_fraction(depth: int) -> tuple[tuple[np.float32, ...], ...]:
    """Lambert's tanh x = x / (1 + x² / (3 + ...)), as x * top(x²) / bottom(x²), highest power first."""
    top, bottom = np.zeros(1), np.ones(1)
    for odd in range(2 * depth - 1, 0, -2):
        top, bottom = bottom, np.polyadd(odd * bottom, np.append(top, 0))
    return tuple(
        tuple(np.float32(c / bottom[-1]) for c in np.trim_zeros(side, "f")) for side in (top, bottom)
    )


TANH_TOP, TANH_BOTTOM = _tanh_fraction(16)
TANH_LIMIT = np.float32(9)  # from here on tanh rounds to 1


@kernel
def clip(x: np.float32, limit: np.float32) -> np.float32:
    return limit if x > limit else -limit if x < -limit else x


@kernel
def soft_clip(x: np.float32, limit: np.float32, tail: np.float32) -> np.float32:
    """The normaliser's tails."""
    if abs(x) > limit:
        return clip(x, limit) * (ONE + tail * np.log(min(abs(x) / limit, np.float32(1e30))))
    return x


@kernel
def tanh(x: np.float32) -> np.float32:
    """Within float32 rounding, and unlike libm's it vectorises."""
    x = clip(x, TANH_LIMIT)
    top = bottom = ZERO
    for coefficient in TANH_TOP:
        top = top * (x * x) + coefficient
    for coefficient in TANH_BOTTOM:
        bottom = bottom * (x * x) + coefficient
    return clip(x * top / bottom, ONE)


@reduction
def total(x: Array) -> np.float32:
    result = ZERO
    for i in range(len(x)):
        result += x[i]
    return result


@reduction
def dot(x: Array, y: Array) -> np.float32:
    result = ZERO
    for i in range(len(x)):
        result += x[i] * y[i]
    return result


@kernel
def keep_where_positive(rows: Array, test: Array, first: int, count: int) -> None:
    """ReLU if `test` is `rows`; its gradient if `rows` are the deltas."""
    width = rows.shape[1]
    for at in range(first * width, (first + count) * width, WIDTH):
        simd.store(rows, at, simd.where_positive(simd.load(test, at), simd.load(rows, at)))


@kernel
def tanh_rows(rows: Array, first: int, count: int) -> None:
    for i in range(first, first + count):
        row = rows[i]
        for b in range(len(row)):
            row[b] = tanh(row[b])


@kernel
def tanh_gradient(deltas: Array, values: Array, first: int, count: int) -> None:
    for i in range(first, first + count):
        delta, value = deltas[i], values[i]
        for b in range(len(delta)):
            delta[b] *= ONE - value[b] * value[b]


@kernel
def layer_norm(values: Array, first: int, count: int, dest: int, affine: Array) -> None:
    """Standardises the rows in place, and writes them scaled and shifted at `dest`.

    The two rows after them keep the means and inverse deviations.
    """
    mean, inverse, share = values[first + count], values[first + count + 1], np.float32(1 / count)
    for b in range(len(mean)):
        mean[b] = inverse[b] = ZERO
    for i in range(count):
        row = values[first + i]
        for b in range(len(row)):
            mean[b] += share * row[b]
    for i in range(count):
        row = values[first + i]
        for b in range(len(row)):
            row[b] -= mean[b]
            inverse[b] += share * row[b] * row[b]
    for b in range(len(mean)):
        inverse[b] = ONE / np.sqrt(inverse[b] + NORM_EPSILON)
    for i in range(count):
        row, out, scale, shift = values[first + i], values[dest + i], affine[i], affine[count + i]
        for b in range(len(row)):
            row[b] *= inverse[b]
            out[b] = scale * row[b] + shift


@kernel
def layer_norm_gradient(
    deltas: Array, values: Array, first: int, count: int, dest: int, affine: Array
) -> None:
    mean, slope, share = deltas[first + count], deltas[first + count + 1], np.float32(1 / count)
    inverse = values[first + count + 1]
    for b in range(len(mean)):
        mean[b] = slope[b] = ZERO
    for i in range(count):
        delta, row, scale = deltas[dest + i], values[first + i], share * affine[i]
        for b in range(len(row)):
            mean[b] += scale * delta[b]
            slope[b] += scale * delta[b] * row[b]
    for i in range(count):
        delta, row, out, scale = deltas[dest + i], values[first + i], deltas[first + i], affine[i]
        for b in range(len(row)):
            out[b] = inverse[b] * (scale * delta[b] - mean[b] - row[b] * slope[b])
