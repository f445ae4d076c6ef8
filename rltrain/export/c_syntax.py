"""The graph's types, numbers and elementwise operations, spelled in C99."""

import math
import re
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import torch

TYPES = {
    **{torch.float32: "float", torch.float64: "double", torch.bool: "bool"},
    **{torch.uint8: "uint8_t", torch.int32: "int32_t", torch.int64: "int64_t"},
}
# How tightly an expression binds. C's own order is finer, but compilers warn of relying on it.
CHOICE, LOGIC, COMPARISON, SUM, PRODUCT, CALL, NAME = range(7)
ARITHMETIC = {
    "add": ("+", SUM),
    "sub": ("-", SUM),
    "mul": ("*", PRODUCT),
    "div": ("/", PRODUCT),
    "fmod": ("%", PRODUCT),
}
COMPARISONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}
BOOLEAN = {"and": "&&", "or": "||", "xor": "!=", "maximum": "||", "minimum": "&&"}
BITWISE = {"and": "&", "or": "|", "xor": "^"}
LIBM = {"abs": "fabs", "round": "rint"}  # its other functions have the graph's names
REPEATING = ("maximum", "minimum", "bounded")  # these spell an operand more than once


class Expression(NamedTuple):
    text: str
    binding: int = NAME

    def above(self, binding: int) -> str:
        """As an operand of something that binds this tightly."""
        return self.text if self.binding > binding else f"({self.text})"


def operation(op: str, dtype: torch.dtype, *operands: Expression) -> Expression:
    """`dtype` is that of the last operand."""
    x, y, is_float = operands[0], operands[-1], dtype.is_floating_point
    if op == "where":
        return Expression("{} ? {} : {}".format(*(each.above(CHOICE) for each in operands)), CHOICE)
    if op in COMPARISONS:
        return _compared(op, is_float, x, y)
    if dtype == torch.bool and op in BOOLEAN:
        binding = COMPARISON if op == "xor" else LOGIC
        return Expression(f"{x.above(binding)} {BOOLEAN[op]} {y.above(binding)}", binding)
    if op in BITWISE:
        return Expression(f"{x.above(PRODUCT)} {BITWISE[op]} {y.above(PRODUCT)}", LOGIC)
    if op in ("maximum", "minimum"):
        wins = f"{x.text} {'>' if op == 'maximum' else '<'} {y.text}"
        if is_float:
            wins += f" || isnan({x.text})"
        return Expression(f"{wins} ? {x.text} : {y.text}", CHOICE)
    if op == "bounded":
        return Expression(f"{x.text} < 0 ? 0 : {x.text} < {y.text} ? {x.text} : {y.text} - 1", CHOICE)
    if op in ARITHMETIC and not (op == "fmod" and is_float):
        sign, binding = ARITHMETIC[op]
        result = Expression(f"{x.above(binding - 1)} {sign} {y.above(binding)}", binding)
        return cast(result, dtype) if dtype == torch.uint8 else result  # C would widen it to int
    function = LIBM.get(op, op) + ("f" if dtype == torch.float32 else "")
    return Expression(f"{function}({', '.join(each.text for each in operands)})", CALL)


def _compared(op: str, is_float: bool, x: Expression, y: Expression) -> Expression:
    if x == y and is_float and op == "ne":
        return Expression(f"isnan({x.text})", CALL)
    if x == y and is_float and op != "lt":
        return Expression(f"!isnan({x.text})", COMPARISON)
    if x == y:
        return literal(op in ("eq", "le"), torch.bool)
    if op == "eq" and y.text == "false":
        return Expression(f"!{x.above(PRODUCT)}", COMPARISON)
    return Expression(f"{x.above(COMPARISON)} {COMPARISONS[op]} {y.above(COMPARISON)}", COMPARISON)


def cast(x: Expression, dtype: torch.dtype) -> Expression:
    if dtype == torch.bool:
        return Expression(f"{x.above(COMPARISON)} != 0", COMPARISON)
    return Expression(f"({TYPES[dtype]}){x.above(PRODUCT)}", CALL)


def literal(value: Any, dtype: torch.dtype) -> Expression:
    """With the fewest digits that give the same number back."""
    if dtype == torch.bool:
        return Expression("true" if value else "false")
    if not dtype.is_floating_point:
        return Expression({-(2**63): "INT64_MIN", 2**63 - 1: "INT64_MAX"}.get(value, str(int(value))))
    if not math.isfinite(value):
        return Expression("NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY")
    return Expression(f"{np.float32(value)!s}f" if dtype == torch.float32 else repr(float(value)))


def identifier(text: str, taken: Collection[str]) -> str:
    name = re.sub(r"\W+", "_", text, flags=re.ASCII)
    return next(
        each for n in range(len(taken) + 1) if (each := f"{name}_{n + 1}" if n else name) not in taken
    )


def comment(lines: list[str]) -> str:
    """A user's text can neither end it nor draw a warning: no comment mark, trigraph or line splice."""
    plain = (re.sub(r"[^ -~]|\\$", "_", line.rstrip()) for line in lines)
    safe = (re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", line) for line in plain)
    return "/*\n" + "".join(f" * {line}".rstrip() + "\n" for line in safe) + " */"
