"""The last cycle's experience, for on-policy agents."""

import math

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
