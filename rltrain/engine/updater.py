"""The updater that replays traces, and runs eagerly what has none."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from torch import Tensor

from rltrain.agents.updater import Total, Updater
from rltrain.base.spec import Array, Rows
from rltrain.buffers import Buffer, PrioritizedReplay, Replay
from rltrain.engine.cycle import Cycle
from rltrain.engine.function import Function
from rltrain.engine.stage import Stage
from rltrain.engine.tracing.record import Hopeless, Untraceable

if TYPE_CHECKING:
    from rltrain.engine.learner import Engine

MOST_SHAPES = 8
RECHECK_EVERY = 8192  # updates


class StagedUpdater(Updater):
    def __init__(self, agent: Any, method: Callable[..., Any], engine: "Engine") -> None:
        super().__init__(agent, method)
        self.engine = engine
        self.stages: list[Stage] = []
        self.viewed: tuple[Any, list[Array]] = (None, [])  # results, and arrays on their memory

    @property
    def functions(self) -> list[Function]:
        return [stage.function for stage in self.stages if stage.function]

    def __call__(self, *batches: Any) -> list[Tensor]:
        if not self.engine.is_eager:
            try:
                return self._traced(self._stage(batches))
            except Untraceable as reason:
                self.engine.fall_back(reason)
        results = super().__call__(*batches)
        self.engine.checked.clear()
        for function in () if self.engine.is_eager else self.functions:
            function.guards.move_back()
        return results

    def arrays(self, *batches: Any) -> list[Array]:
        results = self(*batches)
        if results is not self.viewed[0] or not self.engine.is_compiled:
            self.viewed = results, [result.numpy(force=True) for result in results]
        return self.viewed[1]

    def replay(self, buffer: Buffer, steps: int) -> None:
        engine = self.engine
        is_native = engine.is_compiled and engine.draws_ahead and type(buffer) in (Replay, PrioritizedReplay)
        has_room = len(self.stages) < MOST_SHAPES
        if engine.is_eager or engine.is_rehearsing or not (is_native and has_room and steps):
            return super().replay(buffer, steps)
        assert isinstance(buffer, Replay)
        cycle = Cycle(self.agent, buffer, steps)
        stage = self._stage((cycle.rows,))
        assert stage.function
        while cycle.done < steps and not cycle.run(
            stage, not (engine.is_eager or self._is_due(stage.function))
        ):
            (td_error,) = self.arrays(cycle.rows)
            buffer.update_priorities(cycle.slots, td_error.copy())
            cycle.done += 1

    def totals(self) -> list[Total]:
        return [*super().totals(), *(total for function in self.functions for total in function.totals())]

    def _stage(self, batches: tuple[Any, ...]) -> Stage:
        for stage in self.stages:
            if stage.take(batches):
                return stage
        if any(cannot := [isinstance(x, Rows) and not self.engine.can_hold(x.source) for x in batches]):
            return self._stage(tuple(x.gather() if no else x for x, no in zip(batches, cannot, strict=True)))
        if len(self.stages) == MOST_SHAPES:
            raise Hopeless(f"gets batches of more than {MOST_SHAPES} shapes", "give them one size")
        self.stages.append(stage := Stage(self.method, batches, self.engine))
        stage.take(batches)
        return stage

    def _traced(self, stage: Stage) -> list[Tensor]:
        function = stage.function
        if function is None:
            return self.run(*stage.arguments())
        if self.engine.is_rehearsing:
            if not function.is_known(tracer := function.trace()):
                function.paths.append(tracer)
        elif self._is_due(function):
            function.next_check = function.calls + min(4 * function.calls, RECHECK_EVERY)
            function.trace_and_run()
        else:
            function()
        return function.results

    def _is_due(self, function: Function) -> bool:
        """Checks the guards. Returns whether it is time to see that a user's code still traces the same."""
        if function not in self.engine.checked or self.engine.has_own_loop:
            self.engine.checked.add(function)
            function.check_guards()
        return function.has_users_code and function.calls >= function.next_check
