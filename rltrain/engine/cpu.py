"""Traces as machine code."""

import torch

from rltrain.base.jit import compiling
from rltrain.base.spec import Array
from rltrain.engine.compiler import ops, program, runtime
from rltrain.engine.compiler.program import Program
from rltrain.engine.compiler.runtime import DONE, FAILED, KernelThreads
from rltrain.engine.tracing.record import NeverTraceable, Trace


class CpuBackend:
    """A `Backend`."""

    device = torch.device("cpu")
    simplify = staticmethod(ops.simplify)

    def __init__(self, threads: KernelThreads, bfloat16: bool = False) -> None:
        self.threads, self.bfloat16 = threads, bfloat16
        self.rounding = 2**-8 if bfloat16 else 1e-6
        self.clear()

    def clear(self) -> None:
        self.programs: list[Program] = []
        self.tape: Array = program.tape([])
        self.helpers = 0

    def add(self, trace: Trace) -> None:
        try:
            with compiling():
                self.programs.append(Program(trace, self.bfloat16, self.threads.size))
        except Exception as error:
            what = f"cannot be compiled ({error!r:.80})"
            raise NeverTraceable(what, "report it as a fault of rltrain's") from error
        self.tape = program.tape(self.programs)
        self.helpers = max(each.threads for each in self.programs) - 1

    def run(self) -> bool:
        if self.helpers:
            self.threads.wake(self.helpers)
        return self.is_done(runtime.run(self.tape, self.threads.board))

    def is_done(self, result: int) -> bool:
        if result == FAILED:
            for each in self.programs:
                if error := each.error:
                    each.error = None
                    raise error
        return result == DONE
