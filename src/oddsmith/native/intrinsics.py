"""Vectors of float64 for kernels, with `+` and `*`, in LLVM's portable instructions.

Numba's vectoriser finishes each loop one number at a time, which is most of the work where rows are short. Loads and
stores here take a count instead, and leave the other lanes alone.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 16
_VECTOR, _WORD = ir.VectorType(ir.DoubleType(), LANES), ir.IntType(32)


class _LanesType(types.Type):  # type: ignore[misc]
    pass


_lanes = _LanesType("Lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def call_llvm(builder: Any, name: str, result: Any, *given: Any, **flags: Any) -> Any:
    prototype = ir.FunctionType(result, [each.type for each in given])
    return builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), given, **flags)


def broadcast(builder: Any, value: Any, lanes: int = LANES) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, lanes)(None), value, _WORD(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_WORD, lanes)(None))


def _masked(context: Any, builder: Any, array: Any, arguments: Any) -> tuple[Any, tuple[Any, Any, Any]]:
    """What lies at the arguments `(array, at, count)`; and its address, alignment and mask."""
    assert array.layout == "C"
    data, (at, count) = context.make_array(array)(context, builder, arguments[0]).data, arguments[1:3]
    count = builder.trunc(call_llvm(builder, "llvm.smin.i64", count.type, count, count.type(LANES)), _WORD)
    mask = builder.icmp_signed("<", ir.VectorType(_WORD, LANES)(list(range(LANES))), broadcast(builder, count))
    kind = ir.VectorType(context.get_data_type(array.dtype), LANES)
    place = builder.bitcast(builder.gep(data, [at]), kind.as_pointer()), _WORD(1), mask
    found = call_llvm(builder, f"llvm.masked.load.v{LANES}f{array.dtype.bitwidth}.p0", kind, *place, kind(None))
    return builder.fpext(found, _VECTOR), place


@intrinsic  # type: ignore[untyped-decorator]
def load(_: Any, array: Any, at: Any, count: Any) -> Any:
    """Up to `count` floats from position `at` of a contiguous array, and then zeros."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _masked(context, builder, array, arguments)[0]

    return _lanes(array, types.intp, types.intp), emit


@intrinsic  # type: ignore[untyped-decorator]
def add_to(_: Any, array: Any, at: Any, count: Any, more: Any) -> Any:
    """Add up to `count` lanes to a contiguous float64 array, from position `at`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        old, place = _masked(context, builder, array, arguments)
        new = builder.fadd(old, arguments[3], flags=["contract"])
        call_llvm(builder, f"llvm.masked.store.v{LANES}f64.p0", ir.VoidType(), new, *place)

    return (types.void(array, types.intp, types.intp, more), emit) if array.dtype == types.float64 else None


@intrinsic  # type: ignore[untyped-decorator]
def spread(_: Any, value: Any) -> Any:
    """`value` in every lane."""
    return _lanes(types.float64), lambda context, builder, signature, arguments: broadcast(builder, arguments[0])


@intrinsic  # type: ignore[untyped-decorator]
def total(_: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        name, zero = f"llvm.vector.reduce.fadd.v{LANES}f64", ir.DoubleType()(-0.0)
        return call_llvm(builder, name, zero.type, zero, arguments[0], fastmath=["reassoc"])

    return types.float64(lanes), emit


def _define(operations: tuple[Any, ...], instruction: str) -> None:
    @intrinsic  # type: ignore[untyped-decorator]
    def apply(_: Any, a: Any, b: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, pair: Any) -> Any:
            return getattr(builder, instruction)(*pair, flags=["contract"])

        return a(a, b), emit

    for operation in operations:
        overload(operation, inline="always")(lambda a, b: (lambda a, b: apply(a, b)) if a == b == _lanes else None)


_define((operator.add, operator.iadd), "fadd")
_define((operator.mul,), "fmul")
