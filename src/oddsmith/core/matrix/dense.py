"""A dense block. Its products with several outputs go to BLAS, a cache-sized tile at a time."""

from functools import cached_property

import numpy as np

from oddsmith.core.matrix.matvec import Lines, add_product, add_transposed_product
from oddsmith.core.matrix.vectors import read_only
from oddsmith.native.jit import kernel
from oddsmith.support.types import CSR, Array

_TILE_ENTRIES = 2**17
_SMALL_PRODUCT = 10**6  # OpenBLAS multiplies twice as fast up to this many steps, as it skips packing
_GRAM_ROWS = 1024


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
