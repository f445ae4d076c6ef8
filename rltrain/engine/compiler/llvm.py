"""Writing LLVM's assembly, with explicit vectors, and turning it into machine code."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numba
import torch
from llvmlite import binding
from numba.core.codegen import get_host_cpu_features

_settings: Any = numba.config  # NUMBA_CPU_NAME and NUMBA_CPU_FEATURES choose the target here too
CPU = _settings.CPU_NAME or binding.get_host_cpu_name()
FEATURES = get_host_cpu_features() if _settings.CPU_FEATURES is None else _settings.CPU_FEATURES
HAS_BFLOAT16 = "+avx512bf16" in FEATURES
# The floats in a register, and the registers.
if "+avx512f" in FEATURES:
    LANES, REGISTERS = 16, 32
else:
    LANES, REGISTERS = (8 if "+avx," in FEATURES else 4), 16

TYPES = {
    **{torch.float32: "float", torch.float64: "double", torch.bool: "i1", torch.uint8: "i8"},
    **{torch.int32: "i32", torch.int64: "i64"},
}
_FLOAT_OPS = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv", "fmod": "frem"}
_FLOAT_OPS |= {"lt": "fcmp olt", "le": "fcmp ole", "eq": "fcmp oeq", "ne": "fcmp une"}
_SIGNED_OPS = {"div": "sdiv", "fmod": "srem", "lt": "icmp slt", "le": "icmp sle"}
_SIGNED_OPS |= {"eq": "icmp eq", "ne": "icmp ne"}
_UNSIGNED_OPS = _SIGNED_OPS | {"div": "udiv", "fmod": "urem", "lt": "icmp ult", "le": "icmp ule"}


@dataclass
class Value:
    """A vector in a function that is being written, or a scalar if its width is 0."""

    code: LlvmFunction
    name: str
    dtype: torch.dtype
    width: int = 0

    @property
    def type(self) -> str:
        return vector(TYPES[self.dtype], self.width)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def widen(self, width: int) -> Value:
        if self.width == width:
            return self
        assert not self.width
        one = self.code.value(f"insertelement <1 x {self.type}> poison, {self}, i32 0", self.dtype, 1)
        return one.shuffle(one, [0] * width)

    def shuffle(self, other: Value, picks: Sequence[int]) -> Value:
        mask = f"<{len(picks)} x i32> <{', '.join(f'i32 {pick}' for pick in picks)}>"
        return self.code.value(f"shufflevector {self}, {other}, {mask}", self.dtype, len(picks))

    def lane(self, index: int) -> Value:
        return self.code.value(f"extractelement {self}, i32 {index}", self.dtype) if self.width else self

    def convert(self, instruction: str, dtype: torch.dtype) -> Value:
        target = vector(TYPES[dtype], self.width)
        return self.code.value(f"{instruction} {self} to {target}", dtype, self.width)

    def to(self, dtype: torch.dtype) -> Value:
        if dtype == self.dtype:
            return self
        if dtype == torch.bool:
            return self.op("ne", 0)
        signed, grows = self.dtype.is_signed, dtype.itemsize >= self.dtype.itemsize
        if self.dtype.is_floating_point:
            if dtype.is_floating_point:
                return self.convert("fpext" if grows else "fptrunc", dtype)
            # Out of range the result is the CPU's, as in PyTorch. To LLVM it is poison, until it is frozen.
            whole = self.convert("fptosi", torch.int32 if dtype == torch.int32 else torch.int64)
            return self.code.value(f"freeze {whole}", whole.dtype, self.width).to(dtype)
        if dtype.is_floating_point:
            return self.convert("sitofp" if signed else "uitofp", dtype)
        if not grows:
            return self.convert("trunc", dtype)
        return self.convert("sext" if signed else "zext", dtype)

    def beside(self, *others: Any) -> list[Value]:
        """This and the others, as values of one width. Numbers take this one's type."""
        values = [self, *(x if isinstance(x, Value) else self.code.const(x, self.dtype) for x in others)]
        width = max(value.width for value in values)
        return [value.widen(width) for value in values]

    def op(self, name: str, other: Any) -> Value:
        a, b = self.beside(other)
        integer_ops = _SIGNED_OPS if a.dtype.is_signed else _UNSIGNED_OPS
        instruction = (_FLOAT_OPS if a.dtype.is_floating_point else integer_ops).get(name, name)
        return self.code.value(
            f"{instruction} {a}, {b.name}", torch.bool if "cmp" in instruction else a.dtype, a.width
        )

    def choose(self, yes: Any, no: Any) -> Value:
        like = yes if isinstance(yes, Value) else no
        test, _, a, b = self.beside(*like.beside(yes, no))
        return self.code.value(f"select {test}, {a}, {b}", a.dtype, a.width)

    def intrinsic(self, name: str, *others: Any) -> Value:
        values = self.beside(*others)
        width = values[0].width
        full = f"llvm.{name}.{f'v{width}' if width else ''}f{8 * self.dtype.itemsize}"
        return self.code.call(full, self.dtype, width, *values)

    def fma(self, factor: Any, term: Any) -> Value:
        return self.intrinsic("fmuladd", factor, term)

    def clamp(self, low: Any, high: Any) -> Value:
        """NaN passes."""
        raised = (self < low).choose(low, self)
        return (raised > high).choose(high, raised)

    def __add__(self, other: Any) -> Value:
        return self.op("add", other)

    def __sub__(self, other: Any) -> Value:
        return self.op("sub", other)

    def __mul__(self, other: Any) -> Value:
        return self.op("mul", other)

    def __truediv__(self, other: Any) -> Value:
        return self.op("div", other)

    def __lt__(self, other: Any) -> Value:
        return self.op("lt", other)

    def __gt__(self, other: Any) -> Value:
        return self.beside(other)[1].op("lt", self)


