"""What a run tells each of its outputs."""

from rltrain.base.spec import Metrics
from rltrain.base.state import State
from rltrain.runs.console import Summary
from rltrain.runs.run import Run


class Observer:
    """A subclass overrides what it needs. Its constructor may refuse the run, and must write nothing."""

    key = ""  # its state's place in a checkpoint; observers with the same key share one dict

    def __init__(self, run: Run) -> None:
        self.run = run

    def state_dict(self) -> State:
        """Called at each save if there is a `key`. What it tells of must be on disk by then."""
        return {}

    def rewind(self, state: State) -> None:
        """Go back to what `state_dict` gave. `state` is empty in a new run, or if the checkpoint lacks it."""

    def on_start(self) -> None:
        """After every observer has rewound, in a new run and in a resumed one."""

    def on_cycle(self) -> None:
        pass

    def on_tick(self) -> None:
        """Several times a second during cycles, and on any of their threads."""

    def on_epoch(self, row: Metrics) -> None:
        """`row` is the epoch's line of metrics.csv. Training may have gone on since."""

    def on_save(self, state: State) -> None:
        """`state` holds the loop's state and every observer's."""

    def on_finish(self) -> None:
        """The run has reached its end, without a failure or a signal."""

    def close(self, summary: Summary | None) -> None:
        """Always called, even if `rewind` wasn't. Without a summary, the run was refused as it began."""
