"""Where a run's time goes."""

import time

from rltrain.base.jit import CompileWatch
from rltrain.base.notices import notify
from rltrain.base.state import State


class Clock:
    """Runs from start-up, and goes on from a checkpoint's reading."""

    def __init__(self, began: float | None = None) -> None:
        """`began` is the reading of `perf_counter` at which the command did."""
        self.began = self.lap_began = time.perf_counter() if began is None else began
        self.totals = {"train_seconds": 0.0, "eval_seconds": 0.0, "save_seconds": 0.0, "test_seconds": 0.0}
        self.compiling = CompileWatch(
            lambda: notify("Compiling kernels for this CPU. Later runs reuse them.")
        )

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self.began

    def lap(self, name: str | None) -> None:
        """Add the time since the last lap to this total. Compiling counts as start-up."""
        now = time.perf_counter()
        if name:
            self.totals[name] += max(0.0, now - self.lap_began - self.compiling.seconds)
        self.lap_began, self.compiling.seconds = now, 0.0

    def state_dict(self) -> State:
        return {"clocks": self.totals, "seconds": self.seconds}

    def load_state_dict(self, state: State) -> None:
        self.totals |= state["clocks"]
        self.began -= state["seconds"]
