"""Steps that wait for their episode's end."""

import numpy as np

from rltrain.base.spec import Array
from rltrain.base.state import State
from rltrain.buffers.ring import Columns


class OpenEpisodes:
    """Each stream's steps lie in a row of their own, so a step costs the same however many are waiting.

    Steps come and go as columns, one of which is `stream`. They are sorted by it, and then oldest first.
    """

    def __init__(self, streams: int) -> None:
        self.lengths = np.zeros(streams, np.int64)
        self.columns: Columns = {}  # [streams, room, ...]

    def put(self, steps: Columns) -> None:
        stream = steps["stream"]
        place = self.lengths[stream] + np.arange(len(stream)) - np.searchsorted(stream, stream)
        self.lengths += np.bincount(stream, minlength=len(self.lengths))
        longest = self.lengths.max()
        for name, values in steps.items():
            column = self.columns.get(name)
            if column is None or column.shape[1] < longest:
                self.columns[name] = np.zeros(
                    (len(self.lengths), 2 * longest, *values.shape[1:]), values.dtype
                )
                if column is not None:
                    self.columns[name][:, : column.shape[1]] = column
            self.columns[name][stream, place] = values

    def take(self, streams: Array) -> Columns:
        """Removes the steps of these streams, which are in order."""
        steps = self._read(streams)
        self.lengths[streams] = 0
        return steps

    def _read(self, streams: Array) -> Columns:
        stream = np.repeat(streams, self.lengths[streams])
        place = np.arange(len(stream)) - np.searchsorted(stream, stream)
        return {name: column[stream, place] for name, column in self.columns.items()}

    def state_dict(self) -> State:
        return self._read(np.arange(len(self.lengths)))

    def load_state_dict(self, state: State) -> None:
        self.lengths[:] = 0
        if state:
            self.put(state)
