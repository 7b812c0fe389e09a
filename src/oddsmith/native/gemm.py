"""The micro-kernels of a matrix product, which work on whole vector registers.

Numba's vectoriser cannot keep a tile of sums in registers, or transpose one, so these few loops are written in LLVM's
portable vector instructions. All arrays are flat, and of one floating-point type.
"""

from functools import partial
from itertools import product
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from oddsmith.native import emit
from oddsmith.native.emit import INT64, on_addresses

VECTOR = 64 if emit.target_has("avx512f") else 32  # bytes in a register
HEIGHT = 8 if VECTOR == 64 else 6  # rows in a tile that is two registers wide
ROW_VECTORS = 8  # registers in a tile of one row: enough sums that none waits for its last addition
BITS = 64  # columns whose non-zeros are marked in one word
ROOM = 3 * 2**15  # bytes of stack, for the copies that a product makes


class RegisterTile(NamedTuple):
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


class _Registers:
    """Moves rows of one floating-point type between memory and vector registers."""

    def __init__(self, builder: Any, dtype: Any) -> None:
        self.builder, self.lanes = builder, 8 * VECTOR // dtype.bitwidth

    def at(self, base: Any, index: Any, step: Any) -> Any:
        """The address of `base[index * step]`."""
        return self.builder.gep(base, [self.builder.mul(index, step)])

    def address(self, row: Any, v: int) -> Any:
        """Where register `v` of a row begins."""
        return self.builder.gep(row, [INT64(v * self.lanes)])

    def _mask(self, count: Any, v: int) -> Any:
        return emit.lanes_below(self.builder, count, self.lanes, first=v * self.lanes)

    def _whole_or_part(self, count: Any, vectors: int) -> Any:
        """Two branches, since some processors have no masks, and must imitate them lane by lane."""
        return self.builder.if_else(self.builder.icmp_signed(">=", count, INT64(vectors * self.lanes)))

    def load(self, rows: list[Any], count: Any, vectors: int) -> dict[tuple[int, int], Any]:
        """A variable for each register of rows that have `count` elements, padded with zeros."""
        builder, vector = self.builder, ir.VectorType(rows[0].type.pointee, self.lanes)
        cells = {place: cgutils.alloca_once(builder, vector) for place in product(range(len(rows)), range(vectors))}
        with self._whole_or_part(count, vectors) as (whole, part):
            with whole:
                for (r, v), cell in cells.items():
                    builder.store(emit.load_vector(builder, self.address(rows[r], v), self.lanes), cell)
            with part:
                for (r, v), cell in cells.items():
                    builder.store(emit.masked_load(builder, self.address(rows[r], v), self._mask(count, v)), cell)
        return cells

    def load_one(self, row: Any, count: Any) -> Any:
        return self.builder.load(self.load([row], count, 1)[0, 0])

    def store(self, cells: dict[tuple[int, int], Any], rows: list[Any], count: Any, vectors: int) -> None:
        """The reverse of `load`."""
        builder = self.builder
        with self._whole_or_part(count, vectors) as (whole, part):
            with whole:
                for (r, v), cell in cells.items():
                    emit.store_vector(builder, builder.load(cell), self.address(rows[r], v))
            with part:
                for (r, v), cell in cells.items():
                    emit.masked_store(builder, builder.load(cell), self.address(rows[r], v), self._mask(count, v))


