"""Operations that are recorded as several simpler ones."""

from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table

aten = torch.ops.aten


def rewrite(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Does `op` by way of others, or returns NotImplemented."""
    name = op.overloadpacket.__name__
    if name in REWRITES:
        return REWRITES[name](*args, **kwargs)
    if name.startswith("_foreach_") and not any(isinstance(x, Tensor) and x.ndim for x in args):
        single = getattr(aten, {"norm": "linalg_vector_norm"}.get(name[9:], name[9:]), None)
        if single and name[9:].rstrip("_") not in ("maximum", "minimum", "addcmul", "addcdiv"):
            results = [
                single(*(x[i] if isinstance(x, list) else x for x in args), **kwargs)
                for i in range(len(args[0]))
            ]
            return None if name.endswith("_") else results
    if name in DECOMPOSED and op in decomposition_table:
        return decomposition_table[op](*args, **kwargs)
    return NotImplemented


def _adam(
    params: list[Tensor],
    grads: list[Tensor],
    means: list[Tensor],
    squares: list[Tensor],
    largest: list[Tensor],
    steps: list[Tensor],
    *,
    lr: Any,
    beta1: float,
    beta2: float,
    weight_decay: float,
    eps: float,
    **options: Any,
) -> Any:
    if weight_decay or any(value is not None and value is not False for value in options.values()):
        return NotImplemented
    for param, grad, mean, square, step in zip(params, grads, means, squares, steps, strict=True):
        rate = (lr / (1 - beta1 ** step.double())).to(param.dtype)
        unbias = (1 - beta2 ** step.double()).rsqrt().to(param.dtype)
        mean.lerp_(grad, 1 - beta1)
        square.mul_(beta2).addcmul_(grad, grad, value=1 - beta2)
        param.sub_(rate * mean / (square.sqrt() * unbias + eps))
    return None


def _embedding(table: Tensor, index: Tensor, *_: Any) -> Tensor:
    return table.index_select(0, index.flatten()).view(*index.shape, *table.shape[1:])


def _slice_backward(grad: Tensor, shape: list[int], *where: int) -> Tensor:
    result = grad.new_zeros(shape)
    (aten.select if len(where) == 2 else aten.slice)(result, *where).copy_(grad)
    return result


def _repeat(x: Tensor, repeats: list[int]) -> Tensor:
    shape = [1] * (len(repeats) - x.ndim) + list(x.shape)
    tiles = x.reshape([n for size in shape for n in (1, size)]).expand(
        [n for pair in zip(repeats, shape, strict=True) for n in pair]
    )
    return tiles.clone(memory_format=torch.contiguous_format).view(
        [a * b for a, b in zip(repeats, shape, strict=True)]
    )


REWRITES: dict[str, Any] = {
    "_fused_adam_": _adam,
    "slice_backward": _slice_backward,
    "select_backward": _slice_backward,
    "repeat": _repeat,
    "unsafe_split": aten.split,
    "embedding": _embedding,
}
# PyTorch's own rewrites of these need only operations that have rules.
_WITH_BACKWARD = ("mish", "hardswish", "hardsigmoid", "glu", "_prelu_kernel", "native_batch_norm")
DECOMPOSED = {*_WITH_BACKWARD, *(f"{name}_backward" for name in _WITH_BACKWARD)}
DECOMPOSED |= {"log_sigmoid_forward", "log_sigmoid_backward", "nll_loss_forward", "nll_loss_backward"}
DECOMPOSED |= {
    "celu",
    "binary_cross_entropy_with_logits",
    "logaddexp",
    "tril",
    "triu",
    "embedding_dense_backward",
}
