"""A buffer around two: the run's own steps, and demonstrations."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from rltrain.base.spec import Array, Batch, Progress, Rows, Step
from rltrain.buffers.base import Buffer
from rltrain.buffers.hindsight import Hindsight
from rltrain.buffers.ring import Ring


class WithDemonstrations(Buffer):
    """Each batch has the run's own transitions, and then the `share` that comes from `demos`.

    In every other respect it is the buffer `own`.
    """

    saved = ("own", "demos")

    def __init__(self, own: Buffer, demos: Buffer, share: float) -> None:
        super().__init__(own.spec, own.config, None, own.rng)
        self.own, self.demos, self.share = own, demos, share

    def __len__(self) -> int:
        return len(self.own)

    def add(self, step: Step) -> None:
        if isinstance(self.own, Hindsight) and isinstance(self.demos, Hindsight):
            self.own.agree_with(self.demos)
        self.own.add(step)

    def sizes(self, batch_size: int) -> tuple[int, int]:
        """A batch's rows from `own` and from `demos`."""
        shown = max(round(self.share * batch_size), 1) if self.share else 0
        return batch_size - shown, shown

    def for_updates(self, count: int, batch_size: int) -> Buffer | None:
        own_size, demos_size = self.sizes(batch_size)
        if not own_size:
            return self.demos.for_updates(count, batch_size)
        own = self.own.for_updates(count, own_size)
        if own is None or not demos_size:
            return own
        demos = self.demos.for_updates(count, demos_size)
        return None if demos is None else WithDemonstrations(own, demos, self.share)

    def sample(self, batch_size: int) -> Batch[Array]:
        parts = zip((self.own, self.demos), self.sizes(batch_size), strict=True)
        return _joined(*(buffer.sample(size) for buffer, size in parts if size))

    def samples(self, count: int, batch_size: int) -> Iterator[Batch[Array]]:
        parts = zip((self.own, self.demos), self.sizes(batch_size), strict=True)
        return map(_joined, *(buffer.samples(count, size) for buffer, size in parts if size))

    def observations(self, count: int, rng: np.random.Generator) -> tuple[Array, Array | None]:
        return self.own.observations(count, rng)

    def update_priorities(self, index: Array, td_error: Array) -> None:
        own_size, _ = self.sizes(len(index))
        self.own.update_priorities(index[:own_size], td_error[:own_size])
        self.demos.update_priorities(index[own_size:], td_error[own_size:])

    def on_cycle(self, progress: Progress) -> None:
        self.own.on_cycle(progress)
        self.demos.on_cycle(progress)

    def set_n_step(self, steps: int) -> None:
        self.own.set_n_step(steps)

    def forget(self, count: int) -> None:
        self.own.forget(count)

    def abandon(self, streams: Array) -> None:
        self.own.abandon(streams)

    def rings(self) -> dict[str, Ring]:
        return self.own.rings() | {f"demo_{name}": ring for name, ring in self.demos.rings().items()}


class WithLabels(WithDemonstrations):
    """For a clone: `own` is given only steps that the teacher has labelled, and is empty at first."""

    def add(self, step: Step) -> None:
        """Drops the collector's steps, whose actions are the clone's."""

    def for_updates(self, count: int, batch_size: int) -> Buffer | None:
        mixture = super().for_updates(count, batch_size)
        return self.demos.for_updates(count, batch_size) if mixture is None else mixture


def hindsight_of(buffer: Buffer) -> Hindsight | None:
    """The buffer that relabels the run's own steps, if any does."""
    own = buffer.own if isinstance(buffer, WithDemonstrations) else buffer
    return own if isinstance(own, Hindsight) else None


def _joined(*batches: Any) -> Batch[Array]:
    gathered = (batch.gather() if isinstance(batch, Rows) else batch for batch in batches)
    return Batch._make(
        None if columns[0] is None else np.concatenate(columns) for columns in zip(*gathered, strict=True)
    )
