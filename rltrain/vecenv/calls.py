"""Calls that a callback makes on the training envs, and that a new copy of an env repeats."""

import copy
import math
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import FrameType
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from rltrain.base import archive
from rltrain.base.errors import ConfigError, RunError
from rltrain.base.spec import Array
from rltrain.base.state import State, globals_preserved, seed_globals
from rltrain.buffers.ring import Columns, Ring
from rltrain.vecenv.codecs.masks import MASK
from rltrain.vecenv.contract import View
from rltrain.vecenv.simulator import Simulator
from rltrain.vecenv.wrappers.layers import attribute_of, layers_of, layers_of_copies

MOST_INLINE_BYTES = 2000  # of a call's arguments, as an archive holds them


class EnvCall(NamedTuple):
    method: str
    args: tuple[Any, ...]
    seed: int  # of the random numbers that it draws
    raised: bool = False  # it may have changed the env before that


def has_method(simulator: Simulator, method: str) -> bool:
    env, inner = simulator.adapter.env, layers_of(simulator.adapter.env)[0]
    if attribute_of(env, method) is None and isinstance(inner, SyncVectorEnv | AsyncVectorEnv):
        return all(inner.call("has_wrapper_attr", method))
    return attribute_of(env, method) is not None


def make_call(simulator: Simulator, call: EnvCall) -> tuple[Any, View]:
    """A copy of the result, as a worker would give. The view's mask is read again, if a method gives it."""
    adapter, args = simulator.adapter, copy.deepcopy(call.args)
    simulator.called_at.append(simulator.length)
    method = attribute_of(adapter.env, call.method)
    if method is None:  # each env within a vector env has it
        method, args = layers_of(adapter.env)[0].call, (call.method, *args)
    with simulator.surroundings, _own_draws(adapter.env, call.seed):
        with _keeping_the_episode(adapter.env, call.method):
            result = copy.deepcopy(method(*args))
        if simulator.view.mask is not None and adapter.mask_method is not None and MASK not in adapter.info:
            simulator.view = simulator.view._replace(mask=adapter.mask(is_last=False))
    simulator.check_spaces()
    return result, simulator.view


def restart(simulator: Simulator) -> tuple[Any, View]:
    """What `call_envs("reset")` does: the next episode begins, with its own seed."""
    view = simulator.begin(simulator.episode + 1)
    return copy.deepcopy((simulator.adapter.obs, simulator.adapter.info)), view


@contextmanager
def _own_draws(env: Any, seed: int) -> Iterator[None]:
    """A call draws the same numbers whenever it is repeated, and leaves the episode's own as they are."""
    inner = [layers[0] for layers in (layers_of(env), *layers_of_copies(env))]
    holders = [each for each in inner if isinstance(each, gym.Env | gym.vector.VectorEnv)]
    before = [each._np_random for each in holders]
    lent = [np.random.default_rng([seed, index]) for index in range(len(holders))]
    for holder, generator in zip(holders, lent, strict=True):
        holder._np_random = generator
    try:
        with globals_preserved():
            seed_globals(seed)
            yield
    finally:
        for holder, own, generator in zip(holders, before, lent, strict=True):
            if holder._np_random is generator:  # or the call has seeded the env
                holder._np_random = own


@contextmanager
def _keeping_the_episode(env: Any, method: str) -> Iterator[None]:
    """Stops a call as it enters the env's `step`, `reset` or `close`, unknown to training."""
    layers = {id(layer) for each in (layers_of(env), *layers_of_copies(env)) for layer in each}
    refusals = []

    def watch(frame: FrameType, event: str, _: Any) -> None:
        name = frame.f_code.co_name
        if (
            event == "call"
            and name in ("step", "reset", "close")
            and id(frame.f_locals.get("self")) in layers
        ):
            refusals.append(
                ConfigError(
                    f"call_envs({method!r}) would {name} the env behind the trainer's back. To begin new "
                    'episodes, change the env in one call, and then call_envs("reset").'
                )
            )
            raise refusals[0]

    profiler = sys.getprofile()
    sys.setprofile(watch)
    try:
        yield
    finally:
        sys.setprofile(profiler if callable(profiler) else None)
    if refusals:  # the env's code caught it
        raise refusals[0]


class Backlog:
    """Earlier calls, of which the last ones came after `lengths` steps of the episode to restore."""

    def __init__(self, simulator: Simulator, calls: Sequence[EnvCall], lengths: Sequence[int] = ()) -> None:
        self.simulator = simulator
        self.waiting = deque(zip([-1] * (len(calls) - len(lengths)) + list(lengths), calls, strict=False))

    def repeat(self, length: float = math.inf) -> None:
        """Those that came before the step after `length`. With -1, those before the episode."""
        while self.waiting and self.waiting[0][0] <= length:
            call = self.waiting.popleft()[1]
            try:
                make_call(self.simulator, call)
            except Exception as error:  # the env's code may have been edited since
                if not call.raised:
                    raise ConfigError(
                        f"An earlier call_envs({call.method!r}) could not be repeated: {RunError.of(error)}. "
                        "Mend the method, or go on without the earlier calls, with env.replay=false."
                    ) from None


def repeat_calls(simulator: Simulator, calls: Sequence[EnvCall]) -> View:
    """On an env that replaces a failed one: after a reset, as they came at first. Then it resets again."""
    Backlog(simulator, calls).repeat()
    simulator.rewind()
    return simulator.begin(simulator.episode)


class ByteLog(Ring):
    """A ring that grows, and so keeps every row."""

    def __init__(self) -> None:
        super().__init__(1, {"bytes": ((), np.uint8)})

    def append(self, rows: Columns) -> None:
        if (needed := self.written + len(rows["bytes"])) > self.capacity:
            self.capacity = 2 * needed
            self.columns["bytes"] = np.resize(self.columns["bytes"], self.capacity)
        super().append(rows)

    def read(self, start: int, stop: int) -> dict[str, Array]:
        return {"bytes": self.columns["bytes"][start:stop].copy()}


class CallLog:
    """Large arguments lie in `ring`, which a run saves only once, as it does the replay buffer's rows."""

    def __init__(self) -> None:
        self.ring = ByteLog()
        self.entries: list[State] = []

    def add(self, call: EnvCall) -> None:
        entry, content = call._asdict(), archive.dumps(call.args)
        if len(content) > MOST_INLINE_BYTES:
            entry |= {"args": None, "span": (self.ring.written, self.ring.written + len(content))}
            self.ring.append({"bytes": np.frombuffer(content, np.uint8)})
        else:
            entry |= {"args": copy.deepcopy(call.args), "span": None}
        self.entries.append(entry)

    def calls(self) -> list[EnvCall]:
        return [
            EnvCall(each["method"], self._args(each), each["seed"], each["raised"]) for each in self.entries
        ]

    def _args(self, entry: State) -> tuple[Any, ...]:
        if entry["span"] is None:
            return entry["args"]
        return archive.loads(self.ring.read(*entry["span"])["bytes"].tobytes())
