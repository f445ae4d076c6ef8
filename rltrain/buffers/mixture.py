"""Batches that are part demonstrations."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from rltrain.base.spec import Array, Batch, Rows
from rltrain.buffers.base import Buffer


class Mixture(Buffer):
    """A cycle's view of two buffers. Each batch has the agent's own transitions first."""

    def __init__(self, own: Buffer, demos: Buffer, sizes: tuple[int, int]) -> None:
        self.parts, self.sizes, self.spec = (own, demos), sizes, own.spec

    def __len__(self) -> int:
        return sum(map(len, self.parts))

    def sample(self, batch_size: int) -> Batch[Array]:
        own = batch_size * self.sizes[0] // sum(self.sizes)
        return _joined(self.parts[0].sample(own), self.parts[1].sample(batch_size - own))

    def samples(self, count: int, batch_size: int) -> Iterator[Batch[Array]]:
        return map(
            _joined, *(part.samples(count, size) for part, size in zip(self.parts, self.sizes, strict=True))
        )

    def update_priorities(self, index: Array, td_error: Array) -> None:
        own = len(index) * self.sizes[0] // sum(self.sizes)
        self.parts[0].update_priorities(index[:own], td_error[:own])
        self.parts[1].update_priorities(index[own:], td_error[own:])


def mixed(own: Buffer, demos: Buffer | None, share: float, count: int, batch_size: int) -> Buffer | None:
    """What a cycle's updates draw from, if they can begin."""
    shown = 0 if demos is None else max(round(share * batch_size), int(share > 0))
    if shown < batch_size and not len(own):
        return None
    if demos is None or not shown:
        return own.for_updates(count, batch_size)
    if shown == batch_size:
        return demos.for_updates(count, batch_size)
    sizes = batch_size - shown, shown
    return Mixture(own.for_updates(count, sizes[0]), demos.for_updates(count, shown), sizes)


def _joined(*batches: Any) -> Batch[Array]:
    gathered = (batch.gather() if isinstance(batch, Rows) else batch for batch in batches)
    return Batch._make(
        None if pair[0] is None else np.concatenate(pair) for pair in zip(*gathered, strict=True)
    )
