"""Counters by which running kernels share out work of a few microseconds, far less than the pool's hand-off takes."""

import ctypes
import sys
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from oddsmith.native.jit import kernel
from oddsmith.support.types import Array

LINE = 16  # words between counters, which keeps each on a cache line of its own
SPINS = 2000  # looks at a counter before a waiting thread offers its core to others

_system = ctypes.CDLL("kernel32" if sys.platform == "win32" else None)
_yield_core = _system["SwitchToThread" if sys.platform == "win32" else "sched_yield"]
GIVE_WAY: Any = ctypes.cast(_yield_core, ctypes.c_void_p).value


def new_counters(count: int) -> Array:
    return np.zeros((count, LINE), np.int64)


@intrinsic  # type: ignore[untyped-decorator]
def call_address(_: Any, address: Any, words: Any) -> Any:
    """Call the C function at `address` with a tuple of integers or addresses."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arguments = cgutils.unpack_tuple(builder, values[1])
        prototype = ir.FunctionType(ir.IntType(32), [argument.type for argument in arguments])
        return builder.call(builder.inttoptr(values[0], prototype.as_pointer()), arguments)

    return types.int32(address, words), emit


def _atomic(operation: str) -> Any:
    """An intrinsic that applies `operation` to `counters[row, 0]`, indivisibly, and returns what was there."""

    def typed(_: Any, counters: Any, row: Any, operand: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            data = context.make_array(counters)(context, builder, values[0]).data
            place = builder.gep(data, [builder.mul(values[1], values[1].type(LINE))])
            if operation == "read":
                return builder.load_atomic(place, "acquire", 8)
            return builder.atomic_rmw(operation, place, values[2], "acq_rel")

        return types.int64(counters, types.int64, types.int64), emit

    return intrinsic(typed)


read, increase, _raise_to = map(_atomic, ("read", "add", "max"))


@kernel(inline=True, borrow=True)
def claim(counters: Array, row: int, turn: int) -> bool:
    """True for just one of the threads that ask for this turn."""
    return bool(read(counters, row, 0) <= turn and _raise_to(counters, row, turn + 1) <= turn)


@kernel(inline=True, borrow=True)
def wait_for(counters: Array, row: int, count: int, give_way: int) -> None:
    """`give_way` is `GIVE_WAY`, an address, which cached code must not hold."""
    spins = 0
    while read(counters, row, 0) < count:
        spins += 1
        if spins > SPINS:
            call_address(give_way, ())
