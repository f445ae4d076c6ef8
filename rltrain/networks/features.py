"""Units for features whose deviation says little: those that are mostly zero, run away, or only count up."""

import numpy as np

from rltrain.base.spec import Array
from rltrain.networks.normalizer import LINEAR_RANGE, Moments

SPARSE = 0.5  # the share of readings under which a feature is mostly zero
START_STEPS = 10  # of an episode, in which a feature is still in its working range
RUNAWAY = 30  # times its deviation in those steps
NARROWEST = 3  # of those deviations, in a unit
DRIFT = 0.92, 0.97  # correlations with the run's step count, between which a feature fades
DRIFT_DAMPING = 1, 30
DRIFT_ROWS = 2500  # fewer may all be of one episode, whose clock counts up too


class FeatureMoments(Moments):
    saved = (*Moments.saved, "nonzero", "together", "trend", "starts")

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__(shape)
        self.nonzero = np.zeros(shape)  # the share of rows
        self.together = np.zeros(2)  # the mean number of sparse readings in a row, and of its square
        self.trend = np.zeros(shape)  # the covariance with the row's number, times the count
        self.starts = Moments(shape)  # of the first `START_STEPS` of episodes

    def add(self, rows: Array) -> None:
        before, mean_before = self.count, self.mean.copy()
        super().add(rows)
        share, is_nonzero = len(rows) / self.count, rows != 0
        self.nonzero += share * (is_nonzero.mean(axis=0) - self.nonzero)
        at_once = is_nonzero[:, self.nonzero < SPARSE].sum(axis=1)
        self.together += share * (np.array([at_once.mean(), np.square(at_once).mean()]) - self.together)
        self.trend += before * self.count / 2 * (self.mean - mean_before)

    def placed(self, unit: Array) -> tuple[Array, Array]:
        centre, unit = self._around_starts(unit)
        return centre, np.maximum(unit, self._sparse_unit()) * self._drift_damping()

    def _around_starts(self, unit: Array) -> tuple[Array, Array]:
        """Beside the readings of a plant that has run away, those of its working range would look alike."""
        near = self.starts.deviation
        runs_away = (near > 0) & (self.deviation > RUNAWAY * near)
        ratio = np.divide(RUNAWAY * near, self.deviation, out=np.ones_like(near), where=runs_away)
        unit = np.where(runs_away, np.maximum(ratio**2 * unit, NARROWEST * near), unit)
        return self.mean + (1 - ratio**2) * (self.starts.mean - self.mean), unit

    def _sparse_unit(self) -> Array | float:
        """In deviations each such reading is large, and many at once would drown the other features."""
        if not self.together[0]:
            return 0.0
        at_once = self.together[1] / self.together[0]  # as a reading finds it, not as a row does
        reading = self.deviation / np.sqrt(np.maximum(self.nonzero, 1 / self.count))
        return np.where(self.nonzero < SPARSE, reading * at_once / LINEAR_RANGE, 0)

    def _drift_damping(self) -> Array | float:
        """A network would take a counter for the cause of all that it learns, and forget it in a new env."""
        if self.count < DRIFT_ROWS:
            return 1.0
        most = self.deviation * self.count**2 / np.sqrt(12)
        correlation = np.divide(np.abs(self.trend), most, out=np.zeros_like(most), where=most > 0)
        return np.interp(correlation, DRIFT, DRIFT_DAMPING)
