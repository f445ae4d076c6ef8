"""Where evaluation's episodes are played: in this process, or in helper processes on spare cores.

An episode depends only on the policy and its seed, so the place never changes a result.
"""

import math
import multiprocessing
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import takewhile, zip_longest
from typing import Any, NamedTuple

from rltrain.base.errors import RunError
from rltrain.base.state import State
from rltrain.networks.policy import Policy
from rltrain.training.episodes import Arena, Episode, Stopping, Unfinished
from rltrain.vecenv.failures import EnvFailure
from rltrain.vecenv.hosts import result_of
from rltrain.vecenv.workers import WorkerHost

HALT = 0  # on the board that helpers share with the trainer; the steps of each follow


class Played(NamedTuple):
    episodes: list[Episode]  # of the first seeds only, if it was halted
    errors: int
    is_endless: bool


class Scorer:
    """A policy that takes each candidate's weights in turn, so that the engine compiles it only once."""

    def __init__(self, arena: Arena, policy: Policy, halting: Stopping = lambda: False) -> None:
        self.arena, self.policy, self.halting = arena, policy, halting

    def load(self, weights: State, wrappers: State | None, is_endless: bool) -> None:
        self.policy.load_state_dict(weights)
        self.arena.is_endless = is_endless
        self.arena.prepare(wrappers)

    def play(self, seeds: Sequence[int]) -> Played:
        try:
            episodes = self.arena.play(self.policy, seeds, self.halting)
        except Unfinished as halt:
            episodes = halt.episodes
        return Played(episodes, self.arena.failures.take_count(), self.arena.is_endless)

    def close(self) -> None:
        self.arena.close()


def _helper(open_arena: Callable[[], Arena], policy: Policy, place: int, board: Any) -> Scorer:
    def halting() -> bool:  # asked at each step
        board[place] += 1
        return bool(board[HALT])

    return Scorer(open_arena(), policy, halting)


class Scorers:
    """One scorer here, until `hand_over` puts helpers in its place. Only that must be on the main thread."""

    def __init__(self, arena: Arena, open_arena: Callable[[], Arena], policy: Policy) -> None:
        """`open_arena` gives another like `arena`."""
        self.open_arena, self.local = open_arena, Scorer(arena, policy.clone())
        self.helpers: list[WorkerHost] = []
        self.opening: list[Callable[[], None]] = []
        self.side_by_side = len(self.local.arena.hosts)  # episodes
        self.seconds = 0.0  # spent playing
        self.step_seconds: float | None = None  # in the latest episodes, the policy included

    def hand_over(self, count: int) -> None:
        self.local.close()  # a licence may not allow for more envs
        self.board: Any = multiprocessing.RawArray("q", 1 + count)
        for place in range(1, 1 + count):
            make = partial(_helper, self.open_arena, self.local.policy.clone(), place)
            self.helpers.append(WorkerHost(make, None, self.board))
            self.opening.append(self.helpers[-1].open())
        self.side_by_side *= count

    def take_back(self) -> Arena:
        if self.helpers:
            self.close()
            self.local.arena = self.open_arena()
            self.side_by_side = len(self.local.arena.hosts)
        return self.local.arena

    def halt_helpers(self, halts: bool) -> None:
        self.board[HALT] = halts

    @property
    def helpers_steps(self) -> int:
        return sum(self.board[HALT + 1 :])

    def load(self, weights: State, wrappers: State | None, is_endless: bool) -> None:
        self._each(Scorer.load, [(weights, wrappers, is_endless)] * (len(self.helpers) or 1))

    def play(self, seeds: Sequence[int]) -> Played:
        count, began = len(self.helpers) or 1, time.perf_counter()
        shares = self._each(Scorer.play, [(seeds[first::count],) for first in range(count)])
        in_order = (episode for row in zip_longest(*(each.episodes for each in shares)) for episode in row)
        episodes = list(takewhile(lambda episode: episode is not None, in_order))
        self.seconds += (seconds := time.perf_counter() - began)
        if len(episodes) == len(seeds):
            turns = math.ceil(len(seeds) / self.side_by_side)
            self.step_seconds = seconds / turns * len(seeds) / sum(each.length for each in episodes)
        return Played(episodes, sum(each.errors for each in shares), any(each.is_endless for each in shares))

    def close(self) -> None:
        while self.helpers:
            self.helpers.pop().close()
        self.local.close()

    def _each(self, method: Any, arguments: list[Any]) -> list[Any]:
        if not self.helpers:
            return [method(self.local, *arguments[0])]
        try:
            while self.opening:
                result_of(self.opening.pop())
            sent = [
                helper.submit(method, *each) for helper, each in zip(self.helpers, arguments, strict=True)
            ]
            return [result_of(pending) for pending in sent]
        except EnvFailure:
            raise
        except RunError as error:  # it died, or could not make its env. Training is whole, and can be saved
            raise EnvFailure(f"Evaluation failed in a helper process: {error}.") from error
