"""The actions that a resume replays on an env that has no `state_dict`."""

from array import array

import numpy as np

from rltrain.base.spec import Array
from rltrain.base.state import State

# Every checkpoint holds these actions.
LONGEST_REPLAY = 100_000  # steps of one episode; a vector env's whole run counts as one, and may have more
LONGEST_REPLAY_BYTES = 16e6


class ActionLog:
    """Those since the env was last given a seed. Either part is None if it is not kept, or grew too long."""

    def __init__(self) -> None:
        self.current: bytearray | None = None  # of this episode
        self.earlier: bytearray | None = None  # of the episodes before it, with `env.reseed=false`
        self.ends = array("q")  # of each of those, in `earlier`

    def begin(self, is_seeded: bool) -> None:
        if is_seeded:
            self.earlier, self.ends = bytearray(), array("q")
        elif self.earlier is None or self.current is None or self._size() > LONGEST_REPLAY_BYTES:
            self.earlier, self.ends = None, array("q")
        else:
            self.earlier += self.current
            self.ends.append(len(self.earlier))
        self.current = bytearray()

    def state_dict(self) -> State:
        return {"current": _array(self.current), "earlier": _array(self.earlier), "ends": np.array(self.ends)}

    def load_state_dict(self, state: State) -> None:
        self.current, self.earlier = _bytes(state["current"]), _bytes(state["earlier"])
        self.ends = array("q", state["ends"])

    def _size(self) -> int:
        return len(self.current or b"") + len(self.earlier or b"") + self.ends.itemsize * len(self.ends)


def _array(content: bytearray | None) -> Array | None:
    return None if content is None else np.array(content)


def _bytes(content: Array | None) -> bytearray | None:
    return None if content is None else bytearray(content.tobytes())
