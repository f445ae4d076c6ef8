"""A user's own network, tried once so that a mistake in it shows before the run begins."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.dropout import _DropoutNd

from rltrain.base.errors import ConfigError
from rltrain.base.loading import instantiate
from rltrain.base.spec import Spec
from rltrain.base.state import globals_preserved

ROWS = 2


def own_network(entry: dict[str, Any], spec: Spec, action_size: int, outputs: int) -> nn.Module:
    network = instantiate(entry, spec, action_size, outputs)
    if not isinstance(network, nn.Module) or not any(param.requires_grad for param in network.parameters()):
        raise ConfigError("agent.network must give a torch.nn.Module with parameters to learn.")
    for layer in () if action_size else network.modules():  # a Q-critic never acts
        if layer.training and (isinstance(layer, _BatchNorm) or (isinstance(layer, _DropoutNd) and layer.p)):
            raise ConfigError(
                f"agent.network holds {type(layer).__name__}. Networks collect in training mode, so "
                "actions would depend on chance or on the batch. Leave it out, or use LayerNorm."
            )

    inputs = [torch.zeros(ROWS, *spec.obs_shape)]
    if action_size:
        inputs.append(torch.zeros(ROWS, action_size))
    # A copy takes the zeros, so that the network keeps nothing of them. One that is complete only after a
    # first call gets them too: lazy layers learn their sizes from it, and weight_norm can then be copied.
    attributes = (value for layer in network.modules() for value in vars(layer).values())
    can_copy = all(value.is_leaf for value in attributes if isinstance(value, Tensor))
    trial = copy.deepcopy(network) if can_copy else network
    with torch.no_grad():
        result = trial(*inputs)
        if _sizes(trial) != _sizes(network):
            network(*inputs)
    found = tuple(result.shape) if isinstance(result, Tensor) else f"a {type(result).__name__}"
    if found != (ROWS, outputs):
        raise ConfigError(
            f"For {ROWS} observations agent.network must give shape {(ROWS, outputs)}, not {found}."
        )
    return network


def _sizes(network: nn.Module) -> list[int | None]:
    return [None if nn.parameter.is_lazy(weight) else weight.numel() for weight in network.parameters()]


@contextmanager
def eval_mode(module: nn.Module) -> Iterator[None]:
    """Then each layer is back in its own mode, which a frozen one may have had before."""
    modes = [(layer, layer.training) for layer in module.modules()]
    module.eval()
    try:
        yield
    finally:
        for layer, training in modes:
            layer.training = training


@torch.no_grad()
def check_deterministic(network: nn.Module, obs: Tensor) -> None:
    """A network may draw random numbers while it trains, but not when it is evaluated."""
    trial = copy.deepcopy(network).eval()
    with torch.random.fork_rng(devices=[]), globals_preserved():
        first, *others = (trial(obs) for _ in range(8))
    if not all(torch.allclose(first, other, atol=0, equal_nan=True) for other in others):
        raise ConfigError(
            "agent.network gives different outputs for one observation, even in evaluation mode. Draw random "
            "numbers only if self.training, as in functional.dropout(x, 0.1, self.training)."
        )
