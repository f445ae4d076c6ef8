"""Image storage that keeps each frame once, however many stacks and transitions hold it."""

import dataclasses
import math

import numpy as np

from rltrain.base.spec import Array, Spec, Step
from rltrain.base.state import State, Stateful
from rltrain.buffers.ring import Ring

SPARE = 1.01  # an episode has one frame more than it has steps


class Frames(Stateful):
    """Turns stacked observations into frame numbers, and back."""

    saved = ("latest",)

    def __init__(self, spec: Spec, shape: tuple[int, ...], capacity: int, n_step: int) -> None:
        """`shape` is that of a whole stack of bytes."""
        self.spec, self.shape = spec, shape
        frame = (shape[0] // spec.frame_stack, *shape[1:])
        most_per_step = (spec.frame_stack + 1) * spec.streams
        self.reach = (spec.frame_stack + 1) * most_per_step  # an older frame is stored anew, not shared
        # A transition's frames are at most this much older than those of any transition before it.
        self.disorder = self.reach + (n_step + 1) * most_per_step
        self.ring = Ring(math.ceil(capacity * SPARE) + 2 * self.disorder, {"frame": (frame, np.uint8)})
        self.latest = np.full((spec.streams, spec.frame_stack), -1)
        self._known: dict[int, dict[bytes, int]] = {}

    def store(self, step: Step) -> Step:
        """`step`, with frame numbers for observations."""
        numbers = np.empty((2, len(step.stream), self.spec.frame_stack), np.int64)
        for row, stream in enumerate(step.stream.tolist()):
            numbers[0, row] = self._store(stream, step.obs[row])
            numbers[1, row] = self._store(stream, step.next_obs[row])
        return dataclasses.replace(step, obs=numbers[0], next_obs=numbers[1])

    def stacks(self, numbers: Array) -> Array:
        return self.ring.columns["frame"][numbers % self.ring.capacity].reshape(-1, *self.shape)

    def at_risk(self, numbers: Array) -> bool:
        """Whether a transition with these frames, or a later one, may have lost any."""
        return self.ring.oldest > 0 and numbers.min() - self.disorder < self.ring.oldest

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._known = {}

    def _store(self, stream: int, stack: Array) -> Array:
        if stream not in self._known:
            frames, kept = self.ring.columns["frame"], self.latest[stream].tolist()
            self._known[stream] = {
                frames[n % len(frames)].tobytes(): n for n in kept if n >= self.ring.oldest
            }
        before, now = self._known[stream], dict[bytes, int]()
        for i, frame in enumerate(stack.reshape(self.spec.frame_stack, 1, -1, *stack.shape[1:])):
            content = frame.tobytes()
            number = now.get(content, before.get(content, -1))
            if content not in now and number < max(0, self.ring.written - self.reach):
                number = self.ring.written
                self.ring.append({"frame": frame})
            self.latest[stream, i] = now[content] = number
        self._known[stream] = now
        return self.latest[stream]
