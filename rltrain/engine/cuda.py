"""Traces as CUDA graphs."""

import gc
from collections.abc import Callable

import torch
from torch import Tensor

from rltrain.base.errors import RunError
from rltrain.engine.tracing.record import Call, Trace, Untraceable, keep_new_state, mark, perform, refs
from rltrain.engine.tracing.recorder import NumpyDraw


class CudaGraph:
    """A graph cannot stop half-way. So it keeps a copy of what it overwrites, and checks its guards last."""

    def __init__(self, trace: Trace, device: torch.device) -> None:
        self.trace, self.device = trace, device
        self.inputs: dict[int, Tensor] = dict(trace.constants)  # a run works on copies of these
        self.draws: list[tuple[Call, Tensor]] = []
        self.calls = [call for call in trace.calls if not self._on_host(call)]
        outputs = refs([(call.changed, call.result) for call in self.calls if call.op is not None])
        written = {ref.storage for ref in outputs}
        self.made = [flat for number, flat in trace.state.items() if number in written]
        self.has_guards = any(call.op is None for call in self.calls)
        self.backups = [flat.clone() for flat in self.made]
        self.holds = torch.ones((), dtype=torch.bool, device=device)
        undo = mark(trace.generators)
        self.replay = capture(self._perform, self._restore)
        undo()

    def run(self) -> bool:
        undo = mark(self.trace.generators) if self.has_guards else None
        for call, place in self.draws:
            place.copy_(call.op(*call.args, **call.kwargs))
        self.replay()
        if undo and not self.holds.item():
            self._restore()
            undo()
            return False
        return True

    def _on_host(self, call: Call) -> bool:
        """Whether it is done outside the graph: a NumPy draw before each run, or an upload, once."""
        arguments, on_host = refs((call.args, call.kwargs)), self.trace.on_host
        inputs = {ref.storage for ref in arguments}
        if isinstance(call.op, NumpyDraw) and not inputs:
            place = torch.zeros(call.result.shape, dtype=call.result.dtype, device=self.device)
            self.inputs[call.result.storage] = place
            self.draws.append((call, place))
            return True
        outputs = {ref.storage for ref in refs((call.result, call.changed))}
        # A constant number on the host may go into any operation, which takes its value.
        from_host = [ref for ref in arguments if ref.storage in on_host]
        are_numbers = all(ref.storage in self.inputs and not ref.shape for ref in from_host)
        is_mixed = are_numbers and inputs - on_host and "copy" not in str(call.op)
        if not isinstance(call.op, NumpyDraw) and (is_mixed or not (inputs | outputs) & on_host):
            return False
        if call.random or not inputs <= self.inputs.keys() - {each.result.storage for each, _ in self.draws}:
            remedy = "keep it on the GPU, as capturable=True does for an optimiser"
            raise Untraceable("computes with a tensor on the host", remedy, call.line)
        perform(call, self.inputs)
        return True

    def _perform(self) -> None:
        if self.made:
            torch._foreach_copy_(self.backups, self.made)
        storages = self.trace.state | {n: x.clone() for n, x in self.inputs.items()}
        verdicts = [verdict for call in self.calls if (verdict := perform(call, storages)) is not None]
        keep_new_state(self.trace, storages)
        if verdicts:
            self.holds.copy_(torch.stack(verdicts).all())

    def _restore(self) -> None:
        if self.made:
            torch._foreach_copy_(self.made, self.backups)


class CudaBackend:
    """A `Backend`. It first tries the graph that followed the last one before."""

    simplify, rounding = None, 1e-6

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.clear()

    def clear(self) -> None:
        self.graphs: list[CudaGraph] = []
        self.follows: dict[int, int] = {}
        self.last = 0

    def add(self, trace: Trace) -> None:
        try:
            self.graphs.append(CudaGraph(trace, self.device))
        except RuntimeError as error:  # a broken capture can leave CUDA unusable, so nothing may run after it
            cause = str(error).partition("\n")[0]
            raise RunError(
                f"Capturing a CUDA graph failed: {cause}. Use device.cuda_graphs=false."
            ) from error

    def run(self) -> bool:
        guess = self.follows.get(self.last)
        for index in sorted(range(len(self.graphs)), key=lambda index: index != guess):
            if self.graphs[index].run():
                self.follows[self.last], self.last = index, index
                return True
        return False


def capture(run: Callable[[], None], restore: Callable[[], None]) -> Callable[[], None]:
    """Records `run`'s kernels, after one plain run in which cuBLAS and cuDNN set themselves up."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        run()
        restore()
    torch.cuda.synchronize()
    gc.collect()  # an old graph that was freed during the capture would break it
    # With train.overlap, another thread is acting on the same GPU.
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        run()
    return graph.replay
