"""Whole episodes in worker processes, each with its own env and policy."""

import math
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from multiprocessing.connection import wait
from typing import Any, NamedTuple

from rltrain.assess.plan import Contender, Plan
from rltrain.assess.traces import Held, HoldingSimulator, Signals, Trace, held_trace_of, trace_of
from rltrain.base.errors import ConfigError, RunError
from rltrain.base.notices import printable
from rltrain.networks.policy import Policy
from rltrain.runs.demos import Teacher, load_function
from rltrain.runs.policy import LoadedPolicy
from rltrain.runs.scoring import playing
from rltrain.training.episodes import Arena, Episode, EpisodePlayer
from rltrain.vecenv.hosts import ENV_ERRORS, reported, result_of
from rltrain.vecenv.workers import WorkerHost


class Match(NamedTuple):
    """Episodes that one worker plays in a row."""

    scenario: int
    contender: int
    seeds: Sequence[int]
    held: Held | None = None


class MatchPlayer:
    """Lives in a worker, in place of a simulator. It keeps one env open while the matches need it."""

    arena: Arena
    policy: Policy
    player: EpisodePlayer | None = None  # of the latest episode

    def __init__(self, contenders: list[Contender]) -> None:
        os.dup2(2, 1)  # whatever the env prints must not end up in the JSON
        sys.stdout = sys.stderr
        self.contenders, self.stack = contenders, ExitStack()
        self.loaded = [LoadedPolicy(each.run, content=each.checkpoint) for each in contenders]
        self.opened: tuple[int, int] | None = None

    def play(self, match: Match) -> list[Trace]:
        traces: list[Trace] = []
        for seed in match.seeds:
            if self.opened != match[:2]:
                self._open(match.scenario, match.contender)
            elif not traces:
                self.arena.prepare(self.arena.statistics)  # rewinds an env whose episodes follow each other
            try:
                traces.append(self._episode(match, seed))
            except ENV_ERRORS as error:
                traces.append(self._failed(seed, error))
        return traces

    def close(self) -> None:
        self.opened = None
        self.stack.close()

    def _open(self, scenario: int, index: int) -> None:
        self.close()
        contender = self.contenders[index]
        config = contender.configs[scenario]
        self.arena = self.stack.enter_context(playing(self.loaded[index], config, HoldingSimulator)).arena
        self.policy = self.loaded[index].policy
        if contender.is_rule:
            self.policy = Teacher(load_function(config), contender.name, self.arena.hosts[0])
        codec, own = self.loaded[0].codec, self.contenders[0].configs[scenario]
        # Behind other wrappers, the same names would stand for other things.
        is_blank = config.env.wrappers != own.env.wrappers
        self.signals = (
            Signals(codec.observation_space, "obs", is_blank, codec.lengths),
            Signals(codec.action_space, "action", is_blank),
        )
        self.opened = scenario, index

    def _episode(self, match: Match, seed: int) -> Trace:
        simulator: Any = self.arena.hosts[0].simulator
        simulator.held, self.player = match.held, None
        player = self.player = self.arena.player(self.policy, seed)
        if match.held:
            trace = held_trace_of(player)
        else:
            trace = trace_of(player, self.loaded[0] if match.contender == 0 else None, self.signals)
        self.arena.note_length(player)
        return trace

    def _failed(self, seed: int, error: BaseException) -> Trace:
        """A rule's failure is a `ConfigError`, and leaves the env whole."""
        if isinstance(error, ConfigError):
            return Trace(seed, printable(str(error)))
        self.close()
        trace = Trace(seed, _env_failure(reported(error)), may_skip=self.arena.failures.skips)
        if self.player and (breaks := self.player.breaks()) is not None:
            trace.episode = Episode(math.nan, 0, False, {}, breaks[0].tolist())
        return trace


def _env_failure(error: Exception) -> str:
    return printable(f"The env failed: {str(error).rstrip('.')}.")


class Players:
    """A worker for each core, which takes the next match as it ends one."""

    def __init__(self, plan: Plan, count: int, on_episodes: Callable[[int], None]) -> None:
        make: Any = partial(MatchPlayer, plan.contenders)
        self.hosts: list[Any] = [WorkerHost(make, None) for _ in range(count)]
        self.plan, self.on_episodes = plan, on_episodes

    def play(self, matches: list[Match]) -> list[list[Trace]]:
        waiting, results = list(enumerate(matches))[::-1], {}
        idle, busy = list(self.hosts), dict[Any, Any]()
        while waiting or busy:
            while waiting and idle:
                (place, match), host = waiting.pop(), idle.pop()
                if not host.is_open:
                    result_of(host.open())
                pending = host.submit(MatchPlayer.play, match)
                busy[host.pipe] = host, place, pending
            for pipe in wait(list(busy)):
                host, place, pending = busy.pop(pipe)
                results[place] = self._traces(matches[place], pending)
                self.on_episodes(len(results[place]))
                idle.append(host)
        return [results[place] for place in range(len(matches))]

    def close(self) -> None:
        for host in self.hosts:
            host.close()

    def _traces(self, match: Match, pending: Callable[[], list[Trace]]) -> list[Trace]:
        try:
            return pending()
        except ConfigError as error:  # as the env was made: the command has a mistake
            who, where = self.plan.contenders[match.contender], self.plan.scenarios[match.scenario]
            raise ConfigError(f"{who.name} cannot play {where.name}. {error}") from None
        except RunError as error:  # the env could not be made, or took its process with it
            return [Trace(seed, _env_failure(error)) for seed in match.seeds]