class LlvmFunction:
    """One function, `i64 (ptr arguments, i64 start, i64 stop)`."""

    def __init__(self) -> None:
        self.lines = ["entry:"]
        self.block = "entry"
        self.declarations: set[str] = set()
        self.start, self.stop = (Value(self, name, torch.int64) for name in ("%start", "%stop"))

    def emit(self, instruction: str) -> str:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def value(self, instruction: str, dtype: torch.dtype, width: int = 0) -> Value:
        return Value(self, self.emit(instruction), dtype, width)

    def const(self, value: Any, dtype: torch.dtype = torch.int64) -> Value:
        """Of a number, or a vector of a list of them."""
        if isinstance(value, list):
            return Value(self, f"<{', '.join(str(self.const(x, dtype)) for x in value)}>", dtype, len(value))
        if not dtype.is_floating_point:
            return Value(self, str(int(value)), dtype)
        exact = struct.unpack("f", struct.pack("f", value))[0] if dtype == torch.float32 else value
        return Value(self, f"0x{struct.pack('>d', exact).hex()}", dtype)

    def call(self, function: str, dtype: torch.dtype, width: int, *arguments: Any) -> Value:
        """`arguments` are values, or text such as "i32 4"."""
        result = vector(TYPES[dtype], width)
        types = ", ".join(
            str(argument).rpartition(" ")[0] if isinstance(argument, str) else argument.type
            for argument in arguments
        )
        self.declarations.add(f"declare {result} @{function}({types})")
        return self.value(f"call {result} @{function}({', '.join(map(str, arguments))})", dtype, width)

    def pointer(self, slot: int) -> str:
        return self.emit(f"load ptr, ptr {self.emit(f'getelementptr ptr, ptr %arguments, i64 {slot}')}")

    def address(self, pointer: str, dtype: torch.dtype, offset: Value) -> str:
        return self.emit(f"getelementptr {TYPES[_stored(dtype)]}, ptr {pointer}, {offset}")

    def load(self, address: str, dtype: torch.dtype, width: int = 0) -> Value:
        stored = vector(TYPES[_stored(dtype)], width)
        return self.value(f"load {stored}, ptr {address}, align 1", _stored(dtype), width).to(dtype)

    def store(self, address: str, value: Value) -> None:
        self.lines.append(f"store {value.to(_stored(value.dtype))}, ptr {address}, align 1")

    def label(self, name: str) -> None:
        self.lines.append(f"{name}:")
        self.block = name

    def loop(
        self, start: Any, stop: Any, body: Callable[..., Any], carried: Sequence[Value] = ()
    ) -> list[Value]:
        """`body(index, *carried)` runs at least once, and returns their next values. Gives the last."""
        name, before = f"loop{len(self.lines)}", self.block
        self.lines.append(f"br label %{name}")
        self.label(name)
        firsts, place = [start if isinstance(start, Value) else self.const(start), *carried], len(self.lines)
        index, *values = phis = [self.value("phi", first.dtype, first.width) for first in firsts]
        results = body(index, *values)
        nexts = [index + 1]
        if carried:
            nexts += results
        for i, (phi, first, then) in enumerate(zip(phis, firsts, nexts, strict=True)):
            self.lines[place + i] += f" {phi.type} [{first.name}, %{before}], [{then.name}, %{self.block}]"
        self.lines.append(f"br {nexts[0] < stop}, label %{name}, label %{name}.end")
        self.label(f"{name}.end")
        return nexts[1:]

    def when(self, condition: Value, body: Callable[[], Any]) -> None:
        name = f"when{len(self.lines)}"
        self.lines.append(f"br {condition}, label %{name}, label %{name}.end")
        self.label(name)
        body()
        self.lines.append(f"br label %{name}.end")
        self.label(f"{name}.end")

    def unless(self, is_rare: Value, usual: Value, rare: Callable[[], Value]) -> Value:
        """`usual`, but `rare()` in the lanes where `is_rare`. That is computed only if there is one."""
        before, others = self.block, []
        lanes = self.emit(f"bitcast {is_rare} to i{is_rare.width or 1}")
        self.when(
            self.value(f"icmp ne i{is_rare.width or 1} {lanes}, 0", torch.bool),
            lambda: others.append(f"[{is_rare.choose(rare(), usual).name}, %{self.block}]"),
        )
        return self.value(
            f"phi {usual.type} [{usual.name}, %{before}], {others[0]}", usual.dtype, usual.width
        )


