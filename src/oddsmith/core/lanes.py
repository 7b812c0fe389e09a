"""Vectors of float64 for kernels, with `+`, `-` and `*`, in LLVM's portable instructions.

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


def _call(builder: Any, name: str, result: Any, *given: Any, **flags: Any) -> Any:
    prototype = ir.FunctionType(result, [each.type for each in given])
    return builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), given, **flags)


def _spread(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, _WORD(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_WORD, LANES)(None))


def _place(context: Any, builder: Any, signature: Any, arguments: Any) -> tuple[Any, Any, Any]:
    """The address, alignment and mask that the arguments `(array, at, count)` stand for."""
    assert signature.args[0].layout == "C"
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    kind = ir.VectorType(context.get_data_type(signature.args[0].dtype), LANES)
    count = builder.trunc(
        _call(builder, "llvm.smin.i64", arguments[2].type, arguments[2], arguments[2].type(LANES)), _WORD
    )
    mask = builder.icmp_signed("<", ir.VectorType(_WORD, LANES)(list(range(LANES))), _spread(builder, count))
    return builder.bitcast(builder.gep(data, [arguments[1]]), kind.as_pointer()), _WORD(1), mask


@intrinsic  # type: ignore[untyped-decorator]
def load(_: Any, array: Any, at: Any, count: Any) -> Any:
    """Up to `count` floats from position `at` of a contiguous array, and then zeros."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.VectorType(context.get_data_type(array.dtype), LANES)
        name = f"llvm.masked.load.v{LANES}f{array.dtype.bitwidth}.p0"
        return builder.fpext(
            _call(builder, name, kind, *_place(context, builder, signature, arguments), kind(None)), _VECTOR
        )

    return _lanes(array, types.intp, types.intp), emit


@intrinsic  # type: ignore[untyped-decorator]
def add_to(_: Any, array: Any, at: Any, count: Any, more: Any) -> Any:
    """Add up to `count` lanes to a contiguous float64 array, from position `at`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        place = _place(context, builder, signature, arguments)
        old = _call(builder, f"llvm.masked.load.v{LANES}f64.p0", _VECTOR, *place, _VECTOR(None))
        new = builder.fadd(old, arguments[3], flags=["contract"])
        _call(builder, f"llvm.masked.store.v{LANES}f64.p0", ir.VoidType(), new, *place)

    return (types.void(array, types.intp, types.intp, more), emit) if array.dtype == types.float64 else None


@intrinsic  # type: ignore[untyped-decorator]
def spread(_: Any, value: Any) -> Any:
    """`value` in every lane."""
    return _lanes(types.float64), lambda context, builder, signature, arguments: _spread(builder, arguments[0])


@intrinsic  # type: ignore[untyped-decorator]
def total(_: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        name, zero = f"llvm.vector.reduce.fadd.v{LANES}f64", ir.DoubleType()(-0.0)
        return _call(builder, name, zero.type, zero, arguments[0], fastmath=["reassoc"])

    return types.float64(lanes), emit


def _define(operations: tuple[Any, ...], instruction: str) -> None:
    @intrinsic  # type: ignore[untyped-decorator]
    def apply(_: Any, a: Any, b: Any) -> Any:
        return a(a, b), lambda context, builder, signature, pair: getattr(builder, instruction)(
            *pair, flags=["contract"]
        )

    for operation in operations:
        overload(operation, inline="always")(lambda a, b: (lambda a, b: apply(a, b)) if a == b == _lanes else None)


_define((operator.add, operator.iadd), "fadd")
_define((operator.sub,), "fsub")
_define((operator.mul,), "fmul")
