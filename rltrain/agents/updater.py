"""Running an agent's update on batches. An engine puts a faster `Updater` in this one's place."""

from collections import defaultdict
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rltrain.base import waits
from rltrain.base.spec import Array, Metrics
from rltrain.buffers import Buffer

Total = tuple[str, float, float]  # a metric's name, and the sum and the number of its values


class Updater:
    """Calls a method that takes tensors and returns metrics, or metrics and further tensors."""

    def __init__(self, agent: Any, method: Callable[..., Any]) -> None:
        self.agent, self.method = agent, method
        self.history: dict[str, list[Tensor]] = defaultdict(list)

    def __call__(self, *batches: Any) -> list[Tensor]:
        """Each is `Rows`, an array, or a named tuple of arrays. The results last until the next call."""
        waits.tick(0)
        return self.run(*map(self.agent.tensors, batches))

    def arrays(self, *batches: Any) -> list[Array]:
        """The same, with the results on the host."""
        return [result.numpy(force=True) for result in self(*batches)]

    def run(self, *arguments: Any) -> list[Tensor]:
        metrics, *results = as_tuple(self.method(*arguments))
        for name, value in metrics.items():
            self.history[name].append(torch.as_tensor(value, dtype=torch.float32).detach().clone())
        return [result.detach() for result in results]

    def replay(self, buffer: Buffer, steps: int) -> None:
        """Updates on samples from a buffer, which is told their TD errors."""
        agent, wants_errors = self.agent, type(buffer).update_priorities is not Buffer.update_priorities
        for batch in buffer.samples(steps, agent.config.batch_size):
            agent.updates += 1
            noise = agent.draw_noise()
            (td_error,) = self(batch if noise is None else batch._replace(noise=noise))
            if wants_errors:  # fetching them makes the host wait for a GPU
                buffer.update_priorities(batch.index, np.array(td_error.numpy(force=True)))

    def metrics(self) -> Metrics:
        """Their means since the last call."""
        parts = defaultdict(list)
        for name, *total in self.totals():
            parts[name].append(total)
        return {
            name: sum(sorted(total for total, _ in parts[name])) / sum(count for _, count in parts[name])
            for name in sorted(parts)
        }

    def totals(self) -> list[Total]:
        history, self.history = self.history, defaultdict(list)
        return [
            (name, torch.stack(column).cpu().double().mean().item() * len(column), len(column))
            for name, column in history.items()
        ]


def as_tuple(returned: Any) -> tuple[Any, ...]:
    return tuple(returned) if isinstance(returned, tuple | list) else (returned,)


# Set by an engine while it lets the agent learn, so that the agent holds nothing of the engine's.
MAKE_UPDATER: ContextVar[Callable[[Any, Callable[..., Any]], Updater]] = ContextVar(
    "updater", default=Updater
)
