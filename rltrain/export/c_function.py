"""A traced module as one C function: a loop nest for each kernel that the engine's fusion leaves."""

import itertools
import math
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

from rltrain.engine.compiler.fusion import Computation, Fusion, StateWrite
from rltrain.engine.compiler.graph import Map, Node, Shape, neutral
from rltrain.export.c_syntax import (
    NAME,
    REPEATING,
    SUM,
    TYPES,
    Expression,
    cast,
    identifier,
    literal,
    operation,
)
from rltrain.export.tracing import trace

INDENT = "    "
LONGEST_TERM = 48  # characters; a longer one gets a line of its own


class Argument(NamedTuple):
    name: str
    dtype: torch.dtype
    is_scalar: bool = False  # an input is then passed by value, and an output is returned
    shape: Shape = ()
    description: str = ""

    @property
    def type(self) -> str:
        return "int" if self.dtype == torch.int32 else TYPES[self.dtype]


def signature(name: str, inputs: Sequence[Argument], outputs: Sequence[Argument]) -> str:
    parameters = [f"{x.type} {x.name}" if x.is_scalar else f"const {x.type} *{x.name}" for x in inputs]
    parameters += [f"{x.type} *{x.name}" for x in outputs if not x.is_scalar]
    returned = next((x.type for x in outputs if x.is_scalar), "void")
    return f"{returned} {name}({', '.join(parameters)})"


class Array(NamedTuple):
    """Row by row, with no gaps."""

    name: str
    shape: Shape
    is_scalar: bool = False

    @property
    def strides(self) -> Shape:
        return tuple(math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape)))


