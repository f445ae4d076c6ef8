"""A torch module as the engine's graph of loops and products, with no call to PyTorch left in it."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from rltrain.base.errors import ConfigError
from rltrain.engine.compiler.graph import Map, Node, ancestors, const
from rltrain.engine.compiler.lower import lower
from rltrain.engine.compiler.runtime import KernelThreads
from rltrain.engine.cpu import CpuBackend
from rltrain.engine.function import TracedFunction
from rltrain.engine.tracing.record import Untraceable
from rltrain.export.rewrites import simplify


class Traced(NamedTuple):
    """Each leaf of the graph reads an input or a constant, and is known by that tensor's address."""

    results: list[Node]
    names: dict[int, str]  # of the module's parameters and buffers


def trace(module: nn.Module, inputs: Sequence[Tensor]) -> Traced:
    """`module(*inputs)` gives a tuple of tensors. Each input must have a storage to itself."""
    named = dict(itertools.chain(module.named_parameters(), module.named_buffers()))
    for tensor in named.values():  # out of the flat array, so that each is a leaf with a name
        tensor.data = tensor.data.clone(memory_format=torch.contiguous_format)
    backend = CpuBackend(KernelThreads(1))
    backend.simplify = simplify
    function = TracedFunction(lambda: ({}, *module(*inputs)), module, backend)
    try:
        with (
            torch.no_grad(),
            torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
            sdpa_kernel(SDPBackend.MATH),
        ):
            record = function.trace().trace
    except Untraceable as reason:
        raise _refusal(str(reason).replace("to make it fast", "to change that")) from None
    record.is_exact = False  # or PyTorch would do some of the work
    graph = lower(record)
    written = {output.leaf.arg.data_ptr(): output.value for output in graph.outputs}
    results = [written.pop(result.data_ptr()) for result in function.results]

    for node in ancestors(results):
        if node.op == "call":
            call = node.arg.call
            raise _refusal(f"{call.line or 'it'} uses {call.op}, for which there is no C")
        if node.op == "leaf" and node.arg.data_ptr() in written:
            raise _refusal("it changes its own state as it acts")
    addresses = {tensor.data_ptr() for tensor in inputs}
    for (line, _), guard in zip(record.branches, graph.guards, strict=False):  # the rest check indices
        if any(node.op == "leaf" and node.arg.data_ptr() in addresses for node in ancestors([guard])):
            raise _refusal(f"{line or 'it'} branches on a tensor's values; to change that, use torch.where")
    return Traced(_pruned(results), {tensor.data_ptr(): name for name, tensor in named.items()})


def _pruned(results: list[Node]) -> list[Node]:
    """Without the indices that can make no difference, which C would compute and then warn of."""
    new: dict[Node, Node] = {}
    for node in ancestors(results):
        srcs = [new[src] for src in node.srcs]
        if node.op in ("gather", "scatter"):
            indexed = srcs[0]
            where = (
                indexed.arg if (node.op, indexed.op) == ("gather", "view") else Map.identity(indexed.shape)
            )
            for place, step in enumerate(where.steps, -len(where.steps)):
                srcs[place] = srcs[place] if step else const(0, torch.int64, srcs[place].shape)
        new[node] = Node(node.op, node.dtype, node.shape, srcs, node.arg)
    return [new[result] for result in results]


def _refusal(reason: str) -> ConfigError:
    return ConfigError(f"This policy cannot be written as C, since {reason}.")
