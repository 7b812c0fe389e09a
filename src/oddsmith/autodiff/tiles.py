"""The matrix product, for matrices the size of a batch.

BLAS copies both operands into its own layout first, which at this size takes a sixth of the time. Here the left one is
read where it lies, and its runs of zeros, as in images and one-hot columns, are skipped.
"""

from typing import Any

import numpy as np

from oddsmith.autodiff.program import Task
from oddsmith.core.jit import kernel
from oddsmith.core.registers import HEIGHT, VECTOR, full_tile, narrow_tile
from oddsmith.core.types import Array

WORTH_SKIPPING = 0.15  # the share of a tile's columns that must be zero to repay the search for them
DEPTH = 512  # rows of the right operand that are copied together


def product_task(out: Array, a: Array, b: Array, rows: slice, inner: slice, columns: slice) -> Task:
    """out[rows, columns] = a[rows, inner] @ b[inner, columns]. The operands are contiguous, in either order."""
    assert out.shape == (len(a), b.shape[1]) and a.shape[1] == len(b) and a.dtype == b.dtype == out.dtype
    sizes = *a[rows, inner].shape, out[rows, columns].shape[1]
    room = np.empty((min(sizes[1], DEPTH) * 2 + 1) * VECTOR, np.uint8)
    panel = room[-room.ctypes.data % VECTOR :][: len(room) - VECTOR].view(out.dtype)
    parts = _strided(out, rows, columns), _strided(a, rows, inner), _strided(b, inner, columns)
    counts = np.empty(sizes[0] // HEIGHT, np.int64)
    steps = np.empty((len(counts) + 1, min(sizes[1], DEPTH)), np.uint16)
    steps[-1] = np.arange(steps.shape[1])  # for the tiles that skip nothing
    return Task(_multiply, (*parts, sizes, panel, steps, counts))


def _strided(matrix: Array, rows: slice, columns: slice) -> tuple[Array, int, int]:
    """The memory from a block's first element on, and the steps to the next row and the next column."""
    assert matrix.flags.forc
    down, across = (matrix.shape[1], 1) if matrix.flags.c_contiguous else (1, len(matrix))
    return matrix.ravel("K")[(rows.start or 0) * down + (columns.start or 0) * across :], down, across


@kernel(borrow=True)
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


@kernel(borrow=True)
def _list_steps(steps: Array, a: Array, down: int, across: int, depth: int) -> int:
    """List the columns in which one of a tile's rows is not zero, and return their number."""
    if across == 1:
        for k in range(depth):
            used = False
            for row in range(HEIGHT):
                used |= a[np.uint64(row * down + k)] != 0
            steps[np.uint64(k)] = used
    else:
        for k in range(depth):
            used = False
            for row in range(HEIGHT):
                used |= a[np.uint64(row + k * across)] != 0
            steps[np.uint64(k)] = used
    count = 0
    for k in range(depth):
        step = steps[np.uint64(k)]
        steps[np.uint64(count)] = k
        count += step
    return count


@kernel(borrow=True)
def _plan_skips(steps: Array, counts: Array, a: Array, down: int, across: int, depth: int) -> int:
    """Fill in each whole tile's steps, and return how many tiles have them: none if the first has few zeros."""
    for tile in range(len(counts)):
        counts[tile] = _list_steps(steps[tile], a[tile * HEIGHT * down :], down, across, depth)
        if counts[0] > (1 - WORTH_SKIPPING) * depth:
            return 0
    return len(counts)


@kernel(borrow=True)
def _multiply(task: Any, turn: int) -> None:
    (out, out_down, _), (a, a_down, a_across), (b, b_down, b_across), sizes, panel, steps, counts = task[0]
    n_rows, n_inner, n_columns = sizes
    span = 2 * VECTOR // out.itemsize
    for inner in range(0, n_inner, DEPTH):
        depth = min(DEPTH, n_inner - inner)
        planned = _plan_skips(steps, counts, a[inner * a_across :], a_down, a_across, depth)
        for column in range(0, n_columns, span):
            width = min(span, n_columns - column)
            _copy_panel(panel, b[inner * b_down + column * b_across :], b_down, b_across, depth, width, span)
            for tile, row in enumerate(range(0, n_rows, HEIGHT)):
                listed, count = (steps[tile], counts[tile]) if tile < planned else (steps[-1], depth)
                places = row * out_down + column, out_down, row * a_down + inner * a_across, a_down, a_across
                numbers = places + (n_rows - row, count, width, width if inner else 0)  # noqa: RUF005
                if 2 * width > span:
                    full_tile(out, a, panel, numbers, listed)
                else:
                    narrow_tile(out, a, panel, numbers, listed)
