"""Whether a trace of the user's code gives what plain Python gives, in every element."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rltrain.engine.tracing.record import Call, Trace, keep_new_state, perform, refs, tensor_at

RELATIVE = 1e-5
TRIALS = 12
# These pick values and round nothing, and code may rely on that, as in `x == x.max()`.
PICKING = (
    *("max", "min", "amax", "amin", "clamp", "hardtanh", "relu", "abs", "neg", "sort", "topk"),
    *("where", "masked_fill", "gather", "index", "cat", "stack", "clone", "copy", "_to_copy", "lift_fresh"),
)
# These round a number near 1 on their way to a small result.
NEAR_ONE = ("gelu", "_log_softmax", "logsumexp")
PRODUCTS = ("mm", "addmm", "bmm", "baddbmm", "mv", "addmv", "convolution")

Outcome = list[Any]  # copies of the results, the metrics and the state


def copied(value: Any) -> Any:
    """As part of an `Outcome`. Only the type of an object counts, since its parts are watched too."""
    if isinstance(value, Tensor) and not value.is_meta:
        return value.detach().to("cpu", copy=True)
    if isinstance(value, int | float | np.ndarray | np.generic) and np.asarray(value).dtype.kind in "bif":
        return torch.tensor(np.array(value))
    return value if isinstance(value, str | None) else type(value)


def agree(expected: Outcome, actual: Outcome, rerun: Callable[[float], Outcome | None]) -> bool:
    """An element may differ only as far as rounding moves it in PyTorch itself.

    That can be far: Adam turns the rounding of a gradient that should be zero into a whole step. `rerun(n)`
    gives the outcome of the trace in PyTorch, with n times the usual rounding added to each operation.
    """
    if len(expected) != len(actual):
        return False
    gaps = {}
    for i, (a, b) in enumerate(zip(expected, actual, strict=True)):
        if _form(a) != _form(b):
            return False
        if isinstance(a, Tensor):
            is_close = (
                torch.isclose(a, b, RELATIVE, 1e-37, equal_nan=True) if a.is_floating_point() else a == b
            )
            if not is_close.all():
                gaps[i] = torch.where(is_close, 0, (a.double() - b.double()).abs())
    if gaps and (plain := rerun(0)):
        for trial in range(1, TRIALS + 1):
            if moved := rerun(trial):
                gaps = {i: _beyond(gap, plain[i], moved[i]) for i, gap in gaps.items() if gap.any()}
            if not any(gap.any() for gap in gaps.values()):
                return True
    return not gaps


def run_in_pytorch(trace: Trace, rounding: float, generator: torch.Generator) -> bool:
    """Without its guards. False if an operation raises."""
    storages = trace.state | {number: flat.clone() for number, flat in trace.constants.items()}
    with torch.inference_mode():
        try:
            for call in trace.calls:
                perform(call, storages)
                if rounding and call.op is not None:
                    _disturb(call, storages, rounding, generator)
        except (RuntimeError, IndexError, ValueError):
            return False
        keep_new_state(trace, storages)
    return True


def _disturb(call: Call, storages: dict[int, Tensor], rounding: float, generator: torch.Generator) -> None:
    name = str(call.op).removeprefix("aten.")
    if name.startswith(PICKING):
        return
    for ref in dict.fromkeys(refs((call.result, call.changed))):
        if ref.dtype == torch.float32:
            x = tensor_at(ref, storages)
            is_whole = x == x.round()  # such numbers are exact, and may become indices
            size, typical = torch.where(is_whole, 0, x.abs()), x.abs().nan_to_num(0, 0).mean()
            if "backward" in name:  # terms cancel inside these, and inside products
                size = size + typical
            elif name.startswith(PRODUCTS):
                size = size + torch.where(is_whole, 0, typical)
            elif name.startswith(NEAR_ONE):
                size = size + 1
            x += rounding * size * torch.randn(x.shape, generator=generator).to(x.device)


def _form(value: Any) -> Any:
    return (value.shape, value.dtype) if isinstance(value, Tensor) else value


def _beyond(gap: Tensor, plain: Tensor, moved: Tensor) -> Tensor:
    """The gaps that this much movement does not explain."""
    return torch.where(gap <= 4 * (moved.double() - plain.double()).abs(), 0, gap)
