"""PyTorch's operations in the graph's terms. A rule takes an operation's arguments, with nodes for tensors.

An operation without a rule is rewritten with others if it can be, and else stays a call to PyTorch.
"""

from typing import Any

import torch

from rltrain.engine.compiler.graph import Node
from rltrain.engine.compiler.ops import elementwise, indexing, reductions, rewrites
from rltrain.engine.compiler.ops.reductions import products
from rltrain.engine.tracing.record import Call, leaves, mapped, refs
from rltrain.engine.tracing.recorder import COMPOSITE

__all__ = ["RULES", "apply_rule", "products", "simplify"]

RULES: dict[str, Any] = elementwise.ARITHMETIC | elementwise.OTHERS | reductions.RULES | indexing.RULES
PLACEMENT = ("out", "grad_input", "dtype", "device", "layout", "pin_memory", "memory_format", "non_blocking")


def apply_rule(rules: dict[str, Any], call: Call, args: Any, kwargs: dict[str, Any]) -> list[Node] | None:
    """A node for each result, or None if no rule serves."""
    name, results = _name(call.op), refs(call.result)
    has_empty = any(0 in ref.shape for ref in refs(call.args) + results)
    if call.random or name not in rules or (has_empty and name != "cat"):
        return None
    kwargs = {key: value for key, value in kwargs.items() if key not in PLACEMENT}
    if name in elementwise.ARITHMETIC or name in reductions.IN_RESULTS_TYPE:
        args = mapped(lambda x: x.to(results[0].dtype) if isinstance(x, Node) else x, args)
    if name in indexing.FILLS:
        kwargs["like"] = results[0]
    try:
        return leaves(rules[name](*args, **kwargs))
    except NotImplementedError:
        return None


def simplify(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """For the recorder."""
    has_rule = _name(op) in RULES or _name(op) in products(False)
    is_composite = op.has_kernel_for_dispatch_key(COMPOSITE)
    # In inference mode, forms such as `max(x, y)` and `var(x, False)` arrive whole. No rule knows them.
    if has_rule and is_composite and not op.has_kernel_for_dispatch_key(torch.DispatchKey.CPU):
        return op.decompose(*args, **kwargs)
    if has_rule or op.is_view or torch.Tag.nondeterministic_seeded in op.tags:
        return NotImplemented
    result = rewrites.rewrite(op, args, kwargs)
    if result is NotImplemented and is_composite:
        return op.decompose(*args, **kwargs)
    return result


def _name(op: Any) -> str:
    """The same for its in-place form."""
    is_aten = getattr(op, "namespace", "") == "aten"
    return op.overloadpacket.__name__.rstrip("_").removeprefix("__") if is_aten else ""