class CFunction:
    """`module(*examples)` for inputs of those shapes. An output may be the same array as an input."""

    def __init__(
        self,
        name: str,
        module: nn.Module,
        examples: Sequence[Tensor],
        inputs: Sequence[Argument],
        outputs: Sequence[Argument],
    ) -> None:
        self.signature = signature(name, inputs, outputs)
        self.taken = {name, *(argument.name for argument in (*inputs, *outputs))}
        self.constants: list[str] = []
        self.lines: list[str] = []
        self.constant_bytes = self.stack_bytes = 0
        self.arrays: dict[Node, Array] = {}
        self.counters: list[str | None] = []  # of the open loops, by axis; an axis of 1 has none
        self.numbers = {letter: itertools.count(1) for letter in "xt"}  # of arrays, and of terms

        results, names = trace(module, examples)
        values = [value.to(output.dtype) for value, output in zip(results, outputs, strict=True)]
        fusion = Fusion(
            Computation([StateWrite(value, value, Map.identity(value.shape)) for value in values], [], [])
        )
        given = {example.data_ptr(): each for example, each in zip(examples, inputs, strict=True)}
        last_read = -1
        for leaf in sorted((node for node in fusion.reads if node.op == "leaf"), key=lambda x: x.serial):
            if argument := given.pop(leaf.arg.data_ptr(), None):
                self.arrays[leaf] = Array(argument.name, leaf.shape, argument.is_scalar)
                last_read = max(last_read, *(fusion.position[read.kernel] for read in fusion.reads[leaf]))
            else:
                self.arrays[leaf] = self._constant(names.get(leaf.arg.data_ptr(), "table"), leaf.arg)
        for unused in given.values():
            self._emit(f"(void){unused.name};")

        places = [
            (value, Array(output.name, value.shape))
            for (value, _, _), output in zip(fusion.outputs, outputs, strict=True)
        ]
        written = [place for place, output in zip(places, outputs, strict=True) if not output.is_scalar]
        direct = {value: at for value, at in written if fusion.position[value] > last_read}
        for node in fusion.kernels:
            self.arrays[node] = self._compute(node, direct.get(node))
            self._emit("")
        for value, place in written:
            if self.arrays[value] is not place:
                self._fill(place, Map.identity(value.shape), value)
        for (value, _), output in zip(places, outputs, strict=True):
            if output.is_scalar:
                self._emit(f"return {self.element(self.arrays[value], Map.identity(value.shape))};")

    def source(self) -> str:
        body = "\n".join(self.lines).rstrip()
        includes = "".join(f"#include <{header}.h>\n" for header in ("math", "stdbool", "stdint"))
        definition = f"{self.signature}\n{{\n{body}\n}}\n"
        return "\n".join([includes, f"{self.signature};\n", *self.constants, definition])

    def _constant(self, name: str, values: Tensor) -> Array:
        name = identifier(name.removeprefix("policy.") if name.count(".") > 1 else name, self.taken)
        self.taken.add(name)
        self.constant_bytes += values.nbytes
        texts = [literal(value, values.dtype).text + "," for value in values.tolist()]
        rows = "\n".join(" ".join(texts[i : i + 8]) for i in range(0, len(texts), 8))
        head = f"static const {TYPES[values.dtype]} {name}[{len(values)}]"
        self.constants.append(f"{head} = {{\n{textwrap.indent(rows, INDENT)}\n}};\n")
        return Array(name, (len(values),))

    def _compute(self, node: Node, array: Array | None) -> Array:
        """Into `array`, or else a local one."""
        if array is None and node.size == 1 and node.op not in ("overlay", "scatter"):
            with self._loops(node.shape):
                value = self._reduced(node) if node.op == "reduce" else Terms(self, node.shape).of(node)[0]
            value = value if node.op == "reduce" else self._declare(value, node.dtype)
            return Array(value.text, node.shape, is_scalar=True)
        if array is None:
            array = Array(self._new_name("x"), node.shape)
            self.stack_bytes += node.size * node.dtype.itemsize
            self._emit(f"{TYPES[node.dtype]} {array.name}[{node.size}];")
        whole = Map.identity(node.shape)
        if node.op == "overlay":
            for piece, where in zip(node.srcs, node.arg, strict=True):
                self._fill(array, where, piece)
        elif node.op == "reduce":
            with self._loops(node.shape):
                total = self._reduced(node)
                self._emit(f"{self.element(array, whole)} = {total.text};")
        elif node.op == "scatter":
            base, values, *indices = node.srcs
            self._fill(array, whole, base)
            with self._loops(values.shape):
                value, *position = Terms(self, values.shape).of(values, *indices)
                self._emit(
                    f"{self.element(array, whole, position)} {'+=' if node.arg else '='} {value.text};"
                )
        else:
            self._fill(array, whole, node)
        return array

    def _fill(self, array: Array, where: Map, node: Node) -> None:
        with self._loops(node.shape):
            (value,) = Terms(self, node.shape).of(node)
            self._emit(f"{self.element(array, where)} = {value.text};")

    def _reduced(self, node: Node) -> Expression:
        """One element of it."""
        (source,), dtype = node.srcs, node.dtype
        total = self._declare(literal(neutral(node.arg, dtype), dtype), dtype, "")
        with self._loops([n if kept == 1 else 1 for n, kept in zip(source.shape, node.shape, strict=True)]):
            (term,) = Terms(self, source.shape).of(source)
            if node.arg == "add":
                self._emit(f"{total.text} += {term.text};")
            else:
                extreme = operation(node.arg, dtype, self.name(term, dtype), total)
                self._emit(f"{total.text} = {extreme.text};")
        return total

    def product(self, node: Node, where: Map) -> Expression:
        """One element of it, summed along a further loop."""
        depth, last = node.srcs[0].shape[-1], len(node.shape) - 1
        total = self._declare(literal(0, node.dtype), node.dtype, "")
        with self._loops((*[1] * len(where.shape), depth)):
            terms, factors = Terms(self, (*where.shape, depth)), []
            for source, summed in zip(node.srcs, (last, last - 1), strict=True):
                start = tuple(0 if axis == summed else at for axis, at in enumerate(where.start))
                steps = [None if step and step[0] == summed else step for step in where.steps]
                factors.append(terms.term(source, Map((*where.shape, depth), start, (*steps, (summed, 1)))))
            self._emit(f"{total.text} += {operation('mul', node.dtype, *factors).text};")
        return total

    def element(self, array: Array, where: Map, position: Sequence[Expression] | None = None) -> str:
        """At `position` along the axes of `where`, or else at the loops' counters."""
        return array.name if array.is_scalar else f"{array.name}[{self.index(array, where, position).text}]"

    def index(self, array: Array, where: Map, position: Sequence[Expression] | None = None) -> Expression:
        offset, strides = where.in_memory(array.strides)
        position = position or [Expression(counter or "0") for counter in self.counters]
        terms = [
            at.above(SUM) if stride == 1 else f"{stride} * {at.above(SUM + 1)}"
            for at, stride in zip(position, strides, strict=False)
            if stride and at.text != "0"
        ]
        text = " + ".join([*terms, str(offset)] if offset or not terms else terms)
        return Expression(text, SUM if " " in text else NAME)

    def name(self, value: Expression, dtype: torch.dtype) -> Expression:
        return value if value.binding == NAME else self._declare(value, dtype)

    def _declare(self, value: Expression, dtype: torch.dtype, qualifier: str = "const ") -> Expression:
        name = self._new_name("t")
        self._emit(f"{qualifier}{TYPES[dtype]} {name} = {value.text};")
        return Expression(name)

    def _new_name(self, letter: str) -> str:
        return next(name for n in self.numbers[letter] if (name := f"{letter}{n}") not in self.taken)

    @contextmanager
    def _loops(self, sizes: Sequence[int]) -> Iterator[None]:
        """Opens one for each axis that is longer than 1. Inside others, the axes are the same as theirs."""
        before = self.counters
        self.counters = [*before, *[None] * (len(sizes) - len(before))]
        opened = [axis for axis, size in enumerate(sizes) if size > 1]
        for axis in opened:
            depth = sum(map(bool, self.counters))
            counter = "ijklmn"[depth] if depth < 6 else f"i{depth}"
            self._emit(f"for (int {counter} = 0; {counter} < {sizes[axis]}; {counter}++) {{")
            self.counters[axis] = counter
        yield
        for axis in opened:
            self.counters[axis] = None
            self._emit("}")
        self.counters = before

    def _emit(self, line: str) -> None:
        self.lines.append(line and INDENT * (1 + sum(map(bool, self.counters))) + line)


