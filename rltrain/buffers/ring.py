"""Columns that keep their newest rows."""

from collections.abc import Iterator

import numpy as np

from rltrain.base.spec import Array

Columns = dict[str, Array]
Layout = dict[str, tuple[tuple[int, ...], type]]  # a column's row shape and dtype


class Ring:
    """Row number n lives in slot n % capacity and never changes, so it needs saving only once."""

    def __init__(self, capacity: int, layout: Layout) -> None:
        self.capacity = capacity
        self.columns: Columns = {}
        self.written = 0
        self.add_columns(layout)

    def add_columns(self, layout: Layout) -> None:
        for name, (shape, dtype) in layout.items():
            self.columns[name] = np.zeros((self.capacity, *shape), dtype)

    @property
    def oldest(self) -> int:
        return max(0, self.written - self.capacity)

    def append(self, rows: Columns) -> None:
        count = len(next(iter(rows.values())))
        done = max(0, count - self.capacity)
        for span in self.spans(self.written + done, self.written + count):
            size = span.stop - span.start
            for name, column in self.columns.items():
                column[span] = rows[name][done : done + size]
            done += size
        self.written += count

    def spans(self, start: int, stop: int) -> Iterator[slice]:
        """The slots of these row numbers, cut where the ring wraps."""
        while start < stop:
            slot = start % self.capacity
            size = min(stop - start, self.capacity - slot)
            yield slice(slot, slot + size)
            start += size

    def slots(self, start: int, stop: int) -> Array:
        return np.arange(start, stop) % self.capacity

    def read(self, start: int, stop: int) -> Columns:
        slots = self.slots(start, stop)
        return {name: column[slots] for name, column in self.columns.items()}


def row_bytes(layout: Layout) -> int:
    return sum(int(np.prod(shape)) * np.dtype(dtype).itemsize for shape, dtype in layout.values())
