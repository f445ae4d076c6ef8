"""A user's own network, tried once so that a mistake in it shows before the run begins."""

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

    inputs = [torch.zeros(ROWS, *spec.obs_shape), torch.zeros(ROWS, action_size)]
    with torch.no_grad():
        result = network(*inputs[: 2 if action_size else 1])  # this also gives lazy layers their sizes
    found = tuple(result.shape) if isinstance(result, Tensor) else f"a {type(result).__name__}"
    if found != (ROWS, outputs):
        raise ConfigError(
            f"For {ROWS} observations agent.network must give shape {(ROWS, outputs)}, not {found}."
        )
    return network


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
    with eval_mode(network), torch.random.fork_rng(devices=[]), globals_preserved():
        first, *others = (network(obs) for _ in range(8))
    if not all(torch.allclose(first, other, atol=0, equal_nan=True) for other in others):
        raise ConfigError(
            "agent.network gives different outputs for one observation, even in evaluation mode. Draw random "
            "numbers only if self.training, as in functional.dropout(x, 0.1, self.training)."
        )