class Terms:
    """The expressions in one loop's body, down to what is in memory. One that is used twice gets a name."""

    def __init__(self, function: CFunction, shape: Shape) -> None:
        self.function, self.whole = function, Map.identity(shape)
        self.uses = Counter[tuple[Node, Map]]()
        self.known: dict[tuple[Node, Map], Expression] = {}

    def of(self, *nodes: Node) -> list[Expression]:
        for node in nodes:
            self._count(node, self.whole)
        return [self.term(node, self.whole) for node in nodes]

    def term(self, node: Node, where: Map) -> Expression:
        key = node, where = _unviewed(node, where)
        if key not in self.known:
            value = self._spell(node, where)
            self.known[key] = self.function.name(value, node.dtype) if self.uses[key] > 1 else value
        return self.known[key]

    def _count(self, node: Node, where: Map) -> None:
        key = node, where = _unviewed(node, where)
        self.uses[key] += 1
        if self.uses[key] == 1 and node not in self.function.arrays and node.op != "matmul":
            for source in _operands(node) * (2 if node.op in REPEATING else 1):
                self._count(source, where)

    def _spell(self, node: Node, where: Map, position: Sequence[Expression] | None = None) -> Expression:
        function = self.function
        if node in function.arrays:
            return Expression(function.element(function.arrays[node], where, position))
        if node.op == "const":
            return literal(node.arg, node.dtype)
        if node.op == "iota":
            return function.index(Array("", node.shape), where, position)
        if node.op == "matmul":
            return function.product(node, where)
        sources = _operands(node)
        operands = [self.term(source, where) for source in sources]
        operands = [
            function.name(operand, source.dtype) if len(operand.text) > LONGEST_TERM else operand
            for operand, source in zip(operands, sources, strict=True)
        ]
        if node.op == "gather":
            return self._spell(*_unviewed(node.srcs[0], Map.identity(node.srcs[0].shape)), operands)
        if node.op == "copy":
            return operands[0]
        if node.op == "cast":
            return cast(operands[0], node.dtype)
        return operation(node.op, sources[-1].dtype, *operands)


def _operands(node: Node) -> tuple[Node, ...]:
    """A gather reads its first source from memory, at the indices that follow."""
    return node.srcs[1:] if node.op == "gather" else node.srcs


def _unviewed(node: Node, where: Map) -> tuple[Node, Map]:
    return (node.srcs[0], where.then(node.arg)) if node.op == "view" else (node, where)
