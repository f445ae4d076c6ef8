"""Fully connected networks."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from rltrain.config.schema import AgentConfig

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu_,
    "tanh": torch.tanh,
    "elu": functional.elu,
    "gelu": functional.gelu,
    "silu": functional.silu,
    "leaky_relu": functional.leaky_relu,
}


class Layer(nn.Module):
    """Linear, then layer norm and an activation if asked for."""

    def __init__(self, inputs: int, outputs: int, activation: str | None = None, norm: bool = False) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, outputs)
        self.norm = nn.LayerNorm(outputs) if norm else None
        self.activation = activation

    def forward(self, x: Tensor) -> Tensor:
        x = self.linear(x)
        if self.norm is not None:
            x = self.norm(x)
        return ACTIVATIONS[self.activation](x) if self.activation else x


class MLP(nn.Module):
    def __init__(self, inputs: int, hidden: list[int], outputs: int, config: AgentConfig) -> None:
        super().__init__()
        sizes = [inputs, *hidden]
        layers = [Layer(m, n, config.activation, config.layer_norm) for m, n in pairwise(sizes)]
        self.layers = nn.Sequential(*layers, Layer(sizes[-1], outputs))

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.layers(inputs[0] if len(inputs) == 1 else torch.cat(inputs, dim=1))


class SplitMLP(nn.Module):
    """A critic whose observation and action each pass a first layer of their own."""

    def __init__(self, obs_size: int, action_size: int, outputs: int, config: AgentConfig) -> None:
        super().__init__()
        first, *rest = config.hidden
        self.obs_layer = Layer(obs_size, first, config.activation, config.layer_norm)
        self.action_layer = Layer(action_size, first, config.activation, config.layer_norm)
        self.merged = MLP(2 * first, rest, outputs, config)

    def forward(self, obs: Tensor, action: Tensor) -> Tensor:
        return self.merged(self.obs_layer(obs), self.action_layer(action))
