"""The innermost loops of a matrix product, on whole vector registers.

Numba's vectoriser cannot keep a tile of sums in registers, or transpose one, so these few loops are written in LLVM's
portable vector instructions. All arrays are flat, and of one floating-point type.
"""

from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic

from oddsmith.native.intrinsics import broadcast, call_llvm

_WIDE = "+avx512f" in (config.CPU_FEATURES or codegen.get_host_cpu_features())
VECTOR, HEIGHT = (64, 8) if _WIDE else (32, 6)  # bytes in a register, and rows in a tile that is two of them wide
ROW_VECTORS = 8  # registers in a tile of one row: enough sums that none waits for its last addition
BITS = 64  # columns whose non-zeros are marked in one word
ROOM = 3 * 2**15  # bytes of stack, for the copies that a product makes

_whole = ir.IntType(64)


class Tile(NamedTuple):
    """Where a tile of `out = a @ panel` lies, in elements."""

    out_start: int
    out_down: int  # the step to the next row
    a_start: int
    a_down: int
    a_across: int  # the step to the next column
    height: int
    depth: int
    width: int
    kept: int  # how many columns of `out` are added to, rather than set


class _Code:
    """Emits instructions for an intrinsic whose first argument is an array."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self.builder, dtype = builder, signature.args[0].dtype
        self.lanes = 8 * VECTOR // dtype.bitwidth
        self.vector = ir.VectorType(context.get_value_type(dtype), self.lanes)
        self.suffix = f"v{self.lanes}f{dtype.bitwidth}"  # LLVM's name for the vector
        self.alignment = ir.IntType(32)(dtype.bitwidth // 8)
        self.arguments = [
            context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value
            for kind, value in zip(signature.args, arguments, strict=True)
        ]

    def call(self, name: str, result: Any, *given: Any) -> Any:
        return call_llvm(self.builder, name, result, *given)

    def at(self, base: Any, index: Any, step: Any) -> Any:
        return self.builder.gep(base, [self.builder.mul(index, step)])

    def register(self, row: Any, v: int = 0) -> Any:
        return self.builder.bitcast(self.builder.gep(row, [_whole(v * self.lanes)]), self.vector.as_pointer())

    def shuffle(self, one: Any, other: Any, places: list[int]) -> Any:
        return self.builder.shuffle_vector(one, other, ir.VectorType(ir.IntType(32), self.lanes)(places))

    def spread(self, value: Any) -> Any:
        return broadcast(self.builder, value, self.lanes)

    def _mask(self, count: Any, v: int) -> Any:
        places = ir.VectorType(ir.IntType(32), self.lanes)(list(range(v * self.lanes, (v + 1) * self.lanes)))
        return self.builder.icmp_signed("<", places, self.spread(self.builder.trunc(count, ir.IntType(32))))

    def _whole_or_part(self, count: Any, vectors: int) -> Any:
        """Two branches, since some processors have no masks, and must imitate them lane by lane."""
        return self.builder.if_else(self.builder.icmp_signed(">=", count, _whole(vectors * self.lanes)))

    def load(self, rows: list[Any], count: Any, vectors: int) -> dict[tuple[int, int], Any]:
        """A variable for each register of rows that have `count` elements, padded with zeros."""
        places = product(range(len(rows)), range(vectors))
        cells = {place: cgutils.alloca_once(self.builder, self.vector) for place in places}
        with self._whole_or_part(count, vectors) as (whole, part):
            with whole:
                for (r, v), cell in cells.items():
                    self.builder.store(self.builder.load(self.register(rows[r], v), align=1), cell)
            with part:
                for (r, v), cell in cells.items():
                    given = self.register(rows[r], v), self.alignment, self._mask(count, v), self.vector(None)
                    self.builder.store(self.call(f"llvm.masked.load.{self.suffix}.p0", self.vector, *given), cell)
        return cells

    def load_one(self, row: Any, count: Any) -> Any:
        return self.builder.load(self.load([row], count, 1)[0, 0])

    def store(self, cells: dict[tuple[int, int], Any], rows: list[Any], count: Any, vectors: int) -> None:
        """The reverse of `load`."""
        with self._whole_or_part(count, vectors) as (whole, part):
            with whole:
                for (r, v), cell in cells.items():
                    self.builder.store(self.builder.load(cell), self.register(rows[r], v), align=1)
            with part:
                for (r, v), cell in cells.items():
                    given = self.builder.load(cell), self.register(rows[r], v), self.alignment, self._mask(count, v)
                    self.call(f"llvm.masked.store.{self.suffix}.p0", ir.VoidType(), *given)


def _emitting(emit: Callable[..., Any]) -> Any:
    def generate(*given: Any) -> Any:
        code = _Code(*given)
        return emit(code, code.builder, *code.arguments)

    return generate


def _tile(n_rows: int, vectors: int) -> Any:
    """An intrinsic `(out, a, panel, tile, steps)` for a `Tile` of up to `n_rows` rows by `vectors` registers.

    The panel is aligned, and its rows are as wide as the tile, or two registers if that is more. The sum runs over
    the panel's first `depth` rows if `steps` is None, or else over those whose bit is set in that word.
    """

    def emit(code: _Code, builder: Any, out: Any, a: Any, panel: Any, numbers: Any, steps: Any) -> None:
        tile = Tile(*cgutils.unpack_tuple(builder, numbers))
        last = builder.sub(tile.height, _whole(1))  # rows past it repeat it, and store the same sums again
        rows = [code.call("llvm.smin.i64", _whole, _whole(r), last) for r in range(n_rows)]
        targets = [code.at(builder.gep(out, [tile.out_start]), row, tile.out_down) for row in rows]
        sources = [code.at(builder.gep(a, [tile.a_start]), row, tile.a_down) for row in rows]
        sums = code.load(targets, tile.kept, vectors)
        marks = cgutils.alloca_once_value(builder, steps) if steps.type == _whole else None
        with cgutils.for_range(builder, builder.ctpop(steps) if marks else tile.depth) as (k, _):
            if marks:  # take the lowest set bit, and clear it
                remaining = builder.load(marks)
                k = builder.cttz(remaining, cgutils.true_bit)
                builder.store(builder.and_(remaining, builder.sub(remaining, _whole(1))), marks)
            line = code.at(panel, k, _whole(max(vectors, 2) * code.lanes))
            right = [builder.load(code.register(line, v)) for v in range(vectors)]
            left = [code.spread(builder.load(code.at(source, k, tile.a_across))) for source in sources]
            for (r, v), total in sums.items():
                added = code.call(f"llvm.fmuladd.{code.suffix}", code.vector, left[r], right[v], builder.load(total))
                builder.store(added, total)
        code.store(sums, targets, tile.width, vectors)

    def typed(_: Any, out: Any, a: Any, panel: Any, numbers: Any, steps: Any) -> Any:
        return types.void(out, a, panel, numbers, steps), _emitting(emit)

    return intrinsic(typed)


narrow_tile, full_tile, row_tile = _tile(HEIGHT, 1), _tile(HEIGHT, 2), _tile(1, ROW_VECTORS)


@intrinsic  # type: ignore[untyped-decorator]
def copy_register(_: Any, out: Any, source: Any, count: Any) -> Any:
    """Fill the first register of `out`, which is aligned, from the first `count` elements of `source`, and zeros."""

    def emit(code: _Code, builder: Any, out: Any, source: Any, count: Any) -> None:
        builder.store(code.load_one(source, count), code.register(out))

    return types.void(out, source, types.int64), _emitting(emit)


@intrinsic  # type: ignore[untyped-decorator]
def transpose_square(_: Any, out: Any, out_down: Any, source: Any, across: Any, height: Any, width: Any) -> Any:
    """Fill a square of registers in `out`, which is aligned, from `width` columns of `height` elements, and zeros."""

    def emit(code: _Code, builder: Any, out: Any, out_down: Any, source: Any, across: Any, *sizes: Any) -> None:
        (height, width), n = sizes, code.lanes
        counts = [builder.select(builder.icmp_signed("<", _whole(j), width), height, _whole(0)) for j in range(n)]
        lines = [code.load_one(code.at(source, _whole(j), across), counts[j]) for j in range(n)]
        zips = [[half + lane // 2 + lane % 2 * n for lane in range(n)] for half in (0, n // 2)]
        for _ in range(n.bit_length() - 1):  # this many perfect shuffles make a transpose
            lines = [code.shuffle(lines[j], lines[j + n // 2], places) for j in range(n // 2) for places in zips]
        for i, line in enumerate(lines):
            builder.store(line, code.register(code.at(out, _whole(i), out_down)))

    return types.void(out, types.int64, source, *[types.int64] * 3), _emitting(emit)


@intrinsic  # type: ignore[untyped-decorator]
def nonzero_bits(_: Any, values: Any) -> Any:
    """A word with a bit set for each of the first `BITS` values that is not zero."""

    def emit(code: _Code, builder: Any, values: Any) -> Any:
        run = ir.VectorType(code.vector.element, BITS)
        loaded = builder.load(builder.bitcast(values, run.as_pointer()), align=VECTOR)
        return builder.bitcast(builder.fcmp_unordered("!=", loaded, run(None)), _whole)

    return types.uint64(values), _emitting(emit)


@intrinsic  # type: ignore[untyped-decorator]
def stack_room(_: Any, like: Any) -> Any:
    """An aligned array of `ROOM` bytes on the caller's stack, which is its thread's own and likely in cache."""

    def generate(context: Any, builder: Any, *_: Any) -> Any:
        room, size = context.make_array(like)(context, builder), like.dtype.bitwidth // 8
        data = cgutils.alloca_once(builder, ir.VectorType(ir.IntType(8), VECTOR), size=ROOM // VECTOR)
        room.data = builder.bitcast(data, room.data.type)
        room.itemsize, room.nitems = _whole(size), _whole(ROOM // size)
        room.shape, room.strides = (cgutils.pack_array(builder, [each]) for each in (room.nitems, room.itemsize))
        return room._getvalue()

    return like(like), generate
