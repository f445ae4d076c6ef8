"""Torch's networks, optimisers and normaliser as kernels see them: arrays on the same memory."""

from typing import NamedTuple

import numpy as np
from torch import nn

from rltrain.base.spec import Array
from rltrain.engine.kernels.matmul import SPARE_ROWS
from rltrain.engine.kernels.simd import WIDTH
from rltrain.networks.adam import Adam
from rltrain.networks.flat import flatten
from rltrain.networks.mlp import Layer, SplitMLP
from rltrain.networks.normalizer import Normalizer

LINEAR, RELU, TANH = range(3)
ACTIVATIONS = {None: LINEAR, "relu": RELU, "tanh": TANH}

# A layer reads `inputs` rows at `source`, and writes `outputs` rows at `dest`: with a layer norm by way of
# `linear`, which otherwise equals `dest`. `weight`, `bias` and `norm` (-1 if none) index the parameters.
_FIELDS = ("inputs", "outputs", "source", "linear", "dest", "weight", "bias", "norm", "activation")
LAYER = np.dtype([(name, np.int64) for name in _FIELDS])


class Net(NamedTuple):
    params: Array
    grad: Array
    layers: Array
    values: Array  # [rows, padded batch]: the observation, the action, then each layer's outputs
    deltas: Array  # the loss's gradient for each of those
    inputs: int  # how many rows are inputs
    out: int  # the first row of the last layer


class Optimizer(NamedTuple):
    params: Array
    grad: Array
    mean: Array
    square: Array
    steps: Array
    lr: Array
    max_grad_norm: float


class Scaler(NamedTuple):
    mean: Array
    scale: Array
    clip: Array
    tail: Array


def net(module: nn.Module, batch_size: int, optimizer: Adam | None = None) -> Net:
    params = flatten(module)
    layers = [layer for layer in module.modules() if isinstance(layer, Layer)]
    # Layers read consecutive rows: the inputs, then the outputs of the layers before them.
    inputs = sum(layer.linear.in_features for layer in layers[: 2 if isinstance(module, SplitMLP) else 1])
    table = np.zeros(len(layers), LAYER)
    source, dest, offset = 0, inputs, 0
    scratch = inputs + sum(layer.linear.out_features for layer in layers)
    for i, layer in enumerate(layers):
        m, n = layer.linear.out_features, layer.linear.in_features
        linear, norm = (scratch, offset + m * n + m) if layer.norm else (dest, -1)
        table[i] = (n, m, source, linear, dest, offset, offset + m * n, norm, ACTIVATIONS[layer.activation])
        source, dest, scratch = source + n, dest + m, scratch + (m + 2 if layer.norm else 0)
        offset += sum(param.numel() for param in layer.parameters())
    grad = np.zeros(0, np.float32)
    if optimizer:
        grad = optimizer.grad.numpy()[params.storage_offset() - optimizer.flat.storage_offset() :][:offset]
    values, deltas = (rows(scratch + SPARE_ROWS, batch_size) for _ in range(2))
    return Net(params.numpy(), grad, table, values, deltas, inputs, int(table[-1]["dest"]))


def nets(modules: nn.ModuleList, batch_size: int, optimizer: Adam | None = None) -> tuple[Net, ...]:
    return tuple(net(module, batch_size, optimizer) for module in modules)


def rows(count: int, batch_size: int) -> Array:
    """Zeros [count, padded batch] that begin on a cache line."""
    width = -(-batch_size // WIDTH) * WIDTH
    memory = np.zeros(count * width + 16, np.float32)
    start = -memory.ctypes.data % 64 // 4
    return memory[start : start + count * width].reshape(count, width)


def optimizer(adam: Adam) -> Optimizer:
    tensors = (adam.flat, adam.grad, adam.mean, adam.square, adam.steps, adam.lr)
    params, grad, mean, square, steps, lr = (tensor.numpy().reshape(-1) for tensor in tensors)
    return Optimizer(params, grad, mean, square, steps, lr, adam.max_grad_norm or 0.0)


def scaler(normalizer: Normalizer) -> Scaler:
    return Scaler(*(getattr(normalizer, name).numpy() for name in Scaler._fields))
