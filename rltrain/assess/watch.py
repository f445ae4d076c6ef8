"""What a worker shows of its episode as it goes, so that a hang is noticed and a broken limit outlives it."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from rltrain.assess.traces import HoldingSimulator
from rltrain.base.spec import Array
from rltrain.config.env import EnvConfig
from rltrain.vecenv.contract import Outcome


class Watch:
    def __init__(self, shared: Any) -> None:
        """`shared` is a `RawArray` of doubles, with one more than there are constraints."""
        numbers = np.frombuffer(shared)
        self.deadline, self.peaks = numbers[:1], numbers[1:]  # each constraint's highest cost in the episode

    def clear(self) -> None:
        self.deadline[:], self.peaks[:] = math.inf, -math.inf

    @property
    def is_overdue(self) -> bool:
        return bool(self.deadline[0] < time.monotonic())

    @contextmanager
    def timing(self, seconds: float | None) -> Iterator[None]:
        self.deadline[0] = time.monotonic() + (seconds or math.inf)
        try:
            yield
        finally:
            self.deadline[0] = math.inf


class TimedSimulator(HoldingSimulator):
    """Only the env's own calls are timed, and not the policy's or the rule's."""

    def __init__(self, watch: Watch, timeout: float | None, *arguments: Any) -> None:
        self.watch, self.timeout = watch, timeout
        super().__init__(*arguments)

    def step(self, actions: Array, goes_on: bool = False) -> Outcome:
        with self.watch.timing(self.timeout):
            outcome = super().step(actions, goes_on)
        if outcome.costs is not None:
            peaks = self.watch.peaks[: outcome.costs.shape[1]]
            np.maximum(peaks, outcome.costs[0], out=peaks)
        return outcome

    def close(self) -> None:
        with self.watch.timing(self.timeout):
            super().close()

    def _make(self, config: EnvConfig) -> None:
        with self.watch.timing(self.timeout):
            super()._make(config)

    def _reset(self, seed: int, passes_seed: bool = True) -> None:
        with self.watch.timing(self.timeout):
            super()._reset(seed, passes_seed)
