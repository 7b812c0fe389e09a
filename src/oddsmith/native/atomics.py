"""Atomic counters, by which running kernels share out work that is too brief to hand to the thread pool."""

import ctypes
import sys
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from oddsmith.native.emit import INT32, INT64, on_addresses
from oddsmith.native.jit import kernel
from oddsmith.support.machine import CACHE_LINE
from oddsmith.support.types import Array

_STRIDE = 2 * CACHE_LINE // 8  # words from one counter to the next; processors fetch cache lines in pairs
_SPINS = 2000  # looks at a counter before a waiting thread offers its core to others

_system = ctypes.CDLL("kernel32" if sys.platform == "win32" else None)
_yield_core = _system["SwitchToThread" if sys.platform == "win32" else "sched_yield"]
GIVE_WAY: Any = ctypes.cast(_yield_core, ctypes.c_void_p).value


def new_counters(count: int) -> Array:
    return np.zeros((count, _STRIDE), np.int64)


@intrinsic  # type: ignore[untyped-decorator]
def call_address(_: Any, address: Any, words: Any) -> Any:
    """Call the C function at `address` with a tuple of integers or addresses."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arguments = cgutils.unpack_tuple(builder, values[1])
        prototype = ir.FunctionType(INT32, [argument.type for argument in arguments])
        return builder.call(builder.inttoptr(values[0], prototype.as_pointer()), arguments)

    return types.int32(address, words), emit


def _atomic(operation: str) -> Any:
    """An intrinsic that applies `operation` to `counters[row, 0]`, indivisibly, and returns what was there."""

    def typed(_: Any, counters: Any, row: Any, operand: Any) -> Any:
        def generate(builder: Any, counters: Any, row: Any, operand: Any) -> Any:
            place = builder.gep(counters, [builder.mul(row, INT64(_STRIDE))])
            if operation == "read":
                return builder.load_atomic(place, "acquire", 8)
            return builder.atomic_rmw(operation, place, operand, "acq_rel")

        return types.int64(counters, types.int64, types.int64), on_addresses(generate)

    return intrinsic(typed)


read, increase, _raise_to = map(_atomic, ("read", "add", "max"))


@kernel(inline=True, borrow=True)
def claim(counters: Array, row: int, turn: int) -> bool:
    """True for just one of the threads that ask for this turn."""
    return bool(read(counters, row, 0) <= turn and _raise_to(counters, row, turn + 1) <= turn)


@kernel(inline=True, borrow=True)
def wait_for(counters: Array, row: int, count: int, give_way: int) -> None:
    """Spin until a counter reaches `count`. Pass `GIVE_WAY`: it is an address, so cached code must not hold it."""
    spins = 0
    while read(counters, row, 0) < count:
        spins += 1
        if spins > _SPINS:
            call_address(give_way, ())
