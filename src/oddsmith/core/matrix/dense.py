"""A dense block, and its products.

Those with several outputs go to BLAS, a cache-sized tile at a time. Those with one vector, which is a C-contiguous
array of one column, are kernels that read float32 or float64 values where they lie, and sum in float64.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from oddsmith.core.losses import Loss, evaluate
from oddsmith.core.matrix.vectors import read_only
from oddsmith.native.intrinsics import LANES, add_to, load, prefetch, spread, total
from oddsmith.native.jit import kernel
from oddsmith.support.types import CSR, Array

_TILE_ENTRIES = 2**17
_SMALL_PRODUCT = 10**6  # OpenBLAS multiplies twice as fast up to this many steps, as it skips packing
_GRAM_ROWS = 1024
_CACHED_ENTRIES = 2**15
_STREAMS = 32  # rows or columns that are read side by side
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


class Dense:
    """`values` − `centre`, for float32 or float64 values in either order. The whole array is never copied."""

    def __init__(self, values: Array, centre: Array | None = None) -> None:
        in_lines = values.itemsize in values.strides and min(values.strides) >= 0
        self.values = values if in_lines else values.copy()
        self.centre = centre
        self.n_rows, self.n_columns = values.shape
        self.n_entries = values.size

    def rows(self, start: int, stop: int) -> "Dense":
        return Dense(self.values[start:stop], self.centre)

    def take(self, rows: Array) -> "Dense":
        return Dense(self.values[rows], self.centre)

    def centred(self, centre: Array) -> "Dense":
        return Dense(self.values, centre)

    def full_columns(self) -> Array:
        """Which columns have a stored entry in every row."""
        return np.ones(self.n_columns, dtype=bool)

    def explicit(self) -> Array:
        return self.values if self.centre is None else self.values - self.centre

    def tile_rows(self, n_outputs: int) -> int:
        width = max(self.n_columns, 1)
        if n_outputs == 1:  # a centred tile is a copy, which must stay in cache
            return max(_TILE_ENTRIES * (4 if self.centre is None else 1) // width // 8 * 8, 8)
        rows, small = _TILE_ENTRIES // width, _SMALL_PRODUCT // (width * n_outputs)
        return max(min(rows, small) // 8 * 8, 8) if small >= 32 else 256

    def tile(self, start: int, stop: int, n_outputs: int) -> "Dense":
        """Some rows, centred and ready for the products below. BLAS needs them contiguous and in float64."""
        values = self.values[start:stop]
        if self.centre is not None:
            return Dense(values - self.centre)
        ready = values.dtype.char in "fd" if n_outputs == 1 else values.dtype.char == "d" and values.flags.forc
        return Dense(values if ready else values.astype(np.float64))

    @cached_property
    def lines(self) -> Lines:
        return Lines.of(self.values)

    def add_product(self, weights: Array, scores: Array, squared: bool = False) -> None:
        if weights.shape[1] == 1:
            add_product(self.lines, 0, weights, scores, squared)
        else:
            scores += np.dot(np.square(self.values) if squared else self.values, weights)

    def add_transposed_product(self, slopes: Array, sums: Array, squared: bool = False) -> None:
        if slopes.shape[1] == 1:
            add_transposed_product(self.lines, 0, slopes, sums, squared)
        else:
            sums += np.dot((np.square(self.values) if squared else self.values).T, slopes)

    def add_projection(self, rows: Array, projection: CSR, span: slice, out: Array) -> None:
        """out += X[rows] projection[span]."""
        part = projection[span]
        used = np.flatnonzero(np.diff(part.indptr))
        centre = 0.0 if self.centre is None else self.centre[used]
        out += (self.values[np.ix_(rows, used)] - centre) @ part[used]

    def quadratic_forms(self, form: Array) -> Array:
        """xᵀ form x for each row of a tile."""
        return np.einsum("ij,ij->i", np.dot(self.values, form), self.values)

    def gram(self, rows: Array, weights: Array, dtype: type) -> Array:
        """Σ weight · x xᵀ over `rows`, where x is a row with a 1 appended."""
        values, weights = read_only(self.values), read_only(weights)
        centre = read_only(np.zeros(self.n_columns) if self.centre is None else self.centre)
        total: Array = np.zeros((self.n_columns + 1,) * 2, dtype)
        buffer: Array = np.empty((min(len(rows), _GRAM_ROWS), self.n_columns + 1), dtype)
        for start in range(0, len(rows), _GRAM_ROWS):
            chunk = slice(start, start + _GRAM_ROWS)
            scaled = buffer[: len(rows[chunk])]
            _gather_scaled(values, centre, rows[chunk], weights[chunk], scaled)
            total += np.dot(scaled.T, scaled)
        return total


@kernel
def _gather_scaled(values: Array, centre: Array, rows: Array, weights: Array, out: Array) -> None:
    for position in range(len(rows)):
        row, scaled, scale = values[rows[position]], out[position], np.sqrt(weights[position])
        for column in range(len(centre)):
            scaled[column] = (row[column] - centre[column]) * scale
        scaled[-1] = scale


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
def sweep_lines(
    lines: Lines,
    loss: Loss,
    weights: Array,
    scores: Array,
    labels: tuple[Array, Array],
    slopes: Array,
    sums: Array,
) -> float:
    """The product, the loss and the transposed product, a few cached rows at a time. Returns the summed loss."""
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
