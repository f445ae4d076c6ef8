"""Calls that a callback makes on the training envs, and that a new copy of an env repeats."""

import copy
import math
from collections import deque
from collections.abc import Sequence
from typing import Any

from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from rltrain.base.errors import RunError
from rltrain.base.notices import notify
from rltrain.vecenv.runner import Runner
from rltrain.vecenv.wrappers import layers_of

Call = tuple[str, tuple[Any, ...]]  # a method's name, and its arguments


def call(runner: Runner, method: str, args: tuple[Any, ...]) -> Any:
    inner = layers_of(runner.env)[0]
    if isinstance(inner, SyncVectorEnv | AsyncVectorEnv) and not runner.env.has_wrapper_attr(method):
        method, args = "call", (method, *args)  # which reaches each of its envs
    if not runner.env.has_wrapper_attr(method):
        raise RunError(f"the env has no method {method}")
    with runner.surroundings:
        return runner.env.get_wrapper_attr(method)(*copy.deepcopy(args))


class Backlog:
    """Earlier calls, of which the last ones came after `lengths` steps of the episode to restore."""

    def __init__(self, runner: Runner, calls: Sequence[Call], lengths: Sequence[int] = ()) -> None:
        self.runner = runner
        self.waiting = deque(zip([-1] * (len(calls) - len(lengths)) + list(lengths), calls, strict=False))

    def repeat(self, length: float = math.inf) -> None:
        """Those that came before the step after `length`. With -1, those before the episode."""
        while self.waiting and self.waiting[0][0] <= length:
            method, args = self.waiting.popleft()[1]
            try:
                call(self.runner, method, args)
            except Exception as error:  # the env's code may have been edited since
                notify(f"An earlier call_envs({method!r}) could not be repeated: {RunError.of(error)}.")
