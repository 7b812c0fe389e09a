"""A tile of a matrix product, with every sum held in a register.

Numba's vectoriser cannot keep a tile of sums in registers, so this one loop is written in LLVM's portable vector
instructions.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic

_WIDE = "+avx512f" in (config.CPU_FEATURES or codegen.get_host_cpu_features())
VECTOR, HEIGHT = (64, 8) if _WIDE else (32, 6)  # bytes in a register, and rows in a tile that is two of them wide


def _tile(vectors: int) -> Any:
    """An intrinsic `(out, a, panel, numbers, steps)` for up to `HEIGHT` rows by `vectors` registers of a product.

    The arrays are flat, and a row of `panel` is two registers wide. `numbers` are: where the tile begins in `out`, and
    the step to its next row; the same for `a`, and the step to its next column; the tile's height, depth and width; and
    how many columns of `out` are added to rather than set. The sum runs over the panel's first `depth` rows, or over
    the first `depth` that the array `steps` lists.
    """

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
            k = loop.index
            if signature.args[4] != types.none:
                steps = context.make_array(signature.args[4])(context, builder, arguments[4]).data
                k = builder.zext(builder.load(builder.gep(steps, [k])), whole)
            line = at(panel, whole(0), k, whole(2 * lanes))
            right = [builder.load(register(line, v)) for v in range(vectors)]
            left = [spread(builder.load(at(source, whole(0), k, a_across))) for source in sources]
            for (r, v), total in sums.items():
                builder.store(llvm(f"llvm.fmuladd.{suffix}", vector, left[r], right[v], builder.load(total)), total)
        for (r, v), target in targets.items():
            total = builder.load(sums[r, v])
            llvm(f"llvm.masked.store.{suffix}.p0", ir.VoidType(), total, target, alignment, within(width, v))

    def typed(_: Any, out: Any, a: Any, panel: Any, numbers: Any, steps: Any) -> Any:
        return types.void(out, a, panel, numbers, steps), emit

    return intrinsic(typed)


narrow_tile, full_tile = _tile(1), _tile(2)
