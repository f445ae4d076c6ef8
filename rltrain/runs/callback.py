"""The base of users' callbacks. Imports nothing heavy, since `import rltrain` offers it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rltrain.runs.observers.callbacks import LiveRun


class Callback:
    """A subclass overrides what it needs."""

    def on_start(self, run: LiveRun) -> None:
        """Before the first cycle, of a new run and of a resumed one."""

    def on_epoch(self, run: LiveRun, metrics: dict[str, float]) -> None:
        """After each epoch's evaluation, with its row of metrics.csv."""

    def on_best(self, run: LiveRun) -> None:
        """After `on_epoch`, if this epoch's policy is the best so far."""

    def on_end(self, run: LiveRun) -> None:
        """The run has finished, and its checkpoints and summary are on disk."""

    def state_dict(self) -> dict[str, Any]:
        """What a resume needs: numbers, text, arrays, tensors, lists and dicts."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """On resume, before `on_start`."""
