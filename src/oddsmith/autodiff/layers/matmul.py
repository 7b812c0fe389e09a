"""The matrix product, for matrices the size of a batch.

Most of a network's left operands are half zeros or more: ReLU units, their slopes, images, one-hot columns. Those are
multiplied a row at a time, by their non-zeros alone, against a panel of the right operand that stays in the nearest
cache. Others are read where they lie, several rows at a time. Both ways add the same terms in the same order,
except that a skipped zero times an infinity is 0, and not NaN.
"""

from typing import Any, NamedTuple

import numpy as np

from oddsmith.native import gemm
from oddsmith.native.gemm import BITS, HEIGHT, ROW_VECTORS, VECTOR, RegisterTile
from oddsmith.native.jit import kernel
from oddsmith.native.program import Task
from oddsmith.support.types import Array

DEPTH = 512  # rows of a panel for tiles; it must fit in `gemm.ROOM`
# What skipping zeros costs, in multiplications of a register: for each column of a row, and for each non-zero.
ROW_COST, ENTRY_COST = 1.2, 9.5
SAMPLE = 64  # entries by which the left operand's share of zeros is judged


class Strided(NamedTuple):
    values: Array  # the memory from a matrix's first element on
    down: int  # the step to the next row
    across: int  # the step to the next column


def product_task(out: Array, a: Array, b: Array, rows: slice, inner: slice, columns: slice) -> Task:
    """out[rows, columns] = a[rows, inner] @ b[inner, columns]. The operands are contiguous, in either order."""
    assert out.shape == (len(a), b.shape[1]) and a.shape[1] == len(b) and a.dtype == b.dtype == out.dtype
    sizes = *a[rows, inner].shape, out[rows, columns].shape[1]
    parts = _strided(out, rows, columns), _strided(a, rows, inner), _strided(b, inner, columns)
    return Task(_multiply, (*parts, sizes))


def _strided(matrix: Array, rows: slice, columns: slice) -> Strided:
    assert matrix.flags.forc
    down, across = (matrix.shape[1], 1) if matrix.flags.c_contiguous else (1, len(matrix))
    first = (rows.start or 0) * down + (columns.start or 0) * across
    return Strided(matrix.ravel("K")[first:], down, across)


@kernel(inline=True, borrow=True)
def _from(matrix: Strided, row: int, column: int) -> Strided:
    """`matrix[row:, column:]`."""
    values, down, across = matrix
    return Strided(values[np.uint64(row * down + column * across) :], down, across)


@kernel(borrow=True)
def _pack(packed: Array, span: int | np.int64, matrix: Strided, height: int, width: int) -> None:
    """Copy a block into rows of `span`, padded with zeros."""
    lanes = VECTOR // packed.itemsize
    if matrix.across == 1:
        for i in range(height):
            for j in range(0, span, lanes):
                gemm.copy_register(packed[np.uint64(i * span + j) :], _from(matrix, i, j).values, width - j)
    else:
        for j in range(0, span, lanes):
            for i in range(0, height, lanes):
                square, source = packed[np.uint64(i * span + j) :], _from(matrix, i, j).values
                gemm.transpose_square(square, span, source, matrix.across, height - i, width - j)


@kernel(inline=True, borrow=True)
def _repays_skipping(a: Strided, n_rows: int, depth: int, n_columns: int) -> bool:
    """Whether `a` seems to have so many zeros that skipping them is quicker."""
    registers_wide = -(-n_columns * a.values.itemsize // VECTOR)
    if registers_wide <= 2:
        return False
    nonzeros = 0
    for draw in range(SAMPLE):
        scattered = draw * 37 % SAMPLE  # so that the sample is not the diagonal
        nonzeros += _from(a, draw * n_rows // SAMPLE, scattered * depth // SAMPLE).values[0] != 0
    return -(-registers_wide // ROW_VECTORS) * (ROW_COST + ENTRY_COST * nonzeros / SAMPLE) < registers_wide


@kernel(borrow=True)
def _multiply(task: Any, turn: int) -> None:
    out, a, b, sizes = task[0]
    room = gemm.stack_room(out.values)
    if _repays_skipping(a, *sizes):
        _multiply_by_rows(out, a, b, room, *sizes)
    else:
        _multiply_by_tiles(out, a, b, room, *sizes)


@kernel(inline=True, borrow=True)
def _multiply_by_tiles(
    out: Strided, a: Strided, b: Strided, panel: Array, n_rows: int, n_inner: int, n_columns: int
) -> None:
    span = 2 * VECTOR // panel.itemsize
    for inner in range(0, n_inner, DEPTH):
        for column in range(0, n_columns, span):
            depth, width = min(DEPTH, n_inner - inner), min(span, n_columns - column)
            kept = width if inner else 0
            _pack(panel, span, _from(b, inner, column), depth, width)
            for row in range(0, n_rows, HEIGHT):
                out_start, a_start = row * out.down + column, row * a.down + inner * a.across
                tile = RegisterTile(out_start, out.down, a_start, a.down, a.across, n_rows - row, depth, width, kept)
                if 2 * width > span:
                    gemm.full_tile(out.values, a.values, panel, tile, None)
                else:
                    gemm.narrow_tile(out.values, a.values, panel, tile, None)


@kernel(inline=True, borrow=True)
def _multiply_by_rows(
    out: Strided, a: Strided, b: Strided, room: Array, n_rows: int, n_inner: int, n_columns: int
) -> None:
    span = ROW_VECTORS * VECTOR // room.itemsize
    panel, band = room, room[BITS * span :]  # copies from the right operand and from the left
    band_rows = len(band) // BITS
    for top in range(0, n_rows, band_rows):
        for inner in range(0, n_inner, BITS):
            height, depth = min(band_rows, n_rows - top), min(BITS, n_inner - inner)
            _pack(band, np.int64(BITS), _from(a, top, inner), height, depth)  # a literal would compile it again
            for column in range(0, n_columns, span):
                width = min(span, n_columns - column)
                kept = width if inner else 0
                _pack(panel, span, _from(b, inner, column), depth, width)
                for row in range(height):
                    tile = RegisterTile(
                        (top + row) * out.down + column, out.down, row * BITS, BITS, 1, 1, depth, width, kept
                    )
                    steps = gemm.nonzero_bits(band[np.uint64(tile.a_start) :])
                    gemm.row_tile(out.values, band, panel, tile, steps)
