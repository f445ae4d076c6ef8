"""Replaying a function of tensors as a CUDA graph."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from rltrain.base.spec import Metrics

Result = tuple[Metrics, Tensor | None]  # an update's metrics and TD errors
Update = Callable[..., Result]
WARM_UPS = 3  # plain calls, in which cuBLAS, cuDNN and autograd set themselves up


class Graphed:
    """Stands in for `update`, which must take the same path through its Python code at every call.

    Its arguments are tensors of fixed shapes, or None. Each call is exactly one update.
    """

    def __init__(self, update: Update) -> None:
        self.update, self.calls = update, 0
        self.stream = torch.cuda.Stream()
        self.graph = torch.cuda.CUDAGraph()

    def __call__(self, *arguments: Any) -> Result:
        self.calls += 1
        if self.calls <= WARM_UPS:
            return self._warm_up(arguments)
        if self.calls == WARM_UPS + 1:
            self._capture(arguments)
        for place, argument in zip(self.arguments, arguments, strict=True):
            if place is not None:
                place.copy_(argument)
        self.graph.replay()
        metrics, td_error = self.result
        # The next replay overwrites these, and by then only the TD errors have been used.
        return {name: value.clone() for name, value in metrics.items()}, td_error

    def _warm_up(self, arguments: tuple[Any, ...]) -> Result:
        torch.cuda.synchronize()
        with torch.cuda.stream(self.stream):
            result = self.update(*arguments)
        torch.cuda.synchronize()
        return result

    def _capture(self, arguments: tuple[Any, ...]) -> None:
        """Records the kernels without running them."""
        self.arguments = [None if argument is None else argument.clone() for argument in arguments]
        # With train.overlap, another thread is acting on the same GPU.
        with torch.cuda.graph(self.graph, stream=self.stream, capture_error_mode="thread_local"):
            self.result = self.update(*self.arguments)
