"""A user's own network, tried once so that a mistake in it shows before the run begins."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.dropout import _DropoutNd

from rltrain.base.errors import ConfigError
from rltrain.base.loading import instantiate
from rltrain.base.spec import Spec

ROWS = 2


def own_network(entry: dict[str, Any], spec: Spec, action_size: int, outputs: int) -> nn.Module:
    network = instantiate(entry, spec, action_size, outputs)
    if not isinstance(network, nn.Module) or not any(param.requires_grad for param in network.parameters()):
        raise ConfigError("agent.network must give a torch.nn.Module with parameters to learn.")
    for layer in () if action_size else network.modules():  # a Q-critic never acts
        if layer.training and (isinstance(layer, _BatchNorm) or (isinstance(layer, _DropoutNd) and layer.p)):
            raise ConfigError(
                f"agent.network holds {type(layer).__name__}. Networks stay in training mode, so a policy's "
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
