"""Whether a run has found any reward yet."""

import numpy as np

from rltrain.base.spec import Array, Spec, Step
from rltrain.base.state import Stateful

ROWS = 100  # of earlier cycles to compare with, beyond the measures of effort
# So many of each may have costs of their own. The time of the fit grows with their cube.
MOST_CHOICES = MOST_NUMBERS = 64
ROUNDING, FLOAT32 = 1e-5, 2.5e-7  # of the rewards' range, and of their size


class RewardDetector(Stateful):
    """A constant or a cost of the action does not count, since it tells no state from another."""

    saved = ("rows",)

    def __init__(self, spec: Spec) -> None:
        self.spec, self.is_pooled = spec, spec.continuous_size > MOST_NUMBERS
        self.rows: Array | None = None  # a constant, the measures of effort, and the reward

    def found_in(self, step: Step) -> bool:
        if step.reward[step.terminated].any():  # ending a stream of rewards changes the return too
            return True
        new = np.column_stack([np.ones(len(step.reward)), *self._effort(step.action), step.reward])
        if not np.isfinite(new).all():  # the learner will say that it has diverged
            return False
        rows = new if self.rows is None else np.concatenate([self.rows, new])
        self.rows, features, reward = rows[-ROWS - new.shape[1] :], rows[:, :-1], rows[:, -1]
        if reward.max() > 0:  # a gain that follows from the action, as from a price, is no cost
            size = 1 if self.is_pooled else self.spec.continuous_size
            features = features[:, [0, *range(1 + size, 1 + 3 * size)]]  # a constant, and the numbers' sizes
        explained = features @ np.linalg.lstsq(features, reward, rcond=None)[0]
        return bool(
            np.abs(reward - explained).max() > ROUNDING * np.ptp(reward) + FLOAT32 * np.abs(reward).max()
        )

    def _effort(self, action: Array) -> list[Array]:
        """Each number may have its own weight, and its zero anywhere, as a valve's lies at -1."""
        numbers, indices = np.split(
            action.reshape(len(action), -1).astype(float), [self.spec.continuous_size], 1
        )
        measures = [numbers, np.abs(numbers), np.square(numbers)]
        if self.is_pooled:
            measures = [measure.sum(axis=1) for measure in measures]
        if sum(self.spec.choices) <= MOST_CHOICES:
            for index, count in zip(indices.T, self.spec.choices, strict=False):
                measures.append(index[:, None] == np.arange(count))
        return measures
