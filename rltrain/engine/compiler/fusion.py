"""Which nodes get memory and a kernel of their own, in what order, and which may write straight to state."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from rltrain.engine.compiler.graph import Map, Node, ancestors

FREE = ("leaf", "const", "iota", "view")  # a kernel reads these where it needs them
UNFUSED = ("copy", "reduce", "gather", "scatter", "overlay", "call", "result", "guard")


class StateWrite(NamedTuple):
    """A value to leave in part of a leaf's memory."""

    value: Node
    leaf: Node
    where: Map


class Computation(NamedTuple):
    outputs: list[StateWrite]
    guards: list[Node]  # unless each is true, nothing is written
    draws: list[Node]  # calls that must be made, since they move a random generator
    checks: Sequence[Node] = ()  # the other calls. One that raises counts as a guard that fails
    is_exact: bool = False  # as its trace is


class KernelRead(NamedTuple):
    """A kernel that needs a node."""

    kernel: Node
    piece: int  # an overlay or a scatter has several loops
    where: Map  # from the kernel's loops to the node
    from_memory: bool = False


class Fusion:
    """An elementwise node or a product that only one loop reads, once, is computed inside that loop."""

    def __init__(self, graph: Computation) -> None:
        self.outputs = [
            output._replace(value=_copy(output.value)) if output.value.op in FREE else output
            for output in graph.outputs
        ]
        guards = [Node("guard", guard.dtype, (), [guard]) for guard in graph.guards]
        # Counters decide first, so that a trace of another path costs next to nothing.
        guards.sort(key=lambda guard: any(node.size > 1 or node.op == "call" for node in ancestors([guard])))
        values = [output.value for output in self.outputs]
        groups = [*([guard] for guard in guards), graph.checks, [*values, *graph.draws]]
        order = list(dict.fromkeys(node for group in groups for node in ancestors(group)))
        self.reads: dict[Node, set[KernelRead]] = defaultdict(set)
        stored = {node for node in reversed(order) if self._visit(node, node in values)}
        self.kernels = [node for node in order if node in stored]
        self.position = {node: index for index, node in enumerate(self.kernels)}
        self.last_guard = max((self.position[guard] for guard in (*guards, *graph.checks)), default=-1)

    def in_place(self, output: StateWrite) -> bool:
        """Whether its kernel may overwrite the state at once, since no later one needs what was there."""
        node, position = output.value, self.position[output.value]
        elementwise = node.op not in (*UNFUSED, "matmul")
        return position > self.last_guard and all(
            self.position[read.kernel] < position
            or not overlap(read.where, output.where)
            or (elementwise and read == KernelRead(node, 0, output.where))
            for read in self.reads[output.leaf]
        )

    def _visit(self, node: Node, is_output: bool) -> bool:
        """Tells the node's sources who reads them. Returns whether it is a kernel."""
        reads = self.reads[node]
        if node.op in FREE:
            for src in node.srcs:
                self.reads[src] |= {read._replace(where=read.where.then(node.arg)) for read in reads}
            return False
        shared = len(reads) != 1 or any(read.from_memory or read.where.repeats for read in reads)
        stored = is_output or shared or node.op in UNFUSED
        for index, src in enumerate(node.srcs):
            read = KernelRead(node, 0, Map.identity(src.shape)) if stored else next(iter(reads))
            if node.op in ("matmul", "call", "result") or (node.op == "gather" and index == 0):
                read = KernelRead(read.kernel, 0, Map.identity(src.shape), from_memory=True)
            elif node.op in ("overlay", "scatter"):
                read = read._replace(piece=index if node.op == "overlay" else min(index, 1))
            self.reads[src].add(read)
        return stored


def overlap(a: Map, b: Map) -> bool:
    """Whether two parts of one source may share an element."""
    return all(
        low <= other_high and other_low <= high
        for (low, high), (other_low, other_high) in zip(_bounds(a), _bounds(b), strict=True)
    )


def _bounds(where: Map) -> list[Any]:
    bounds = [[start, start] for start in where.start]
    for size, step in zip(where.shape, where.steps, strict=True):
        if step:
            axis, stride = step
            bounds[axis][1 if stride > 0 else 0] += (size - 1) * stride
    return bounds


def _copy(node: Node) -> Node:
    return Node("copy", node.dtype, node.shape, [node])
