"""A network's outputs for a few observations, without touching torch."""

import numpy as np
from torch import nn

from rltrain.base.spec import Array
from rltrain.engine.kernels import kernel, mlp, rowwise, views
from rltrain.engine.kernels.sampling import gather
from rltrain.engine.kernels.simd import WIDTH
from rltrain.engine.kernels.views import RELU, TANH, Net, Scaler
from rltrain.networks.normalizer import Normalizer
from rltrain.networks.policy import Forward, Policy


def accelerate(policy: Policy) -> Forward:
    """A `Policy.accelerator`."""
    policy.tensors  # noqa: B018 (settles the weights in their flat array before views are taken)
    return FusedForward(policy.network, policy.normalizer)


class FusedForward:
    def __init__(self, network: nn.Module, normalizer: Normalizer) -> None:
        self.net, self.scaler = views.net(network, WIDTH), views.scaler(normalizer)
        self.size = int(self.net.layers[-1]["outputs"])
        # Spread out, since Numba takes plain arrays much faster than tuples.
        self.arguments = (
            self.net.params,
            self.net.layers,
            np.zeros(len(self.net.values), np.float32),
            *self.scaler,
        )

    def __call__(self, obs: Array) -> Array:
        outputs = np.empty((len(obs), self.size), np.float32)
        if 4 * len(obs) <= WIDTH or len(obs) <= 8:
            _row_by_row(*self.arguments, obs, outputs)
        else:
            _in_batches(self.net, self.scaler, obs, np.arange(len(obs)), outputs)
        return outputs


@kernel
def _row_by_row(
    params: Array,
    layers: Array,
    values: Array,
    mean: Array,
    scale: Array,
    clip: Array,
    tail: Array,
    obs: Array,
    outputs: Array,
) -> None:
    for row in range(len(obs)):
        for i in range(len(mean)):
            values[i] = rowwise.soft_clip((obs[row, i] - mean[i]) * scale[i], clip[0], tail[0])
        for layer in layers:
            m, n = layer.outputs, layer.inputs
            x, y = values[layer.source : layer.source + n], values[layer.dest : layer.dest + m]
            weights, bias = params[layer.weight :], params[layer.bias :]
            for i in range(m):
                y[i] = rowwise.dot(x, weights[np.uint64(i * n) :]) + bias[i]
            if layer.norm >= 0:
                _layer_norm(y, params[layer.norm :])
            if layer.activation == RELU:
                for i in range(m):
                    y[i] = rowwise.ZERO if y[i] <= 0 else y[i]
            elif layer.activation == TANH:
                for i in range(m):
                    y[i] = rowwise.tanh(y[i])
        for i in range(outputs.shape[1]):
            outputs[row, i] = values[layers[-1].dest + i]


@kernel
def _layer_norm(x: Array, affine: Array) -> None:
    size = np.float32(len(x))
    mean = rowwise.total(x) / size
    for i in range(len(x)):
        x[i] -= mean
    inverse = rowwise.ONE / np.sqrt(rowwise.dot(x, x) / size + rowwise.NORM_EPSILON)
    for i in range(len(x)):
        x[i] = affine[i] * x[i] * inverse + affine[len(x) + i]


@kernel
def _in_batches(net: Net, scaler: Scaler, obs: Array, rows: Array, outputs: Array) -> None:
    for start in range(0, len(obs), WIDTH):
        batch = rows[start : start + WIDTH]
        gather(net.values, obs, batch, scaler)
        mlp.forward(net)
        for b in range(len(batch)):
            for i in range(outputs.shape[1]):
                outputs[start + b, i] = net.values[net.out + i, b]
