"""The matrix product, for matrices the size of a batch.

Most of a network's left operands are half zeros or more: ReLU units, their slopes, images, one-hot columns. Those are
multiplied a row at a time, by their non-zeros alone, against a panel of the right operand that stays in the nearest
cache. Others are read where they lie, several rows at a time. Both ways add the same terms in the same order.
"""

from typing import Any

import numpy as np

from oddsmith.autodiff.program import Task
from oddsmith.core import registers
from oddsmith.core.jit import kernel
from oddsmith.core.prefetch import prefetch
from oddsmith.core.registers import BITS, HEIGHT, ROW_VECTORS, VECTOR
from oddsmith.core.types import Array

DEPTH = 512  # rows of a panel for tiles; it must fit in `registers.ROOM`
ROW_COST, ENTRY_COST = 1.2, 9.5  # in multiplications of a register, for each column of a row and for each non-zero

Strided = tuple[Array, int, int]  # the memory from a matrix's first element on; the steps to the next row and column


def product_task(out: Array, a: Array, b: Array, rows: slice, inner: slice, columns: slice) -> Task:
    """out[rows, columns] = a[rows, inner] @ b[inner, columns]. The operands are contiguous, in either order."""
    assert out.shape == (len(a), b.shape[1]) and a.shape[1] == len(b) and a.dtype == b.dtype == out.dtype
    sizes = *a[rows, inner].shape, out[rows, columns].shape[1]
    parts = _strided(out, rows, columns), _strided(a, rows, inner), _strided(b, inner, columns)
    return Task(_multiply, (*parts, sizes))


def _strided(matrix: Array, rows: slice, columns: slice) -> Strided:
    assert matrix.flags.forc
    down, across = (matrix.shape[1], 1) if matrix.flags.c_contiguous else (1, len(matrix))
    return matrix.ravel("K")[(rows.start or 0) * down + (columns.start or 0) * across :], down, across


@kernel(inline=True, borrow=True)
def _from(matrix: Strided, row: int, column: int) -> Strided:
    values, down, across = matrix
    return values[np.uint64(row * down + column * across) :], down, across


@kernel(borrow=True)
def _pack(packed: Array, span: int, matrix: Strided, height: int, width: int) -> None:
    """Copy a block into rows of `span`, padded with zeros."""
    lanes = VECTOR // packed.itemsize
    if matrix[2] == 1:
        for i in range(height):
            for j in range(0, span, lanes):
                registers.copy_register(packed[np.uint64(i * span + j) :], _from(matrix, i, j)[0], width - j)
    else:
        for j in range(0, span, lanes):
            for i in range(0, height, lanes):
                square, (source, _, across) = packed[np.uint64(i * span + j) :], _from(matrix, i, j)
                registers.transpose_square(square, span, source, across, height - i, width - j)


@kernel(inline=True, borrow=True)
def _repays_skipping(a: Strided, n_rows: int, depth: int, n_columns: int) -> bool:
    """Judged on a sample of the left operand."""
    registers_wide, found = -(-n_columns * a[0].itemsize // VECTOR), 0
    if registers_wide <= 2:
        return False
    for draw in range(64):
        found += _from(a, draw * n_rows // 64, draw * 37 % 64 * depth // 64)[0][0] != 0
    return -(-registers_wide // ROW_VECTORS) * (ROW_COST + ENTRY_COST * found / 64) < registers_wide


@kernel(borrow=True)
def _multiply(task: Any, turn: int) -> None:
    out, a, b, sizes = task[0]
    room = registers.stack_room(out[0])
    if _repays_skipping(a, *sizes):
        _by_rows(out, a, b, sizes, room)
    else:
        _by_tiles(out, a, b, sizes, room)


@kernel(inline=True, borrow=True)
def _by_tiles(out: Strided, a: Strided, b: Strided, sizes: tuple[int, int, int], panel: Array) -> None:
    (n_rows, n_inner, n_columns), span = sizes, 2 * VECTOR // panel.itemsize
    for inner in range(0, n_inner, DEPTH):
        for column in range(0, n_columns, span):
            depth, width = min(DEPTH, n_inner - inner), min(span, n_columns - column)
            _pack(panel, span, _from(b, inner, column), depth, width)
            for row in range(0, n_rows, HEIGHT):
                places = row * out[1] + column, out[1], row * a[1] + inner * a[2], a[1], a[2]
                numbers = places + (n_rows - row, depth, width, width if inner else 0)  # noqa: RUF005
                if 2 * width > span:
                    registers.full_tile(out[0], a[0], panel, numbers, None)
                else:
                    registers.narrow_tile(out[0], a[0], panel, numbers, None)


@kernel(inline=True, borrow=True)
def _by_rows(out: Strided, a: Strided, b: Strided, sizes: tuple[int, int, int], room: Array) -> None:
    (n_rows, n_inner, n_columns), span = sizes, ROW_VECTORS * VECTOR // room.itemsize
    panel, band = room, room[BITS * span :]  # copies from the right operand and from the left
    for top in range(0, n_rows, len(band) // BITS):
        for inner in range(0, n_inner, BITS):
            height, depth = min(len(band) // BITS, n_rows - top), min(BITS, n_inner - inner)
            _pack(band, BITS, _from(a, top, inner), height, depth)
            for column in range(0, n_columns, span):
                width = min(span, n_columns - column)
                _pack(panel, span, _from(b, inner, column), depth, width)
                marks = registers.nonzero_bits(band)
                for row in range(height):
                    # Knowing the next row's steps early lets the processor recover from a wrong guess at their number.
                    steps, marks = marks, registers.nonzero_bits(band[np.uint64(min(row + 1, height - 1) * BITS) :])
                    place = (top + row) * out[1] + column
                    for ahead in range(0, span, 64 // room.itemsize):
                        prefetch(out[0], place + 2 * out[1] + ahead)
                    numbers = place, 0, row * BITS, 0, 1, 1, depth, width, width if inner else 0
                    registers.row_tile(out[0], band, panel, numbers, steps)
