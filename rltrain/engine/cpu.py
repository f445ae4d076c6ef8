"""Traces as machine code."""

import torch

from rltrain.base.jit import compiling
from rltrain.base.spec import Array
from rltrain.engine.compiler import ops, program, runtime
from rltrain.engine.compiler.lower import lower
from rltrain.engine.compiler.program import Program
from rltrain.engine.compiler.runtime import DONE, FAILED, Team
from rltrain.engine.tracing.record import Hopeless, Trace


class Compiled:
    """A `Backend`."""

    device = torch.device("cpu")
    simplify = staticmethod(ops.simplify)

    def __init__(self, team: Team, bfloat16: bool = False) -> None:
        self.team, self.bfloat16 = team, bfloat16
        self.clear()

    def clear(self) -> None:
        self.programs: list[Program] = []
        self.tape: Array = program.tape([])
        self.helpers = 0

    def add(self, trace: Trace) -> None:
        try:
            with compiling():
                self.programs.append(Program(lower(trace, self.bfloat16), trace.mark, self.team.size))
        except Exception as error:
            what = f"cannot be compiled ({error!r:.80})"
            raise Hopeless(what, "report it as a fault of rltrain's") from error
        self.tape = program.tape(self.programs)
        self.helpers = max(each.threads for each in self.programs) - 1

    def run(self) -> bool:
        if self.helpers:
            self.team.wake(self.helpers)
        return self.is_done(runtime.run(self.tape, self.team.board))

    def is_done(self, result: int) -> bool:
        for each in self.programs if result == FAILED else ():
            if error := each.error:
                each.error = None
                raise error
        return result == DONE
