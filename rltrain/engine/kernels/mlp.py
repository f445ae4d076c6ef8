"""An MLP's forward and backward passes over a batch."""

from typing import Any

import numpy as np

from rltrain.base.spec import Array
from rltrain.engine.kernels import kernel, rowwise
from rltrain.engine.kernels.matmul import outer, product
from rltrain.engine.kernels.views import RELU, TANH, Net

# Typed, since Numba would compile `product` again for each plain constant.
NEXT: Any = np.int64(1)
NO_BIAS: Any = np.int64(-1)


@kernel
def forward(net: Net) -> None:
    """From the input rows of `net.values` to all the others."""
    for layer in net.layers:
        m, n = layer.outputs, layer.inputs
        product(net.values, layer.linear, m, layer.source, n, net.params, layer.weight, n, NEXT, layer.bias)
        if layer.norm >= 0:
            rowwise.layer_norm(net.values, layer.linear, m, layer.dest, net.params[layer.norm :])
        if layer.activation == RELU:
            rowwise.keep_where_positive(net.values, net.values, layer.dest, m)
        elif layer.activation == TANH:
            rowwise.tanh_rows(net.values, layer.dest, m)


@kernel
def backward(net: Net, first_row: int) -> None:
    """From the output rows of `net.deltas` back to `first_row`.

    With `net.inputs` that fills `net.grad`; with an input row it gives the inputs' gradient instead.
    """
    values, deltas, learns = net.values, net.deltas, first_row == net.inputs
    for index in range(len(net.layers) - 1, -1, -1):
        layer = net.layers[index]
        m, n = layer.outputs, layer.inputs
        if layer.activation == RELU:
            rowwise.keep_where_positive(deltas, values, layer.dest, m)
        elif layer.activation == TANH:
            rowwise.tanh_gradient(deltas, values, layer.dest, m)
        if layer.norm >= 0:
            rowwise.layer_norm_gradient(deltas, values, layer.linear, m, layer.dest, net.params[layer.norm :])
        if learns:
            outer(net.grad, layer.weight, deltas, layer.linear, m, values, layer.source, n)
            for i in range(m):
                net.grad[layer.bias + i] = rowwise.total(deltas[layer.linear + i])
            for i in range(m if layer.norm >= 0 else 0):
                net.grad[layer.norm + i] = rowwise.dot(deltas[layer.dest + i], values[layer.linear + i])
                net.grad[layer.norm + m + i] = rowwise.total(deltas[layer.dest + i])
        skip = max(0, first_row - layer.source)
        if skip < n:
            product(
                deltas,
                layer.source + skip,
                n - skip,
                layer.linear,
                m,
                net.params,
                layer.weight + skip,
                NEXT,
                n,
                NO_BIAS,
            )


@kernel
def copy_rows(dest: Array, source: Array) -> None:
    """All of `source` into the first rows of `dest`."""
    for i in range(len(source)):
        to, row = dest[i], source[i]
        for b in range(len(row)):
            to[b] = row[b]


@kernel
def run(net: Net, inputs: Array) -> None:
    """Forward from `inputs`. Rows of `net.values` that they don't cover stay as they are."""
    copy_rows(net.values, inputs)
    forward(net)
