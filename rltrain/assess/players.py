"""Whole episodes in worker processes, each with its own env and policy."""

import math
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from multiprocessing import RawArray
from multiprocessing.connection import wait
from typing import Any, NamedTuple

from rltrain.assess.plan import Contender, Plan
from rltrain.assess.traces import Held, Signals, Trace, held_trace_of, trace_of
from rltrain.assess.watch import TimedSimulator, Watch
from rltrain.base.errors import ConfigError, RunError
from rltrain.base.notices import printable
from rltrain.config.schema import Config
from rltrain.networks.policy import Policy
from rltrain.runs.demos import Teacher, load_function
from rltrain.runs.policy import LoadedPolicy
from rltrain.runs.scoring import playing
from rltrain.training.episodes import Arena, Episode
from rltrain.vecenv.hosts import ENV_ERRORS, reported, result_of
from rltrain.vecenv.workers import WorkerHost

POLL_SECONDS = 0.2  # between two looks for an env that hangs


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

    def __init__(self, contenders: list[Contender], shared: Any) -> None:
        os.dup2(2, 1)  # whatever the env prints must not end up in the JSON
        sys.stdout = sys.stderr
        self.contenders, self.watch, self.stack = contenders, Watch(shared), ExitStack()
        self.loaded = [LoadedPolicy(each.run, content=each.checkpoint) for each in contenders]
        self.opened: tuple[int, int] | None = None

    def play(self, match: Match) -> list[Trace]:
        traces: list[Trace] = []
        for seed in match.seeds:
            if self.opened != match[:2]:
                self._open(match.scenario, match.contender)
            elif not traces:
                self.arena.prepare(self.arena.statistics)  # rewinds an env whose episodes follow each other
            self.watch.clear()
            try:
                traces.append(self._episode(match, seed))
            except ConfigError as error:  # as a rule's failure is, which leaves the env whole
                if not (self.contenders[match.contender].is_rule or self.arena.hosts[0].simulator.length):
                    raise  # at the first step it is the command's mistake, such as a name that info lacks
                traces.append(Trace(seed, printable(str(error))))
            except ENV_ERRORS as error:
                config = self.contenders[match.contender].configs[match.scenario]
                traces.append(_failed(seed, reported(error), config, self.watch))
                self.close()
        return traces

    def close(self) -> None:
        self.opened = None
        self.stack.close()

    def _open(self, scenario: int, index: int) -> None:
        self.close()
        contender = self.contenders[index]
        config = contender.configs[scenario]
        make = partial(TimedSimulator, self.watch, config.env.timeout_seconds)
        self.arena = self.stack.enter_context(playing(self.loaded[index], config, make)).arena
        self.policy = self.loaded[index].policy
        if contender.is_rule:
            self.policy = Teacher(load_function(config), contender.name, self.arena.hosts[0])
        codec, own = self.loaded[0].codec, self.contenders[0].configs[scenario]
        # Behind other wrappers, the same names would stand for other things.
        is_blank = config.env.wrappers != own.env.wrappers
        self.signals = (
            Signals(codec.observation_space, "obs", is_blank, codec),
            Signals(codec.action_space, "action", is_blank),
        )
        self.opened = scenario, index

    def _episode(self, match: Match, seed: int) -> Trace:
        simulator: Any = self.arena.hosts[0].simulator
        simulator.held = match.held
        player = self.arena.player(self.policy, seed)
        if match.held:
            trace = held_trace_of(player)
        else:
            trace = trace_of(player, self.loaded[0] if match.contender == 0 else None, self.signals)
        self.arena.note_length(player)
        return trace


def _failed(seed: int, error: Exception, config: Config, watch: Watch) -> Trace:
    """An episode in which the env failed. It keeps the cost of each max or min that it had broken."""
    peaks = zip(config.constraints.values(), watch.peaks.tolist(), strict=False)
    costs = [max(peak, 0) if each.total is None else 0 for each, peak in peaks]
    message = printable(f"The env failed: {str(error).rstrip('.')}.")
    return Trace(seed, message, config.env.on_error == "skip", Episode(math.nan, 0, False, {}, costs))


class Players:
    """A worker for each core, which takes the next match as it ends one."""

    def __init__(self, plan: Plan, count: int, on_episodes: Callable[[int], None]) -> None:
        self.plan, self.on_episodes = plan, on_episodes
        self.watches: dict[Any, Watch] = {}  # by host
        constraints = max(len(config.constraints) for config in plan.contenders[0].configs)
        for _ in range(count):
            shared = RawArray("d", 1 + constraints)
            self.watches[WorkerHost(partial(MatchPlayer, plan.contenders), None, shared)] = Watch(shared)

    def play(self, matches: list[Match]) -> list[list[Trace]]:
        waiting, results = list(enumerate(matches))[::-1], {}
        idle, busy = list(self.watches), dict[Any, Any]()
        while waiting or busy:
            while waiting and idle:
                (place, match), host = waiting.pop(), idle.pop()
                if not host.is_open:
                    result_of(host.open())
                self.watches[host].clear()
                busy[host] = place, host.submit(MatchPlayer.play, match)
            answered = wait([host.pipe for host in busy], POLL_SECONDS)
            for host in [each for each in busy if each.pipe in answered or self.watches[each].is_overdue]:
                place, pending = busy.pop(host)
                results[place] = self._traces(matches[place], host, pending)
                self.on_episodes(len(results[place]))
                idle.append(host)
        return [results[place] for place in range(len(matches))]

    def close(self) -> None:
        for host in self.watches:
            host.close()

    def _traces(self, match: Match, host: Any, pending: Callable[[], list[Trace]]) -> list[Trace]:
        who, watch = self.plan.contenders[match.contender], self.watches[host]
        config = who.configs[match.scenario]
        try:
            if not host.pipe.poll():  # so it is overdue
                host.close()
                raise RunError("it did not answer within env.timeout_seconds")
            return pending()
        except ConfigError as error:
            if match.scenario >= len(self.plan.scenarios):  # the command did not ask for this env
                return [Trace(seed, printable(str(error))) for seed in match.seeds]
            raise ConfigError(f"{who.name} cannot play {self.plan.names[match.scenario]}. {error}") from None
        except RunError as error:  # the env could not be made, hung, or took its process with it
            if len(match.seeds) > 1:  # which of them the peaks are of is not known
                watch.clear()
            return [_failed(seed, error, config, watch) for seed in match.seeds]
