"""Parameters as views of one flat array: the memory that both engines work on."""

import copy
from typing import TypeVar

import torch
from torch import Tensor, nn

from rltrain.base.errors import ConfigError

M = TypeVar("M", bound=nn.Module)


def flatten(module: nn.Module) -> Tensor:
    """The module's parameters as one tensor that shares their memory, moving them there if need be."""
    params = list(module.parameters())
    size = sum(param.numel() for param in params)
    if not _adjacent(params):
        if any(param.grad is not None for param in params):
            raise ConfigError(
                f"{type(module).__name__}'s parameters are split between optimisers or out of their order. "
                "Give one Adam a module that holds them side by side."
            )
        flat = params[0].new_empty(size)
        for param, view in zip(params, views(flat, params), strict=True):
            param.data = view.copy_(param.detach())
    return params[0].detach().as_strided((size,), (1,))


def views(flat: Tensor, params: list[nn.Parameter]) -> list[Tensor]:
    """`flat` cut into the shapes and memory formats of `params`."""
    pieces = flat.split([param.numel() for param in params])
    return [
        piece.as_strided(param.shape, param.stride()) for piece, param in zip(pieces, params, strict=True)
    ]


def _adjacent(params: list[nn.Parameter]) -> bool:
    storage, offset = params[0].untyped_storage().data_ptr(), params[0].storage_offset()
    for param in params:
        if param.untyped_storage().data_ptr() != storage or param.storage_offset() != offset:
            return False
        offset += param.numel()
    return True


def frozen_copy(module: M) -> M:
    clone = copy.deepcopy(module).requires_grad_(False)
    flatten(clone)
    return clone


@torch.no_grad()
def soft_update(target: nn.Module, source: nn.Module, tau: float) -> None:
    flatten(target).lerp_(flatten(source), tau)
