"""From a trace, in which tensors share memory and are changed in place, to a pure graph."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rltrain.engine.compiler import ops
from rltrain.engine.compiler.fusion import Computation, StateWrite, overlap
from rltrain.engine.compiler.graph import Map, Node, ancestors, const
from rltrain.engine.tracing.record import Call, Ref, Trace, leaves, mapped, refs


class Piece(NamedTuple):
    ref: Ref
    value: Node


class StorageWrites:
    """What was written to one storage, oldest first."""

    def __init__(self) -> None:
        self.pieces: list[Piece] = []

    def write(self, ref: Ref, value: Node) -> None:
        value = value.reshape(ref.shape) if value.size == math.prod(ref.shape) else value.expand(ref.shape)
        value = value.to(ref.dtype)
        self.pieces = [piece for piece in self.pieces if not inside(piece.ref, ref)] + [Piece(ref, value)]

    def read(self, ref: Ref) -> Node:
        if not math.prod(ref.shape) or not self.pieces:
            return const(0, ref.dtype, ref.shape)
        if ref.dtype != self.pieces[0].ref.dtype:
            raise NotImplementedError("a tensor is viewed as another dtype")
        for piece in reversed(self.pieces):
            if where := inside(ref, piece.ref):
                return piece.value.view(where)
            if self.overlap(ref, piece.ref):
                break
        return self.joined(ref).view(inside(ref, self.frame(ref)))  # type: ignore[arg-type]

    def overlap(self, a: Ref, b: Ref) -> bool:
        frames = (self.pieces[0].ref, _flat(a, b))
        return next(overlap(*both) for frame in frames if all(both := (inside(a, frame), inside(b, frame))))  # type: ignore[arg-type]

    def frame(self, ref: Ref) -> Ref:
        """A window that holds `ref` and all the pieces. Where it can, it keeps their axes apart."""
        windows = [ref, *(piece.ref for piece in self.pieces)]
        frames = [window for window in windows[:2] if not _repeats(window)] + [_flat(*windows)]
        return next(frame for frame in frames if all(inside(window, frame) for window in windows))

    def joined(self, ref: Ref) -> Node:
        frame, pieces = self.frame(ref), self.pieces
        covered = sum(piece.value.size for piece in pieces[1:])
        if covered == math.prod(frame.shape) and self.are_apart(pieces[1:]):
            pieces = pieces[1:]
        places = tuple(inside(piece.ref, frame) for piece in pieces)
        node = Node("overlay", ref.dtype, frame.shape, [piece.value for piece in pieces], places)
        if len(self.pieces) > 1:
            self.pieces = [Piece(frame, node)]
        return node

    def are_apart(self, pieces: list[Piece]) -> bool:
        return not any(self.overlap(a.ref, b.ref) for i, a in enumerate(pieces) for b in pieces[:i])


class TorchCall:
    """An operation that stays with PyTorch or NumPy: a random draw, or one that has no rule."""

    def __init__(self, call: Call, breaks_ties: bool = False) -> None:
        self.breaks_ties = breaks_ties  # then it is made only if a compiled sort has found any
        self.call, self.inputs = call, list(dict.fromkeys(refs((call.args, call.kwargs))))
        self.outputs = [*call.changed, *(ref for ref in refs(call.result) if ref not in call.changed)]
        self.results = [(ref.dtype, ref.shape) for ref in self.outputs]

    def bind(self, tensors: list[Tensor]) -> Callable[[], None]:
        """From the first tensors to the last. It works on copies, laid out as when it was traced."""
        call, sources = self.call, tensors[: len(self.inputs)]
        results = tensors[len(tensors) - len(self.outputs) :]
        copies = {
            ref: torch.empty(ref.shape, dtype=ref.dtype)
            if _repeats(ref)
            else torch.empty_strided(ref.shape, ref.strides, dtype=ref.dtype)
            for ref in self.inputs
        }
        args, kwargs = mapped(lambda x: copies[x] if isinstance(x, Ref) else x, (call.args, call.kwargs))
        changed = [copies[ref] for ref in call.changed]
        fresh = [i for i, ref in enumerate(leaves(call.result)) if ref and ref not in call.changed]

        def run() -> None:
            for copy, source in zip(copies.values(), sources, strict=True):
                copy.copy_(source)
            given = leaves(call.op(*args, **kwargs))
            for result, value in zip(results, changed + [given[i] for i in fresh], strict=True):
                result.copy_(value)

        return run


def lower(trace: Trace, bfloat16: bool = False) -> Computation:
    storages: dict[int, StorageWrites] = {}
    guards, draws, checks = [], list[Node](), list[Node]()

    def storage(ref: Ref) -> StorageWrites:
        if ref.storage not in storages:
            storages[ref.storage] = StorageWrites()
            if (flat := trace.constants.get(ref.storage, trace.state.get(ref.storage))) is not None:
                is_number = ref.storage in trace.constants and len(flat) == 1
                first = const(flat.item(), flat.dtype, (1,)) if is_number else _leaf(flat)
                storages[ref.storage].write(Ref(ref.storage, flat.dtype, (len(flat),), (1,), 0), first)
        return storages[ref.storage]

    def read(x: Any) -> Any:
        return storage(x).read(x) if isinstance(x, Ref) else x

    for call in trace.calls:
        if call.op is None:
            guards.append(read(call.args[0]).reshape(()).eq(call.result))
            continue
        outputs, (args, kwargs) = leaves(call.result), mapped(read, (call.args, call.kwargs))
        values = ops.apply_rule(call, args, kwargs, bfloat16, trace.is_exact)
        if values is None:
            python = TorchCall(call)
            inputs = [read(ref) for ref in python.inputs]
            if call.random:  # it comes after the draw before it
                inputs += draws[-1:]
            node = Node("call", torch.bool, (), inputs, python)
            if call.random:
                draws.append(node)
            elif not python.outputs or any(math.prod(ref.shape) for ref in python.outputs):
                checks.append(node)
            outputs = python.outputs
            values = [Node("result", *kind, [node], i) for i, kind in enumerate(python.results)]
        elif len(values) > len(outputs):
            ordered, indices, has_ties = values
            if trace.is_exact:
                node = Node("call", torch.bool, (), [args[0], indices, has_ties], TorchCall(call, True))
                indices = Node("result", indices.dtype, indices.shape, [node], 1)
            values = [ordered, indices]
        for ref, value in zip(outputs, values, strict=True):
            if ref and math.prod(ref.shape):
                storage(ref).write(ref, value)

    written = [
        output
        for number, flat in trace.state.items()
        if number in storages
        for output in _writes(storages[number], flat)
    ]
    for node in ancestors([*guards, *draws, *checks, *(output.value for output in written)]):
        if node.op == "bounded":  # then the next trace meets PyTorch's own error
            guards.append(node.eq(node.srcs[0]).reduce("minimum").reshape(()))
    return Computation(written, guards, draws, checks, trace.is_exact)


def _writes(storage: StorageWrites, flat: Tensor) -> list[StateWrite]:
    leaf, frame = _leaf(flat), storage.pieces[0].ref._replace(shape=(len(flat),), strides=(1,), offset=0)
    if not storage.are_apart([piece for piece in storage.pieces if piece.value is not leaf]):
        storage.joined(frame)
    return [StateWrite(value, leaf, inside(ref, frame)) for ref, value in storage.pieces if value is not leaf]  # type: ignore[arg-type]


def inside(ref: Ref, frame: Ref) -> Map | None:
    """Where `ref` lies in `frame`, if each of its axes walks one of the frame's."""
    axes = sorted(
        (axis for axis, size in enumerate(frame.shape) if size > 1), key=lambda axis: -frame.strides[axis]
    )
    start, rest = [0] * len(frame.shape), ref.offset - frame.offset
    for axis in axes:
        start[axis], rest = divmod(rest, frame.strides[axis])
    steps: list[tuple[int, int] | None] = []
    last = list(start)
    for size, stride in zip(ref.shape, ref.strides, strict=True):
        axis = next((axis for axis in axes if frame.strides[axis] <= stride), -1)
        if size == 1 or not stride:
            steps.append(None)
            continue
        if axis < 0 or stride % frame.strides[axis]:
            return None
        steps.append((axis, stride // frame.strides[axis]))
        last[axis] += (size - 1) * (stride // frame.strides[axis])
    fits = not rest and all(
        first >= 0 and end < size for first, end, size in zip(start, last, frame.shape, strict=True)
    )
    return Map(ref.shape, tuple(start), tuple(steps)) if fits else None


def _flat(*windows: Ref) -> Ref:
    start = min(window.offset for window in windows)
    end = max(
        w.offset + sum((size - 1) * stride for size, stride in zip(w.shape, w.strides, strict=True))
        for w in windows
    )
    return windows[0]._replace(shape=(end - start + 1,), strides=(1,), offset=start)


def _repeats(ref: Ref) -> bool:
    """Whether it is broadcast, or its windows overlap."""
    reach = 0
    for stride, size in sorted(
        (stride, size) for stride, size in zip(ref.strides, ref.shape, strict=True) if size > 1
    ):
        if stride <= reach:
            return True
        reach += (size - 1) * stride
    return False


def _leaf(flat: Tensor) -> Node:
    return Node("leaf", flat.dtype, (len(flat),), (), flat)
