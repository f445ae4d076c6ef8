"""A notice for readings whose changes are lost as they become float32."""

from typing import Any

import numpy as np

from rltrain.base.notices import notify
from rltrain.base.spec import Array
from rltrain.vecenv.codec import Codec
from rltrain.vecenv.spaces import Path, pick

WATCHED_STEPS = 200
# Changes as a share of a reading's size. Smaller ones are float64's own rounding.
SMALLEST, RESOLVED = 1e-13, 1e-6


class Precision:
    """The range of each reading over the first observations, as the env gives them."""

    def __init__(self, codec: Codec) -> None:
        self.codec, self.left = codec, WATCHED_STEPS
        self.ranges: dict[Path, tuple[Array, Array]] = {}

    def add(self, raw: Any) -> None:
        for vector in self.codec.observations.vectors:
            if not vector.ranges and (rows := np.asarray(pick(raw, vector.path))).dtype != np.float32:
                rows = rows.reshape(-1, vector.size).astype(float)
                rows = np.vstack([rows, *self.ranges.get(vector.path, ())])
                self.ranges[vector.path] = rows.min(axis=0), rows.max(axis=0)
        self.left -= 1
        if not self.left:
            self._report()

    def _report(self) -> None:
        for path, (low, high) in self.ranges.items():
            is_lost = (high - low > SMALLEST * np.abs(high)) & (high - low < RESOLVED * np.abs(high))
            for feature in self.codec.features()[path][is_lost][:1]:
                notify(
                    f"Feature {feature} of the observation is too large for its changes, since float32 "
                    "holds 7 digits. Subtract its offset in the env."
                )
