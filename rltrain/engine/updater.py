"""The updater that replays traces, and runs eagerly what has none."""

import inspect
from collections.abc import Callable
from typing import Any

from torch import Tensor

from rltrain.agents import Agent
from rltrain.agents.updater import Total, Updater
from rltrain.base import waits
from rltrain.base.spec import Array, Rows
from rltrain.buffers import Buffer, PrioritizedReplay, Replay
from rltrain.buffers.demonstrations import WithDemonstrations
from rltrain.engine.backends import Backends
from rltrain.engine.cycle import ReplayCycle
from rltrain.engine.fallback import Fallback
from rltrain.engine.function import TracedFunction
from rltrain.engine.stage import StagedUpdate
from rltrain.engine.tracing.record import NeverTraceable, Untraceable, is_users

MOST_SHAPES = 8


class GuardSchedule:
    """Checks a function's guards whenever the user's code may have run since their last check."""

    def __init__(self, agent: Agent) -> None:
        own = [kind for kind in type(agent).__mro__ if is_users(kind.__module__)]
        # These run between one update and the next.
        self.has_own_loop = any(
            name in ("learn", "draw_noise") or inspect.isgeneratorfunction(method)
            for kind in own
            for name, method in vars(kind).items()
        )
        self.buffer: Any = None
        self.checked: set[TracedFunction] = set()

    def begin_cycle(self, buffer: Any) -> None:
        self.buffer = buffer
        self.checked.clear()

    def check(self, function: TracedFunction) -> None:
        is_stale = function not in self.checked or self.has_own_loop
        if is_stale or (function.has_users_code and _is_users_buffer(self.buffer)):
            function.check_guards()
        if function.has_users_code:  # it may change what the other functions read
            self.checked.clear()
        self.checked.add(function)


def _is_users_buffer(buffer: Any) -> bool:
    if isinstance(buffer, WithDemonstrations):
        return _is_users_buffer(buffer.own)
    return is_users(type(buffer).__module__)


class StagedUpdater(Updater):
    def __init__(
        self,
        agent: Any,
        method: Callable[..., Any],
        backends: Backends,
        fallback: Fallback,
        schedule: GuardSchedule,
    ) -> None:
        super().__init__(agent, method)
        self.backends, self.fallback, self.schedule = backends, fallback, schedule
        # A cycle's noise may be drawn at once only if nothing else draws from the generator in between.
        self.draws_ahead = type(agent).draw_noise is Agent.draw_noise or not is_users(type(agent).__module__)
        self.stages: list[StagedUpdate] = []
        self.viewed: tuple[Any, list[Array]] = (None, [])  # results, and arrays on their memory

    @property
    def functions(self) -> list[TracedFunction]:
        return [stage.function for stage in self.stages if stage.function]

    def __call__(self, *batches: Any) -> list[Tensor]:
        waits.tick(0)
        if not self.fallback.is_eager:
            try:
                return self._traced(self._stage(batches))
            except Untraceable as reason:
                self.fallback.miss(reason, self.agent.updates)
        results = super().__call__(*batches)
        self.schedule.checked.clear()
        if not self.fallback.is_eager:
            for function in self.functions:
                function.guards.move_back()
        return results

    def arrays(self, *batches: Any) -> list[Array]:
        results = self(*batches)
        if results is not self.viewed[0] or not self.backends.is_compiled:
            self.viewed = results, [result.numpy(force=True) for result in results]
        return self.viewed[1]

    def replay(self, buffer: Buffer, steps: int) -> None:
        is_native = self.backends.is_compiled and type(buffer) in (Replay, PrioritizedReplay)
        has_room = len(self.stages) < MOST_SHAPES
        if self.fallback.is_eager or not (is_native and self.draws_ahead and has_room and steps):
            return super().replay(buffer, steps)
        assert isinstance(buffer, Replay)
        cycle = ReplayCycle(self.agent, buffer, steps)
        stage = self._stage((cycle.rows,))
        assert stage.function
        while cycle.done < steps:
            waits.tick(0)
            self.schedule.check(stage.function)
            if cycle.run(stage, may_replay=not (self.fallback.is_eager or stage.function.is_due)):
                continue
            (td_error,) = self.arrays(cycle.rows)
            buffer.update_priorities(cycle.slots, td_error.copy())
            cycle.done += 1

    def totals(self) -> list[Total]:
        return [*super().totals(), *(total for function in self.functions for total in function.totals())]

    def _stage(self, batches: tuple[Any, ...]) -> StagedUpdate:
        for stage in self.stages:
            if stage.take(batches):
                return stage
        if any(map(self._stays_on_host, batches)):
            return self._stage(tuple(x.gather() if self._stays_on_host(x) else x for x in batches))
        if len(self.stages) == MOST_SHAPES:
            raise NeverTraceable(f"gets batches of more than {MOST_SHAPES} shapes", "give them one size")
        self.stages.append(stage := StagedUpdate(self.agent, self.method, batches, self.backends))
        stage.take(batches)
        return stage

    def _stays_on_host(self, batch: Any) -> bool:
        return isinstance(batch, Rows) and not self.backends.can_hold(batch.source)

    def _traced(self, stage: StagedUpdate) -> list[Tensor]:
        function = stage.function
        if function is None:
            return self.run(*stage.arguments())
        self.schedule.check(function)
        function()
        return function.results
