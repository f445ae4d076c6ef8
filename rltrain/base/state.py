"""`state_dict` and `load_state_dict` for any part, from a list of its attributes."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

State = dict[str, Any]


class Stateful:
    """A part whose attributes named in `saved` go into every checkpoint."""

    saved: Sequence[str] = ()

    def state_dict(self) -> State:
        return {name: capture(getattr(self, name)) for name in self.saved}

    def load_state_dict(self, state: State) -> None:
        for name in self.saved:
            setattr(self, name, restore(getattr(self, name), state[name]))


def capture(value: Any) -> Any:
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if isinstance(value, list):
        return [capture(item) for item in value]
    return value.state_dict() if hasattr(value, "state_dict") else value


def restore(current: Any, stored: Any) -> Any:
    """In place wherever possible, since the fused engine holds views of the same memory."""
    if isinstance(current, np.random.Generator):
        current.bit_generator.state = stored
    elif hasattr(current, "load_state_dict"):
        current.load_state_dict(stored)
    elif hasattr(current, "copy_") and _alike(current, stored):
        current.detach().copy_(stored)
    elif isinstance(current, np.ndarray) and _alike(current, stored):
        current[...] = stored
    elif isinstance(current, list) and len(current) == len(stored):
        return [restore(*pair) for pair in zip(current, stored, strict=True)]
    else:
        return stored
    return current


def _alike(current: Any, stored: Any) -> bool:
    """An attribute may have changed its kind, as when integer zeros had floats added to them."""
    return all(getattr(current, name) == getattr(stored, name, None) for name in ("shape", "dtype"))


def derive_seed(*path: int) -> int:
    """A 31-bit seed, which every simulator takes, that depends on all of `path`."""
    return int(np.random.SeedSequence(path).generate_state(1)[0] >> 1)


def seed_globals(seed: int) -> None:
    """For users' code that draws from `random` or `np.random`."""
    random.seed(seed)
    np.random.seed(seed % 2**32)


def global_state() -> State:
    return {"random": random.getstate(), "numpy": np.random.get_state(legacy=False)}


def load_global_state(state: State) -> None:
    random.setstate(state["random"])
    np.random.set_state(state["numpy"])


@contextmanager
def globals_preserved() -> Iterator[None]:
    state = global_state()
    try:
        yield
    finally:
        load_global_state(state)
