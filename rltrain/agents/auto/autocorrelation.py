"""How much of an observation is still there a step later."""

import numpy as np

from rltrain.base.sets import SetLayout
from rltrain.base.spec import Spec, Step
from rltrain.base.state import Stateful
from rltrain.networks.normalizer import Moments

FAST = 0.5  # the correlation under which an env is fast
MEASURED_STEPS = 5000  # then it is fixed: more cost time, and would let the answer flip back and forth


class Autocorrelation(Stateful):
    saved = ("levels", "changes", "is_fast")

    def __init__(self, spec: Spec) -> None:
        self.is_measured = not spec.image_shape  # images are slow to measure, and mostly stand still
        self.layout = SetLayout(spec) if spec.sets else None  # an item need not keep its row
        shape = (len(self.layout.first) - len(spec.sets),) if self.layout else spec.obs_shape
        self.levels, self.changes = (Moments(shape if self.is_measured else ()) for _ in range(2))
        self.is_fast = False

    def add(self, step: Step) -> None:
        if self.is_measured and len(step.obs) and self.levels.count < MEASURED_STEPS:
            obs, next_obs = step.obs, step.next_obs
            if self.layout:
                obs, next_obs = self.layout.summary(obs), self.layout.summary(next_obs)
            self.levels.add(obs)
            self.changes.add(next_obs.astype(float) - obs)
            self.is_fast = self.mean < FAST

    @property
    def mean(self) -> float:
        """Of a feature with its next value, averaged over those that vary."""
        varies = self.levels.variance > 0
        lost = self.changes.variance[varies] / (2 * self.levels.variance[varies])
        return 1 - float(np.minimum(lost, 1).mean()) if varies.any() else 1.0