def vector(element: str, width: int) -> str:
    return f"<{width} x {element}>" if width else element


def assemble(functions: Sequence[LlvmFunction]) -> list[int]:
    """The functions' addresses. They are already vectorised, so only LLVM's back end runs."""
    first = len(_addresses)
    text = sorted({line for code in functions for line in code.declarations})
    attributes = 'nounwind "min-legal-vector-width"="512"'
    for number, code in enumerate(functions, first):
        text += [
            f"define i64 @k{number}(ptr %arguments, i64 %start, i64 %stop) {attributes} {{",
            *code.lines,
            "}",
        ]
    module = binding.parse_assembly("\n".join(text), _jit()[1])
    module.verify()
    engine = _jit()[0]
    engine.add_module(module)
    engine.finalize_object()
    _addresses.extend(engine.get_function_address(f"k{first + i}") for i in range(len(functions)))
    return _addresses[first:]


_addresses: list[int] = []


@cache
def _jit() -> tuple[Any, Any]:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    machine = target.create_target_machine(CPU, FEATURES, opt=2, jit=True)
    context = binding.create_context()
    return binding.create_mcjit_compiler(binding.parse_assembly("", context), machine), context


def _stored(dtype: torch.dtype) -> torch.dtype:
    return torch.uint8 if dtype == torch.bool else dtype
