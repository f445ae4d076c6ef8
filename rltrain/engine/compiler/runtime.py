"""Running compiled kernels without the GIL: on several cores, and for a whole cycle of replay at once.

A tape has a row for each kernel. It may hold several paths through an update; a guard that fails jumps to
the next.
"""

import platform
import sys
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from rltrain.base.jit import compiler
from rltrain.base.spec import Array
from rltrain.buffers import sum_tree

intrinsic: Any = numba.extending.intrinsic  # its stubs keep the `typing` argument, which callers leave out
compiled = compiler("engine/compiler/runtime.py", "buffers/sum_tree.py", _nrt=False, nogil=True)

FUNCTION, ARGUMENTS, BLOCKS, SHARES, FLOAT_MODE, OTHERWISE = range(6)  # a tape's columns
DONE, NO_PATH, FAILED = range(3)  # a function's result, and the FUNCTION of a row that ends the run with it
# The board on which threads share a kernel. First its row, then a cache line for each count.
CLAIMED, OFFERED, FINISHED, HELPERS = 8, 16, 24, 32
IDLE_TURNS = 4000  # a few milliseconds, after which a helper goes back to sleep
NO_DENORMALS = 0x8040  # a dead unit's moments decay into them, and x86 computes with them very slowly
_I32, _I64 = ir.IntType(32), ir.IntType(64)


class KernelThreads:
    """Threads that take shares of large kernels. The caller does those that they don't get to."""

    def __init__(self, threads: int) -> None:
        self.size, self.board = threads, np.zeros(40, np.int64)
        self.board[HELPERS], self.wanted = threads - 1, 0
        self.pool = ThreadPoolExecutor(max(1, threads - 1), "engine")
        self.helpers: list[Future[None] | None] = [None] * (threads - 1)

    def wake(self, wanted: int) -> None:
        self.wanted = wanted
        for i, helper in enumerate(self.helpers[: min(wanted, self.board[HELPERS])]):
            if helper is None or helper.done():
                self.helpers[i] = self.pool.submit(_help, self.board, i)

    @contextmanager
    def sparing_a_core(self) -> Iterator[None]:
        """For other work. A helper that lost its core in mid-share would hold up the whole kernel."""
        self.board[HELPERS] = max(0, self.size - 2)
        try:
            yield
        finally:
            self.board[HELPERS] = self.size - 1
        self.wake(self.wanted)

    def close(self) -> None:
        self.pool.shutdown()


@intrinsic
def _call(typing: Any, function: Any, arguments: Any, start: Any, stop: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.call(
            builder.inttoptr(args[0], ir.FunctionType(_I64, [_I64] * 3).as_pointer()), args[1:]
        )

    return types.int64(*[types.int64] * 4), generate


def _element(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.gep(context.make_array(signature.args[0])(context, builder, args[0]).data, [args[1]])


@intrinsic
def _read(typing: Any, board: Any, index: Any) -> Any:
    return types.int64(board, types.int64), lambda *call: call[1].load_atomic(_element(*call), "seq_cst", 8)


@intrinsic
def _add(typing: Any, board: Any, index: Any, amount: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.atomic_rmw("add", _element(context, builder, signature, args), args[2], "seq_cst")

    return types.int64(board, types.int64, types.int64), generate


@intrinsic
def _swap(typing: Any, board: Any, index: Any, old: Any, new: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        place = _element(context, builder, signature, args)
        return builder.extract_value(builder.cmpxchg(place, args[2], args[3], "seq_cst"), 1)

    return types.boolean(board, types.int64, types.int64, types.int64), generate


@intrinsic
def _give_way(typing: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name = "SwitchToThread" if sys.platform == "win32" else "sched_yield"
        return builder.call(
            cgutils.get_or_insert_function(builder.module, ir.FunctionType(_I32, []), name), []
        )

    return types.int32(), generate


@intrinsic
def _float_mode(typing: Any, kept: Any, added: Any) -> Any:
    """Sets this thread's mode to (mode & kept) | added, and returns the one before."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if platform.machine().lower() not in ("x86_64", "amd64"):
            return args[1]
        place = cgutils.alloca_once(builder, _I32)
        kind = ir.FunctionType(ir.VoidType(), [place.type])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.sse.stmxcsr"), [place])
        before = builder.load(place)
        builder.store(builder.or_(builder.and_(before, args[0]), args[1]), place)
        builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.sse.ldmxcsr"), [place])
        return before

    return types.int32(types.int32, types.int32), generate


@compiled
def _take_share(board: Array) -> bool:
    ticket, offered = _read(board, CLAIMED), _read(board, OFFERED)
    if ticket >= offered or not _swap(board, CLAIMED, ticket, ticket + 1):
        return False
    blocks, shares = board[BLOCKS], board[SHARES]
    share = ticket - (offered - shares)
    _float_mode(0, board[FLOAT_MODE])
    _call(board[FUNCTION], board[ARGUMENTS], blocks * share // shares, blocks * (share + 1) // shares)
    _add(board, FINISHED, 1)
    return True


@compiled
def _help(board: Array, number: int) -> None:
    idle = 0
    while idle < IDLE_TURNS and number < _read(board, HELPERS):
        idle = 0 if _take_share(board) else idle + 1
        if idle:
            _give_way()


@compiled
def run(tape: Array, board: Array) -> int:
    mode, row, result = _float_mode(-1, 0), 0, DONE
    added = 0
    while tape[row, FUNCTION] > FAILED and result != FAILED:
        if tape[row, FLOAT_MODE] != added:
            added = tape[row, FLOAT_MODE]
            _float_mode(0, mode | added)
        if tape[row, SHARES] > 1:
            for column in range(FLOAT_MODE):
                board[column] = tape[row, column]
            board[FLOAT_MODE] = mode | added
            result, offered = DONE, _add(board, OFFERED, tape[row, SHARES]) + tape[row, SHARES]
            while _read(board, FINISHED) < offered:
                if not _take_share(board):
                    _give_way()
        else:
            result = _call(tape[row, FUNCTION], tape[row, ARGUMENTS], 0, tape[row, BLOCKS])
        row = tape[row, OTHERWISE] if result == NO_PATH else row + 1
    _float_mode(0, mode)
    return FAILED if result == FAILED else tape[row, FUNCTION]


@compiled
def replay(
    tape: Array,
    board: Array,
    uniforms: Array,
    noises: Array,
    span: tuple[int, int, int],
    tree: Array,
    exponents: tuple[float, float, float],
    staged: tuple[Array, Array, Array, Array, Array],
) -> tuple[int, int]:
    """An update for each row of `uniforms`. Returns how many were done, and the last one's result.

    Without priorities `tree` is empty. An update that was not done is counted, and has its batch staged.
    """
    (first, size, capacity), (alpha, beta, epsilon) = span, exponents
    slots, weight, noise, td_error, updates = staged
    for step in range(len(uniforms)):
        if len(tree):
            sum_tree.draw(tree, uniforms[step], beta, slots, weight)
        else:
            for i in range(len(slots)):
                slot = first + int(uniforms[step, i] * size)
                slots[i], weight[i] = slot - capacity if slot >= capacity else slot, 1
        for i in range(len(noise)):
            noise[i] = noises[step, i]
        updates[0] += 1
        result = run(tape, board)
        if result != DONE:
            return step, result
        if len(tree):
            sum_tree.reprioritize(tree, slots, td_error, alpha, epsilon)
    return len(uniforms), DONE