def _micro_kernel(n_rows: int, vectors: int) -> Any:
    """An intrinsic `(out, a, panel, tile, steps)` for a `RegisterTile` of up to `n_rows` rows by `vectors` registers.

    The panel is aligned, and its rows are as wide as the tile, or two registers if that is more. The sum runs over
    the panel's first `depth` rows if `steps` is None, or else over those whose bit is set in that word.
    """

    def generate(dtype: Any, builder: Any, out: Any, a: Any, panel: Any, numbers: Any, steps: Any) -> None:
        registers, tile = _Registers(builder, dtype), RegisterTile(*cgutils.unpack_tuple(builder, numbers))
        at, lanes = registers.at, registers.lanes
        last = builder.sub(tile.height, INT64(1))  # rows past it repeat it, and store the same sums again
        rows = [emit.call_llvm(builder, "llvm.smin.i64", INT64, INT64(r), last) for r in range(n_rows)]
        targets = [at(builder.gep(out, [tile.out_start]), row, tile.out_down) for row in rows]
        sources = [at(builder.gep(a, [tile.a_start]), row, tile.a_down) for row in rows]
        sums = registers.load(targets, tile.kept, vectors)
        marks = cgutils.alloca_once_value(builder, steps) if steps.type == INT64 else None
        with cgutils.for_range(builder, builder.ctpop(steps) if marks else tile.depth) as (k, _):
            if marks:  # take the lowest set bit, and clear it
                remaining = builder.load(marks)
                k = builder.cttz(remaining, cgutils.true_bit)
                builder.store(builder.and_(remaining, builder.sub(remaining, INT64(1))), marks)
            line = at(panel, k, INT64(max(vectors, 2) * lanes))
            right = [emit.load_vector(builder, registers.address(line, v), lanes, VECTOR) for v in range(vectors)]
            left = [emit.broadcast(builder, builder.load(at(source, k, tile.a_across)), lanes) for source in sources]
            for (r, v), total in sums.items():
                builder.store(emit.multiply_add(builder, left[r], right[v], builder.load(total)), total)
        registers.store(sums, targets, tile.width, vectors)

    def typed(_: Any, out: Any, a: Any, panel: Any, numbers: Any, steps: Any) -> Any:
        return types.void(out, a, panel, numbers, steps), on_addresses(partial(generate, out.dtype))

    return intrinsic(typed)


narrow_tile = _micro_kernel(HEIGHT, 1)
full_tile = _micro_kernel(HEIGHT, 2)
row_tile = _micro_kernel(1, ROW_VECTORS)


@intrinsic  # type: ignore[untyped-decorator]
def copy_register(_: Any, out: Any, source: Any, count: Any) -> Any:
    """Fill the first register of `out`, which is aligned, from the first `count` elements of `source`, and zeros."""
    dtype = out.dtype

    def generate(builder: Any, out: Any, source: Any, count: Any) -> None:
        emit.store_vector(builder, _Registers(builder, dtype).load_one(source, count), out, VECTOR)

    return types.void(out, source, types.int64), on_addresses(generate)


@intrinsic  # type: ignore[untyped-decorator]
def transpose_square(_: Any, out: Any, out_down: Any, source: Any, across: Any, height: Any, width: Any) -> Any:
    """Fill a square of registers in `out`, which is aligned, from `width` columns of `height` elements, and zeros."""
    dtype = out.dtype

    def generate(builder: Any, out: Any, out_down: Any, source: Any, across: Any, height: Any, width: Any) -> None:
        registers = _Registers(builder, dtype)
        n, half = registers.lanes, registers.lanes // 2
        counts = [builder.select(builder.icmp_signed("<", INT64(j), width), height, INT64(0)) for j in range(n)]
        lines = [registers.load_one(registers.at(source, INT64(j), across), counts[j]) for j in range(n)]
        zips = [[first + lane // 2 + lane % 2 * n for lane in range(n)] for first in (0, half)]
        for _ in range(n.bit_length() - 1):  # this many perfect shuffles make a transpose
            lines = [emit.shuffle(builder, lines[j], lines[j + half], lanes) for j in range(half) for lanes in zips]
        for i, line in enumerate(lines):
            emit.store_vector(builder, line, registers.at(out, INT64(i), out_down), VECTOR)

    return types.void(out, types.int64, source, *[types.int64] * 3), on_addresses(generate)


@intrinsic  # type: ignore[untyped-decorator]
def nonzero_bits(_: Any, values: Any) -> Any:
    """A word with a bit set for each of the first `BITS` values that is not zero. The values are aligned."""

    def generate(builder: Any, values: Any) -> Any:
        loaded = emit.load_vector(builder, values, BITS, VECTOR)
        return builder.bitcast(builder.fcmp_unordered("!=", loaded, loaded.type(None)), INT64)

    return types.uint64(values), on_addresses(generate)


@intrinsic  # type: ignore[untyped-decorator]
def stack_room(_: Any, like: Any) -> Any:
    """An aligned array of `ROOM` bytes on the caller's stack, which is its thread's own and likely in cache."""

    def generate(context: Any, builder: Any, *_: Any) -> Any:
        room, size = context.make_array(like)(context, builder), like.dtype.bitwidth // 8
        data = cgutils.alloca_once(builder, ir.VectorType(ir.IntType(8), VECTOR), size=ROOM // VECTOR)
        room.data = builder.bitcast(data, room.data.type)
        room.itemsize, room.nitems = INT64(size), INT64(ROOM // size)
        room.shape, room.strides = (cgutils.pack_array(builder, [each]) for each in (room.nitems, room.itemsize))
        return room._getvalue()

    return like(like), generate
