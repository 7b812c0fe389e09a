"""Instructions that kernels need and Numba lacks. They can be called only from a kernel, and check no bounds.

Numba's vectoriser finishes each loop one number at a time, which is most of the work where rows are short. So kernels
have a vector of `LANES` float64, with `+` and `*`, whose loads and stores take a count and leave the other lanes alone.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.imputils import impl_ret_borrowed
from numba.cpython.unsafe.numbers import trailing_zeros as trailing_zeros
from numba.extending import intrinsic, models, overload, register_model

from oddsmith.native import emit
from oddsmith.native.emit import INT32, INT64, broadcast, call_llvm, on_addresses

LANES = 16
FLOAT32_LANES = 8
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start loading `array.flat[index]`, which will soon be read. An index out of bounds is harmless."""

    def generate(builder: Any, data: Any, index: Any) -> None:
        address = builder.bitcast(builder.gep(data, [index]), ir.IntType(8).as_pointer())
        for_reading, into_every_level, as_data = INT32(0), INT32(3), INT32(1)
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), address, for_reading, into_every_level, as_data)

    return types.void(array, types.intp), on_addresses(generate)


@intrinsic  # type: ignore[untyped-decorator]
def flattened(_: Any, array: Any) -> Any:
    """`array.reshape(-1)` for a C-contiguous array. Numba's own takes a third of a second to compile."""
    flat = array.copy(ndim=1)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source, view = (
            context.make_array(array)(context, builder, *arguments),
            context.make_array(flat)(context, builder),
        )
        size = source.itemsize
        context.populate_array(
            view, data=source.data, shape=[source.nitems], strides=[size], itemsize=size, meminfo=source.meminfo
        )
        return impl_ret_borrowed(context, builder, flat, view._getvalue())

    return (flat(array), generate) if array.layout == "C" else None


@intrinsic  # type: ignore[untyped-decorator]
def load_word(_: Any, text: Any, at: Any) -> Any:
    """The eight bytes from `text[at]` on, as a uint64 with the first in its lowest bits."""

    def generate(builder: Any, text: Any, at: Any) -> Any:
        return builder.load(builder.bitcast(builder.gep(text, [at]), INT64.as_pointer()), align=1)

    return types.uint64(text, types.int64), on_addresses(generate)


@intrinsic  # type: ignore[untyped-decorator]
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a · b + c, in one instruction where the processor has it."""
    return types.float64(types.float64, types.float64, types.float64), on_addresses(emit.multiply_add)


@intrinsic  # type: ignore[untyped-decorator]
def add_scaled(_: Any, target: Any, to: Any, source: Any, start: Any, factor: Any) -> Any:
    """target.flat[to:] += factor · source.flat[start:], for `FLOAT32_LANES` elements of float32."""

    def generate(builder: Any, target: Any, to: Any, source: Any, start: Any, factor: Any) -> None:
        into, origin = builder.gep(target, [to]), builder.gep(source, [start])
        old, more = (emit.load_vector(builder, address, FLOAT32_LANES) for address in (into, origin))
        scaled = builder.fmul(broadcast(builder, factor, FLOAT32_LANES), more)
        emit.store_vector(builder, builder.fadd(old, scaled), into)

    signature = types.void(target, types.int64, source, types.int64, types.float32)
    return (signature, on_addresses(generate)) if target.dtype == source.dtype == types.float32 else None


class _LanesType(types.Type):  # type: ignore[misc]
    pass


_lanes = _LanesType("Lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _first_lanes(builder: Any, count: Any) -> Any:
    return emit.lanes_below(builder, call_llvm(builder, "llvm.smin.i64", INT64, count, INT64(LANES)), LANES)


@intrinsic  # type: ignore[untyped-decorator]
def load(_: Any, array: Any, at: Any, count: Any) -> Any:
    """Up to `count` floats from position `at` of a contiguous array, and then zeros."""

    def generate(builder: Any, data: Any, at: Any, count: Any) -> Any:
        return builder.fpext(emit.masked_load(builder, builder.gep(data, [at]), _first_lanes(builder, count)), _VECTOR)

    return (_lanes(array, types.intp, types.intp), on_addresses(generate)) if array.layout == "C" else None


@intrinsic  # type: ignore[untyped-decorator]
def add_to(_: Any, array: Any, at: Any, count: Any, more: Any) -> Any:
    """Add up to `count` lanes to a contiguous float64 array, from position `at`."""

    def generate(builder: Any, data: Any, at: Any, count: Any, more: Any) -> None:
        address, mask = builder.gep(data, [at]), _first_lanes(builder, count)
        new = builder.fadd(emit.masked_load(builder, address, mask), more, flags=["contract"])
        emit.masked_store(builder, new, address, mask)

    signature = types.void(array, types.intp, types.intp, more)
    return (signature, on_addresses(generate)) if array.layout == "C" and array.dtype == types.float64 else None


@intrinsic  # type: ignore[untyped-decorator]
def spread(_: Any, value: Any) -> Any:
    """`value` in every lane."""
    return _lanes(types.float64), on_addresses(lambda builder, value: broadcast(builder, value, LANES))


@intrinsic  # type: ignore[untyped-decorator]
def total(_: Any, lanes: Any) -> Any:
    """The sum of the lanes."""

    def generate(builder: Any, lanes: Any) -> Any:
        name, zero = f"llvm.vector.reduce.fadd.v{LANES}f64", ir.DoubleType()(-0.0)
        return call_llvm(builder, name, zero.type, zero, lanes, fastmath=["reassoc"])

    return types.float64(lanes), on_addresses(generate)


def _define(operations: tuple[Any, ...], instruction: str) -> None:
    @intrinsic  # type: ignore[untyped-decorator]
    def apply(_: Any, a: Any, b: Any) -> Any:
        return a(a, b), on_addresses(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))

    for operation in operations:
        overload(operation, inline="always")(lambda a, b: (lambda a, b: apply(a, b)) if a == b == _lanes else None)


_define((operator.add, operator.iadd), "fadd")
_define((operator.mul,), "fmul")
