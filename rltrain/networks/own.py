"""A user's own network, tried once so that a mistake in it shows before the run begins."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.dropout import _DropoutNd
from torch.nn.modules.lazy import LazyModuleMixin

from rltrain.base.errors import ConfigError
from rltrain.base.loading import instantiate
from rltrain.base.spec import Spec
from rltrain.base.state import globals_preserved

ROWS = 2


def own_network(entry: dict[str, Any], spec: Spec, action_size: int, outputs: int) -> nn.Module:
    network = instantiate(entry, spec, action_size, outputs)
    if not isinstance(network, nn.Module) or not any(param.requires_grad for param in network.parameters()):
        raise ConfigError("agent.network must give a torch.nn.Module with parameters to learn.")
    if not action_size:  # a Q-critic never acts
        _check_acting_layers(network)
    inputs = [torch.zeros(ROWS, *spec.obs_shape)]
    if action_size:
        inputs.append(torch.zeros(ROWS, action_size))
    result = _try_copy(network, inputs)
    found = tuple(result.shape) if isinstance(result, Tensor) else f"a {type(result).__name__}"
    if found != (ROWS, outputs):
        raise ConfigError(
            f"For {ROWS} observations agent.network must give shape {(ROWS, outputs)}, not {found}."
        )
    return network


def _check_acting_layers(network: nn.Module) -> None:
    for layer in network.modules():
        if layer.training and (isinstance(layer, _BatchNorm) or (isinstance(layer, _DropoutNd) and layer.p)):
            raise ConfigError(
                f"agent.network holds {type(layer).__name__}. Networks collect in training mode, so "
                "actions would depend on chance or on the batch. Leave it out, or use LayerNorm."
            )


@torch.no_grad()
def _try_copy(network: nn.Module, inputs: list[Tensor]) -> Any:
    """A copy takes the made-up inputs. The network's own lazy layers learn only their sizes from it."""
    for layer in network.modules():
        for name, value in vars(layer).items():
            if isinstance(value, Tensor) and not value.is_leaf:  # as weight_norm leaves; it cannot be copied
                vars(layer)[name] = value.detach()
    trial = copy.deepcopy(network)
    sized: dict[Any, Any] = {}  # each lazy layer's first arguments
    for layer, twin in zip(network.modules(), trial.modules(), strict=True):
        if isinstance(layer, LazyModuleMixin) and layer.initialize_parameters.__module__.startswith("torch."):
            twin.register_forward_pre_hook(partial(_note_arguments, sized, layer))
    try:
        result = trial(*inputs)
    except RuntimeError as error:
        shapes = " and ".join(str(tuple(each.shape)) for each in inputs)
        error.add_note(
            f"agent.network was given {shapes}. docs/extending.md says how its inputs are laid out."
        )
        raise
    for layer, arguments in sized.items():
        layer._infer_parameters(layer, arguments)
    if _sizes(trial) != _sizes(network):
        raise ConfigError(
            "agent.network makes parameters at its first call, which comes too late for its optimiser. "
            "Make them in __init__, or use PyTorch's lazy layers, such as LazyLinear."
        )
    return result


def _note_arguments(sized: dict[Any, Any], layer: nn.Module, twin: nn.Module, arguments: Any) -> None:
    sized.setdefault(layer, arguments)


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
