"""The matrix product, for matrices the size of a batch.

BLAS copies both operands into its own layout first, which at this size takes a sixth of the time. Here one is read
where it lies. Numba's vectoriser cannot hold a tile of sums in registers, so that one loop is written in LLVM's
portable vector instructions.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic

from oddsmith.autodiff.program import Task
from oddsmith.core.jit import kernel
from oddsmith.core.types import Array

_WIDE = "+avx512f" in (config.CPU_FEATURES or codegen.get_host_cpu_features())
VECTOR, HEIGHT = (64, 8) if _WIDE else (32, 6)  # bytes in a register, and rows in a tile that is two of them wide
DEPTH = 512  # rows of the right operand that are copied together


def product_task(out: Array, a: Array, b: Array, rows: slice, inner: slice, columns: slice) -> Task:
    """out[rows, columns] = a[rows, inner] @ b[inner, columns]. The operands are contiguous, in either order."""
    assert out.shape == (len(a), b.shape[1]) and a.shape[1] == len(b) and a.dtype == b.dtype == out.dtype
    sizes = *a[rows, inner].shape, out[rows, columns].shape[1]
    room = np.empty((min(sizes[1], DEPTH) * 2 + 1) * VECTOR, np.uint8)
    panel = room[-room.ctypes.data % VECTOR :][: len(room) - VECTOR].view(out.dtype)
    parts = _strided(out, rows, columns), _strided(a, rows, inner), _strided(b, inner, columns)
    return Task(_multiply, (*parts, sizes, panel))


def _strided(matrix: Array, rows: slice, columns: slice) -> tuple[Array, int, int]:
    """The memory from a block's first element on, and the steps to the next row and the next column."""
    assert matrix.flags.forc
    down, across = (matrix.shape[1], 1) if matrix.flags.c_contiguous else (1, len(matrix))
    return matrix.ravel("K")[(rows.start or 0) * down + (columns.start or 0) * across :], down, across


def _tile(vectors: int) -> Any:
    """An intrinsic that sets, or adds to, up to `HEIGHT` rows and `vectors` registers' width of the result."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        out, a, panel = (context.make_array(signature.args[i])(context, builder, arguments[i]).data for i in range(3))
        out_at, out_down, a_at, a_down, a_across, height, depth, width, kept = cgutils.unpack_tuple(
            builder, arguments[3]
        )
        whole, bits = depth.type, signature.args[0].dtype.bitwidth
        lanes = 8 * VECTOR // bits
        vector = ir.VectorType(context.get_value_type(signature.args[0].dtype), lanes)

        def llvm(name: str, result: Any, *given: Any) -> Any:
            prototype = ir.FunctionType(result, [each.type for each in given])
            return builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), given)

        def spread(value: Any) -> Any:
            first = builder.insert_element(ir.VectorType(value.type, lanes)(None), value, whole(0))
            return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), lanes)(None))

        def at(base: Any, start: Any, index: Any, step: Any) -> Any:
            return builder.gep(base, [builder.add(start, builder.mul(index, step))])

        def register(row: Any, v: int) -> Any:
            return builder.bitcast(builder.gep(row, [whole(v * lanes)]), vector.as_pointer())

        def within(limit: Any, v: int) -> Any:
            places = ir.VectorType(whole, lanes)(list(range(v * lanes, (v + 1) * lanes)))
            return builder.icmp_signed("<", places, spread(limit))

        # Rows past the last repeat it, and store the same sums again.
        rows = [llvm("llvm.smin.i64", whole, whole(r), builder.sub(height, whole(1))) for r in range(HEIGHT)]
        targets = {
            (r, v): register(at(out, out_at, rows[r], out_down), v) for r in range(HEIGHT) for v in range(vectors)
        }
        suffix, alignment, sums = f"v{lanes}f{bits}", ir.IntType(32)(bits // 8), {}
        for (r, v), target in targets.items():
            start = llvm(f"llvm.masked.load.{suffix}.p0", vector, target, alignment, within(kept, v), vector(None))
            sums[r, v] = cgutils.alloca_once_value(builder, start)
        sources = [at(a, a_at, row, a_down) for row in rows]
        with cgutils.for_range(builder, depth) as loop:
            line = at(panel, whole(0), loop.index, whole(2 * lanes))
            right = [builder.load(register(line, v)) for v in range(vectors)]
            left = [spread(builder.load(at(source, whole(0), loop.index, a_across))) for source in sources]
            for (r, v), total in sums.items():
                builder.store(llvm(f"llvm.fmuladd.{suffix}", vector, left[r], right[v], builder.load(total)), total)
        for (r, v), target in targets.items():
            total = builder.load(sums[r, v])
            llvm(f"llvm.masked.store.{suffix}.p0", ir.VoidType(), total, target, alignment, within(width, v))

    def typed(_: Any, out: Any, a: Any, panel: Any, numbers: Any) -> Any:
        return types.void(out, a, panel, numbers), emit

    return intrinsic(typed)


_narrow_tile, _full_tile = _tile(1), _tile(2)


@kernel
def _copy_panel(panel: Array, b: Array, down: int, across: int, depth: int, width: int, span: int) -> None:
    """Lay `width` columns out in rows of `span`, padded with zeros."""
    if width < span:
        panel[: depth * span] = 0
    if across == 1:
        for k in range(depth):
            for j in range(width):
                panel[np.uint64(k * span + j)] = b[np.uint64(k * down + j)]
    else:
        for j in range(width):
            for k in range(depth):
                panel[np.uint64(k * span + j)] = b[np.uint64(k * down + j * across)]


@kernel
def _multiply(task: Any, turn: int) -> None:
    (out, out_down, _), (a, a_down, a_across), (b, b_down, b_across), (n_rows, n_inner, n_columns), panel = task[0]
    span = 2 * VECTOR * 8 // np.finfo(out.dtype).bits
    for inner in range(0, n_inner, DEPTH):
        depth = min(DEPTH, n_inner - inner)
        for column in range(0, n_columns, span):
            width = min(span, n_columns - column)
            _copy_panel(panel, b[inner * b_down + column * b_across :], b_down, b_across, depth, width, span)
            for row in range(0, n_rows, HEIGHT):
                places = row * out_down + column, out_down, row * a_down + inner * a_across, a_down, a_across
                numbers = places + (n_rows - row, depth, width, width if inner else 0)  # noqa: RUF005
                if 2 * width > span:
                    _full_tile(out, a, panel, numbers)
                else:
                    _narrow_tile(out, a, panel, numbers)
