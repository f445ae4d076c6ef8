"""PyTorch's operations in the graph's terms. A rule takes an operation's arguments, with nodes for tensors.

An operation without a rule is rewritten with others if it can be, and else stays a call to PyTorch. So does
one on a dtype for which its rule is not listed here. tests/engine/test_rules.py holds each rule to PyTorch.
"""

from functools import reduce
from typing import Any

import torch

from rltrain.engine.compiler.graph import Node
from rltrain.engine.compiler.ops import convolutions, elementwise, indexing, reductions, rewrites
from rltrain.engine.tracing.record import Call, leaves, mapped, refs
from rltrain.engine.tracing.recorder import COMPOSITE

RULES: dict[str, Any] = {
    **elementwise.ARITHMETIC,
    **elementwise.COMPARISONS,
    **elementwise.LOGICAL,
    **elementwise.OTHERS,
    **reductions.RULES,
    **reductions.LOGICAL,
    **reductions.products(bfloat16=False),
    **indexing.RULES,
    **convolutions.RULES,
}
PLACEMENT = ("out", "grad_input", "dtype", "device", "layout", "pin_memory", "memory_format", "non_blocking")
LONGEST_PRODUCT = 8192  # terms, which a kernel adds one by one

# Every rule takes floats. These take more.
FOR_ANY = {*elementwise.COMPARISONS, *elementwise.LOGICAL, *elementwise.OTHERS, *reductions.LOGICAL}
FOR_ANY |= {*indexing.RULES, "add", "mul", "maximum", "minimum", "amax", "amin", "max", "min"}
FOR_ANY |= {"bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not"}
FOR_INTEGERS = {"sub", "rsub", "neg", "abs", "sign", "sgn", "pow", "div", "floor_divide", "remainder", "fmod"}
FOR_INTEGERS |= {"clamp", "clamp_min", "clamp_max", "relu", "floor", "ceil", "trunc", "round"}
FOR_INTEGERS |= {"sum", "cumsum", "argmax", "argmin"}
# To others, an empty list of axes may mean none.
EMPTY_MEANS_ALL = {"sum", "mean", "amax", "amin", "var", "std", "linalg_vector_norm"}
TAKES_EMPTY = {*EMPTY_MEANS_ALL, *indexing.FILLS, *convolutions.RULES}


def apply_rule(
    call: Call, args: Any, kwargs: dict[str, Any], bfloat16: bool, is_exact: bool
) -> list[Node] | None:
    """A node for each result, or None if no rule serves. See `Trace.is_exact`."""
    name, results = name_of(call.op), refs(call.result)
    has_empty = any(0 in ref.shape for ref in refs(call.args) + results)
    if call.random or name not in RULES or (has_empty and name != "cat"):
        return None
    if [] in (*args, *kwargs.values()) and name not in TAKES_EMPTY:
        return None
    tensors = [x for x in leaves(args) if isinstance(x, Node)]
    dtype = _working_type(name, tensors, results[0].dtype)
    if not (dtype.is_floating_point or name in FOR_ANY or (name in FOR_INTEGERS and dtype != torch.bool)):
        return None
    if "out" in kwargs and any(x.dtype != results[0].dtype for x in tensors):
        return None
    rule, products = RULES[name], reductions.products(bfloat16)
    if name in products:
        if is_exact and tensors[-1].shape[-2] > LONGEST_PRODUCT:
            return None
        rule = products[name]
    if is_exact and name in ("var", "std"):  # as in PyTorch, where no square overflows
        dtype = torch.float64
    kwargs = {key: value for key, value in kwargs.items() if key not in PLACEMENT}
    if name in indexing.FILLS:
        kwargs["like"] = results[0]
    try:
        if name not in elementwise.OTHERS and name not in indexing.RULES:
            args = mapped(lambda x: x.to(dtype) if isinstance(x, Node) else x, args)
        return leaves(rule(*args, **kwargs))
    except NotImplementedError:
        return None


def _working_type(name: str, tensors: list[Node], result: torch.dtype) -> torch.dtype:
    """The one in which PyTorch computes."""
    if name in elementwise.LOGICAL or name in reductions.LOGICAL:
        return torch.bool
    if name in reductions.IN_RESULTS_TYPE or not tensors:
        return result
    # A tensor without dimensions counts only if it is of a higher kind, as a float is beside integers.
    highest = max(_kind(x.dtype) for x in tensors)
    deciding = [x for x in tensors if _kind(x.dtype) == highest]
    common = reduce(torch.promote_types, [x.dtype for x in [x for x in deciding if x.shape] or deciding])
    return torch.promote_types(common, result) if name in elementwise.ARITHMETIC else common


def _kind(dtype: torch.dtype) -> int:
    if dtype.is_floating_point:
        return 2
    return 0 if dtype == torch.bool else 1


def simplify(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """For the recorder."""
    has_rule = name_of(op) in RULES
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


def name_of(op: Any) -> str:
    """The same for its in-place form."""
    is_aten = getattr(op, "namespace", "") == "aten"
    return op.overloadpacket.__name__.rstrip("_").removeprefix("__") if is_aten else ""
