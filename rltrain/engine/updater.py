"""An agent's update on tensors that stay in place, as a trace of it needs them."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from rltrain.agents.updater import Total, Updater, as_tuple
from rltrain.base.spec import Array, Rows
from rltrain.buffers import Buffer, PrioritizedReplay, Replay
from rltrain.engine.compiler import runtime
from rltrain.engine.cpu import Compiled
from rltrain.engine.function import Function
from rltrain.engine.tables import Table
from rltrain.engine.tracing.record import Untraceable
from rltrain.engine.tracing.slots import Slot

if TYPE_CHECKING:
    from rltrain.engine.learner import Engine

MOST_SHAPES = 8
RECHECK_EVERY = 8192  # updates


class Stage:
    """The tensors that one shape of batches is copied to, and the update on them."""

    def __init__(self, updater: "StagedUpdater", batches: tuple[Any, ...], arrays: list[Any]) -> None:
        agent, engine = updater.agent, updater.engine
        self.kinds = [type(batch) if isinstance(batch, tuple) else None for batch in batches]
        self.sizes = [len(_arrays(batch)) for batch in batches]
        self.tables = [
            None
            if not isinstance(batch, Rows)
            else Table(batch.source, agent.device)
            if isinstance(batch.source, tuple)
            else engine.mirror(batch.source)
            for batch in batches
        ]
        self.tensors = [
            None if x is None else agent.tensor(x).clone(memory_format=torch.contiguous_format)
            for x in arrays
        ]
        self.arrays = [x.numpy() if x is not None and x.is_cpu else None for x in self.tensors]
        self.function = None
        if backend := engine.backend():
            self.function = Function(lambda: as_tuple(updater.method(*self.arguments())), agent, backend)
            self.function.add_cells([Slot(vars(agent), "updates", "updates")])

    def fill(self, batches: tuple[Any, ...], arrays: list[Any]) -> None:
        for table, batch in zip(self.tables, batches, strict=True):
            if table:
                table.sync(batch.source)
        for tensor, place, array in zip(self.tensors, self.arrays, arrays, strict=True):
            if place is not None:
                place[...] = array
            elif tensor is not None:
                tensor.copy_(torch.as_tensor(array), non_blocking=True)

    def arguments(self) -> list[Any]:
        tensors = iter(x if x is None else torch.ops.aten.lift_fresh_copy(x) for x in self.tensors)
        parts = [[next(tensors) for _ in range(size)] for size in self.sizes]
        return [
            table.gather(*part) if table else kind(*part) if kind else part[0]
            for table, kind, part in zip(self.tables, self.kinds, parts, strict=True)
        ]


class StagedUpdater(Updater):
    def __init__(self, agent: Any, method: Callable[..., Any], engine: "Engine") -> None:
        super().__init__(agent, method)
        self.engine = engine
        self.stages: dict[Any, Stage] = {}
        self.checked: set[Function] = set()  # in this cycle

    def __call__(self, *batches: Any) -> list[Tensor]:
        if self.engine.is_eager:
            return super().__call__(*batches)
        try:
            stage = self.stage(batches)
            if stage.function is None:
                return self.run(*stage.arguments())
            if self.engine.is_rehearsing:
                return self.rehearse(stage.function)
            if self.check(stage.function):
                stage.function.trace_and_run()
            else:
                stage.function()
            return stage.function.results
        except Untraceable as reason:
            self.engine.give_up(str(reason))
            return super().__call__(*batches)

    def replay(self, buffer: Buffer, steps: int) -> None:
        """With a shipped buffer and a CPU, in one call that holds no GIL."""
        engine, agent, size = self.engine, self.agent, self.agent.config.batch_size
        if (
            engine.is_eager
            or engine.is_rehearsing
            or not engine.is_compiled
            or type(buffer) not in (Replay, PrioritizedReplay)
            or not engine.draws_ahead
        ):
            return super().replay(buffer, steps)
        assert isinstance(buffer, Replay)
        uniforms, noises = buffer.rng.random((steps, size)), agent.draw_noise(steps)
        blank = Rows(
            buffer,
            np.zeros(size, np.int64),
            np.zeros(size, np.float32),
            None if noises is None else noises[0],
        )
        done, stage = 0, self.stage((blank,))
        slots, weight, _ = stage.arrays
        while done < steps:
            count, is_staged = self.cycle(
                stage, buffer, uniforms[done:], None if noises is None else noises[done:]
            )
            done += count
            if is_staged:  # for a path that has no trace yet, or eagerly
                (td_error,) = self(
                    Rows(buffer, slots.copy(), weight.copy(), None if noises is None else noises[done])
                )
                buffer.update_priorities(slots, np.array(td_error.numpy(force=True)))
                done += 1

    def cycle(self, stage: Stage, buffer: Replay, uniforms: Array, noises: Array | None) -> tuple[int, bool]:
        """Runs updates while their traces serve. Returns how many, and whether the next one is staged."""
        function, agent = stage.function, self.agent
        assert function and isinstance(function.backend, Compiled)
        backend, (slots, weight, noise) = function.backend, stage.arrays
        tree, exponents, td_error = np.zeros(0), (0.0, 0.0, 0.0), weight
        is_usable = not (self.engine.is_eager or self.check(function, peek=True)) and function.load()
        if isinstance(buffer, PrioritizedReplay):
            tree, exponents = (
                buffer.tree,
                (float(buffer.config.alpha), float(buffer.beta), float(buffer.config.epsilon)),
            )
            td_error = function.results[0].numpy() if function.results else weight
            is_usable &= (td_error.shape, td_error.dtype) == (weight.shape, weight.dtype)
        noises = (
            np.zeros((len(uniforms), 0), np.float32) if noises is None else noises.reshape(len(uniforms), -1)
        )
        counter = function.cells[id(vars(agent)), "updates"].array.reshape(1)
        counter[0] = agent.updates
        backend.team.wake(backend.helpers)
        count, result = runtime.replay(
            *(backend.tape if is_usable else NO_TAPE, backend.team.board, uniforms, noises),
            *((buffer.first % buffer.ring.capacity, len(buffer), buffer.ring.capacity), tree, exponents),
            (
                slots,
                weight,
                noises[0] if noise is None else noise.reshape(-1),
                td_error if is_usable else weight,
                counter,
            ),
        )
        function.calls += count
        if count:
            function.store()
        agent.updates = int(counter[0])
        return count, not backend.is_done(result)

    def stage(self, batches: tuple[Any, ...]) -> Stage:
        batches = tuple(
            x.gather() if isinstance(x, Rows) and not self.engine.can_hold(x.source) else x for x in batches
        )
        arrays = [array for batch in batches for array in _arrays(batch)]
        sources = [batch.source for batch in batches if isinstance(batch, Rows)]
        key = (
            *(x if x is None else (x.shape, x.dtype) for x in arrays),
            *(len(x[0]) if isinstance(x, tuple) else id(x) for x in sources),
        )
        if key not in self.stages:
            if len(self.stages) == MOST_SHAPES:
                raise Untraceable(f"gets batches of more than {MOST_SHAPES} shapes", "give them one size")
            self.stages[key] = Stage(self, batches, arrays)
        self.stages[key].fill(batches, arrays)
        return self.stages[key]

    def check(self, function: Function, peek: bool = False) -> bool:
        """Checks the guards. Returns whether it is time to see that a user's code still traces the same."""
        if function not in self.checked or self.engine.has_own_loop:
            self.checked.add(function)
            function.check_guards()
        is_due = function.has_users_code and function.calls >= function.next_check
        if is_due and not peek:
            function.next_check = function.calls + min(4 * function.calls, RECHECK_EVERY)
        return is_due

    def rehearse(self, function: Function) -> list[Tensor]:
        tracer = function.trace()
        if not function.is_known(tracer):
            function.paths.append(tracer)
        return function.results

    def totals(self) -> list[Total]:
        self.checked.clear()
        functions = [stage.function for stage in self.stages.values() if stage.function]
        return [*super().totals(), *(total for function in functions for total in function.totals())]


def _arrays(batch: Any) -> Any:
    return batch[1:] if isinstance(batch, Rows) else batch if isinstance(batch, tuple) else (batch,)


NO_TAPE = np.array([[runtime.NO_PATH, 0, 0, 0, 0]])
