"""What intrinsics are written with: the target's vector width, and LLVM's portable vector instructions."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target

INT32, INT64 = ir.IntType(32), ir.IntType(64)


def target_has(feature: str) -> bool:
    """Whether kernels are compiled for a processor with this feature. NUMBA_CPU_NAME may name another than the host.

    The kernel cache is keyed on the same description, so a cached kernel always agrees with the code that calls it.
    """
    _, _, features = cpu_target.target_context.codegen().magic_tuple()
    return f"+{feature}" in features.split(",")


def on_addresses(emit: Callable[..., Any]) -> Callable[..., Any]:
    """An intrinsic's code generator, from `emit(builder, *arguments)`, in which an array is its first address."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = [
            context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value
            for kind, value in zip(signature.args, arguments, strict=True)
        ]
        return emit(builder, *values)

    return generate


def call_llvm(builder: Any, name: str, result: Any, *arguments: Any, **flags: Any) -> Any:
    """Call one of LLVM's own intrinsics, which returns the type `result`."""
    prototype = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), arguments, **flags)


def multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """a · b + c, of floats or vectors of them, in one instruction where the target has it."""
    return call_llvm(builder, f"llvm.fmuladd.{_suffix(a.type)}", a.type, a, b, c)


def broadcast(builder: Any, value: Any, lanes: int) -> Any:
    """A vector with `value` in every lane."""
    first = builder.insert_element(ir.VectorType(value.type, lanes)(None), value, INT32(0))
    return shuffle(builder, first, first, [0] * lanes)


def shuffle(builder: Any, one: Any, other: Any, lanes: list[int]) -> Any:
    """These lanes of two vectors laid end to end."""
    return builder.shuffle_vector(one, other, ir.VectorType(INT32, len(lanes))(lanes))


def load_vector(builder: Any, address: Any, lanes: int, alignment: int = 1) -> Any:
    """Promise an `alignment` only where it is certain: if it is false, the processor may fault."""
    return builder.load(_as_vector(builder, address, lanes), align=alignment)


def store_vector(builder: Any, vector: Any, address: Any, alignment: int = 1) -> None:
    builder.store(vector, _as_vector(builder, address, vector.type.count), align=alignment)


def lanes_below(builder: Any, count: Any, lanes: int, first: int = 0) -> Any:
    """A mask of the lanes, numbered from `first`, whose number is below `count`. That must fit 32 bits."""
    numbers = ir.VectorType(INT32, lanes)(list(range(first, first + lanes)))
    return builder.icmp_signed("<", numbers, broadcast(builder, builder.trunc(count, INT32), lanes))


def masked_load(builder: Any, address: Any, mask: Any) -> Any:
    """The other lanes are zeros, and their memory is not touched."""
    pointer = _as_vector(builder, address, mask.type.count)
    vector = pointer.type.pointee
    return call_llvm(builder, f"llvm.masked.load.{_suffix(vector)}.p0", vector, pointer, INT32(1), mask, vector(None))


def masked_store(builder: Any, vector: Any, address: Any, mask: Any) -> None:
    pointer = _as_vector(builder, address, mask.type.count)
    call_llvm(builder, f"llvm.masked.store.{_suffix(vector.type)}.p0", ir.VoidType(), vector, pointer, INT32(1), mask)


def _as_vector(builder: Any, address: Any, lanes: int) -> Any:
    return builder.bitcast(address, ir.VectorType(address.type.pointee, lanes).as_pointer())


def _suffix(kind: Any) -> str:
    """A type as the names of LLVM's intrinsics spell it."""
    return f"v{kind.count}{kind.element.intrinsic_name}" if isinstance(kind, ir.VectorType) else kind.intrinsic_name
