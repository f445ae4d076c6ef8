"""Matrix products and tanh, on this CPU's vectors and on narrower ones."""

import os
import subprocess
import sys
from itertools import product as combinations
from pathlib import Path

import numpy as np
import platformdirs
import pytest

from rltrain.engine.kernels import rowwise
from rltrain.engine.kernels.matmul import SPARE_ROWS, outer, product
from rltrain.engine.kernels.simd import LANES, WIDTH

SHAPES = list(combinations([1, 2, 3, 4, 5, 7, 17, 67], [1, 2, 3, 5, 8, 33], [WIDTH, 3 * WIDTH]))


def whole_numbers(rng, *shape):
    """Their sums of products are exact in any order."""
    return rng.integers(-9, 10, shape).astype(np.float32)


def test_product_on_odd_shapes_writes_its_rows_and_no_others():
    rng = np.random.default_rng(0)
    for m, n, width in SHAPES:
        rows, params = whole_numbers(rng, 1 + n + m + 4, width), whole_numbers(rng, 3 + m * n + m)
        weights, bias, inputs = params[3 : 3 + m * n], params[3 + m * n :], rows[1 : 1 + n]
        expected = rows.copy()
        expected[1 + n : 1 + n + m] = weights.reshape(m, n) @ inputs + bias[:, None]
        product(rows, 1 + n, m, 1, n, params, 3, n, 1, 3 + m * n)
        np.testing.assert_array_equal(rows, expected, f"{m} x {n}")

        expected[1 + n : 1 + n + m] = weights.reshape(n, m).T @ inputs
        product(rows, 1 + n, m, 1, n, params, 3, 1, m, -1)
        np.testing.assert_array_equal(rows, expected, f"{m} x {n}, transposed")


def test_outer_on_odd_shapes_drops_what_it_reads_past_its_inputs():
    rng = np.random.default_rng(0)
    for m, n, width in SHAPES:
        deltas, values = whole_numbers(rng, 2 + m, width), whole_numbers(rng, 1 + n + SPARE_ROWS, width)
        values[1 + n :] = np.nan
        grad = whole_numbers(rng, 3 + m * n + 20)
        expected = grad.copy()
        expected[3 : 3 + m * n] = (deltas[2:] @ values[1 : 1 + n].T).ravel()
        outer(grad, 3, deltas, 2, m, values, 1, n)
        np.testing.assert_array_equal(grad, expected, f"{m} x {n}")


def test_relu_lets_nan_through():
    rows = np.resize(np.array([-2, 0, 3, np.nan, -np.inf], np.float32), (3, 2 * WIDTH))
    expected = np.stack([rows[0], np.maximum(rows[1], 0), rows[2]])
    rowwise.keep_where_positive(rows, rows, 1, 1)
    np.testing.assert_array_equal(rows, expected)


def test_tanh_is_right_to_float32s_rounding_and_never_passes_one():
    sizes = np.concatenate([np.linspace(0, 12, 200_000), np.geomspace(1e-30, 1e30, 1000), [np.inf, np.nan]])
    rows = np.array([sizes, -sizes], np.float32)
    expected = np.tanh(rows.astype(np.float64))
    rowwise.tanh_rows(rows, 0, 2)
    np.testing.assert_allclose(rows, expected, rtol=6e-7)
    assert np.nanmax(np.abs(rows)) == 1


# Four lanes are also the layout on ARM's NEON.
@pytest.mark.parametrize(("lanes", "features"), [(8, "+avx,+avx2,+fma"), (4, "+sse2")])
def test_all_this_holds_on_narrower_vectors(lanes, features):
    if lanes >= LANES:
        pytest.skip("this CPU's own vectors are no wider")
    cache = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("rltrain")
    target = {
        "NUMBA_CPU_NAME": "x86-64",
        "NUMBA_CPU_FEATURES": features,
        "NUMBA_CACHE_DIR": str(Path(cache, f"lanes{lanes}")),
    }
    script = (
        f"from rltrain.engine.kernels.simd import LANES; import pytest; assert LANES == {lanes};"
        f"exit(pytest.main(['--noconftest', '-p', 'no:cacheprovider', '-k', 'not narrower', {__file__!r}]))"
    )
    result = subprocess.run([sys.executable, "-c", script], env=os.environ | target, capture_output=True)
    assert result.returncode == 0, result.stdout.decode() + result.stderr.decode()
