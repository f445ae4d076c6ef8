"""The last cycle's experience, for on-policy agents."""

import math
from collections.abc import Iterator

import numpy as np

from rltrain.base.spec import Array, Step
from rltrain.buffers.base import Buffer


class Rollout(Buffer):
    """It is learned from within the cycle that fills it, so a checkpoint has nothing to keep."""

    on_policy = True
    step: Step | None = None

    def __len__(self) -> int:
        return len(self.rows) if self.step else 0

    def add(self, step: Step) -> None:
        self.step = step
        self.rows = np.flatnonzero(step.extras.get("present", np.ones(len(step.reward), bool)))

    def minibatches(self, count: int, batch_size: int) -> Array:
        """Rows [count, batch], in shuffled passes over the rollout's transitions."""
        assert self.step is not None
        size = min(batch_size, len(self.step.reward))
        passes = [self.rng.permutation(self.rows) for _ in range(math.ceil(count * size / len(self)))]
        return np.concatenate(passes)[: count * size].reshape(count, size)

    def sequences(self, count: int, batch_size: int, steps: int) -> Iterator[tuple[Array, Array]]:
        """Minibatches of sequences: their rows [steps x sequences], and which of those to learn from."""
        assert self.step is not None
        grid = np.arange(len(self.step.reward)).reshape(-1, self.spec.streams)
        present = np.isin(grid, self.rows).ravel()
        starts = np.minimum(np.arange(0, len(grid), steps), len(grid) - steps)  # the last two may overlap
        every = np.concatenate([grid[start : start + steps] for start in starts], axis=1)
        every = every[:, present[every].any(axis=0)]
        size = math.ceil(min(batch_size, grid.size) / steps)
        passes = [
            self.rng.permutation(every.shape[1]) for _ in range(math.ceil(count * size / every.shape[1]))
        ]
        for chosen in np.concatenate(passes)[: count * size].reshape(count, size):
            rows = every[:, chosen].ravel()
            yield rows, np.resize(np.flatnonzero(present[rows]), len(rows))
