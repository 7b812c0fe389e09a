"""Products of a dense array with one vector, which is a C-contiguous array of one column.

They read float32 or float64 values where they lie, and sum in float64.
"""

from typing import NamedTuple

import numpy as np

from oddsmith.core.losses import Loss, evaluate
from oddsmith.core.matrix.vectors import read_only
from oddsmith.native.intrinsics import LANES, add_to, load, prefetch, spread, total
from oddsmith.native.jit import kernel
from oddsmith.support.types import Array

_CACHED_ENTRIES = 2**15
_STREAMS = 32  # lines read side by side
_COLUMN_HEIGHT = 256


class Lines(NamedTuple):
    """An array as its contiguous runs: rows in C order, or columns in Fortran order."""

    values: Array  # flat
    step: int  # from one line to the next
    are_rows: bool
    height: int  # rows that stay in cache from one product to the next
    ahead: int  # how far from an entry lies the one to fetch meanwhile

    @staticmethod
    def of(array: Array) -> "Lines":
        """Rows or columns of `array` must be contiguous, and no stride negative."""
        n_rows, n_columns = array.shape
        down, across = array.strides[0] // array.itemsize, array.strides[1] // array.itemsize
        if array.flags.forc:
            values = array.ravel("K")
        else:
            reach = (n_rows - 1) * down + (n_columns - 1) * across + 1
            values = np.lib.stride_tricks.as_strided(array, [reach], [array.itemsize])
        if across != 1:
            return Lines(read_only(values), across, are_rows=False, height=_COLUMN_HEIGHT, ahead=_COLUMN_HEIGHT)
        height = max(min(_CACHED_ENTRIES // (n_columns + 1), 64), 8)
        return Lines(read_only(values), down, are_rows=True, height=height, ahead=min(height * down, _CACHED_ENTRIES))


@kernel(borrow=True)
def add_product(lines: Lines, first_row: int, weights: Array, scores: Array, squared: bool) -> None:
    """scores += X weights, over as many rows as there are scores."""
    if lines.are_rows:
        _add_dots(lines, first_row * lines.step, weights, scores, squared)
    else:
        _add_multiples(lines, first_row, weights, scores, squared)


@kernel(borrow=True)
def add_transposed_product(lines: Lines, first_row: int, slopes: Array, sums: Array, squared: bool) -> None:
    """sums += Xᵀ slopes."""
    if lines.are_rows:
        _add_multiples(lines, first_row * lines.step, slopes, sums, squared)
    else:
        _add_dots(lines, first_row, slopes, sums, squared)


@kernel(borrow=True)
def sweep(
    lines: Lines,
    loss: Loss,
    weights: Array,
    scores: Array,
    labels: tuple[Array, Array],
    slopes: Array,
    sums: Array,
) -> float:
    """The product, the loss and the transposed product, on so few rows at a time that memory is never left idle."""
    targets, row_weights = labels
    value = 0.0
    squared = bool(0)  # a literal False would compile the products a second time
    for start in range(0, len(scores), lines.height):
        rows = slice(start, start + lines.height)
        add_product(lines, start, weights, scores[rows], squared)
        value += evaluate(loss, scores[rows], targets[rows], row_weights[rows], slopes[rows])
        add_transposed_product(lines, start, slopes[rows], sums, squared)
    return value


@kernel(borrow=True)
def _add_dots(lines: Lines, origin: int, vector: Array, out: Array, squared: bool) -> None:
    """Add each line's dot product with `vector` to its place in `out`."""
    whole = len(vector) // LANES * LANES
    rest = len(vector) - whole
    last = load(vector, whole, rest)
    for line in range(len(out)):
        start, sums = origin + line * lines.step, spread(0.0)
        for at in range(0, whole, LANES):
            prefetch(lines.values, start + at + lines.ahead)
            entries = load(lines.values, start + at, LANES)
            sums += (entries * entries if squared else entries) * load(vector, at, LANES)
        prefetch(lines.values, start + whole + lines.ahead)
        entries = load(lines.values, start + whole, rest)
        out[line, 0] += total(sums + (entries * entries if squared else entries) * last)


@kernel(borrow=True)
def _add_multiples(lines: Lines, origin: int, factors: Array, out: Array, squared: bool) -> None:
    """Add each line, times its factor, to `out`."""
    for top in range(0, len(factors), _STREAMS):
        for at in range(0, len(out), LANES):
            count, sums = len(out) - at, spread(0.0)
            for line in range(top, min(top + _STREAMS, len(factors))):
                start = origin + line * lines.step + at
                prefetch(lines.values, start + lines.ahead + LANES // 2)  # the half that `_add_dots` leaves
                entries = load(lines.values, start, count)
                sums += (entries * entries if squared else entries) * spread(factors[np.uint64(line), 0])
            add_to(out, at, count, sums)
