"""Units for features whose deviation says little: those that are mostly zero, run away, or only count up."""

import numpy as np

from rltrain.base.spec import Array
from rltrain.networks.normalizer import LINEAR_RANGE, Moments

SPARSE = 0.35, 0.45  # the shares of non-zero readings between which a feature stops being sparse
START_STEPS = 10  # of an episode, in which a feature is still in its working range
RUNAWAY = 30  # times its deviation in those steps
FASTER = 3  # and times what a steady ramp, such as a clock, would reach
STILL = 5  # of those deviations, within which a reading may be only noise
SCALES = 3, 5  # root mean square over geometric mean of the rest: a step has about 2, and growth far more
NARROWEST = 3  # of those deviations, in a unit
DRIFT = 0.92, 0.96  # correlations with the run's step count, between which a feature fades
DRIFT_WEIGHT = 1, 1e-9
DRIFT_STEPS = 2500  # fewer may all be of one episode, whose clock counts up too


class FeatureMoments(Moments):
    saved = (*Moments.saved, "nonzero", "together", "trend", "starts", "oldest", "departures")

    def __init__(self, shape: tuple[int, ...], streams: int = 1) -> None:
        super().__init__(shape)
        self.streams = streams
        self.nonzero = np.zeros(shape)  # the share of rows
        self.together = np.zeros(2)  # the mean number of sparse readings in a row, and of its square
        self.trend = np.zeros(shape)  # the covariance with the row's number, times the count
        self.starts = Moments(shape)  # of the first `START_STEPS` of episodes
        self.oldest = 0  # the highest age of an episode
        # Of the readings beyond `STILL`: their number, and the sums of their sizes' logarithms and squares.
        self.departures = np.zeros((3, *shape))

    def add(self, rows: Array) -> None:
        before, mean_before = self.count, self.mean.copy()
        super().add(rows)
        share, is_nonzero = len(rows) / self.count, rows != 0
        self.nonzero += share * (is_nonzero.mean(axis=0) - self.nonzero)
        at_once = (is_nonzero * self._sparsity()).sum(axis=1)
        self.together += share * (np.array([at_once.mean(), np.square(at_once).mean()]) - self.together)
        self.trend += before * self.count / 2 * (self.mean - mean_before)

    def add_with_ages(self, rows: Array, ages: Array) -> None:
        self.oldest = int(ages.max(initial=self.oldest))
        if (is_start := ages < START_STEPS).any():
            self.starts.add(rows[is_start])
        sizes = np.abs(rows - self.starts.mean)
        departs = sizes > STILL * self.starts.deviation
        logs = np.log(sizes, out=np.zeros_like(sizes), where=departs)
        self.departures += [each.sum(axis=0) for each in (departs, logs, departs * sizes**2)]

    def runs_away(self) -> Array:
        return self._narrowing() < 1

    def _narrowing(self) -> Array:
        """Below 1 for a feature that leaves its start far behind, and takes on many sizes as it does."""
        reach = self.starts.deviation * max(RUNAWAY, FASTER * self.oldest / START_STEPS)
        is_far = (reach > 0) & (self.deviation > reach)
        ratio = np.divide(reach, self.deviation, out=np.ones_like(reach), where=is_far)
        log, square = self.departures[1:] / np.maximum(self.departures[0], 1)
        return ratio ** np.interp(np.sqrt(square) / np.exp(log), SCALES, (0, 1))

    def _sparsity(self) -> Array:
        return np.interp(self.nonzero, SPARSE, (1, 0))

    def placed(self, unit: Array) -> tuple[Array, Array]:
        centre, unit = self._around_starts(unit)
        return centre, np.maximum(unit, self._sparse_unit()) / self._drift_weight()

    def _around_starts(self, unit: Array) -> tuple[Array, Array]:
        """Beside the readings of a plant that has run away, those of its working range would look alike."""
        ratio = self._narrowing()
        unit = np.where(ratio < 1, np.maximum(ratio**2 * unit, NARROWEST * self.starts.deviation), unit)
        return self.mean + (1 - ratio**2) * (self.starts.mean - self.mean), unit

    def _sparse_unit(self) -> Array | float:
        """In deviations each such reading is large, and many at once would drown the other features."""
        if not self.together[0]:
            return 0.0
        at_once = self.together[1] / self.together[0]  # as a reading finds it, not as a row does
        reading = self.deviation / np.sqrt(np.maximum(self.nonzero, 1 / self.count))
        return self._sparsity() * reading * at_once / LINEAR_RANGE

    def _drift_weight(self) -> Array | float:
        """A network would take a counter for the cause of all that it learns, and forget it in a new env."""
        if self.count < DRIFT_STEPS * self.streams:
            return 1.0
        most = self.deviation * self.count**2 / np.sqrt(12)
        correlation = np.divide(np.abs(self.trend), most, out=np.zeros_like(most), where=most > 0)
        return np.interp(correlation, DRIFT, DRIFT_WEIGHT)
