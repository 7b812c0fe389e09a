"""A block of compressed sparse rows: words, category levels, hats. Indices are unsigned, which spares a sign test."""

from typing import Any, NamedTuple

import numpy as np

from oddsmith.core.matrix.vectors import aligned, read_only
from oddsmith.native.intrinsics import LANES, add_to, load, spread
from oddsmith.native.jit import kernel
from oddsmith.support.types import CSR, Array

_TILE_ENTRIES = 2**18
_REVISITS = 16  # entries per column from which sums are padded to whole vectors, as partial stores are slow to reload


class CSRView(NamedTuple):
    """Compressed sparse rows, as kernels read them. Row i's entries are from `starts[i]` up to `starts[i + 1]`."""

    starts: Array  # uint64
    columns: Array  # uint32
    values: Array


class Sparse:
    """A view of a well-formed CSR matrix of float32 or float64 values. A row's columns may be in any order."""

    def __init__(self, matrix: CSR) -> None:
        self.values = read_only(matrix.data)
        self.columns = read_only(matrix.indices.astype(np.int32, copy=False).view(np.uint32))
        self.starts = matrix.indptr.astype(np.uint64)
        self.n_columns = matrix.shape[1]

    @property
    def n_rows(self) -> int:
        return len(self.starts) - 1

    @property
    def n_entries(self) -> int:
        return int(self.starts[-1] - self.starts[0])

    @property
    def view(self) -> CSRView:
        return CSRView(self.starts, self.columns, self.values)

    @property
    def _stored(self) -> slice:
        return slice(int(self.starts[0]), int(self.starts[-1]))

    def _with(self, starts: Array, columns: Array, values: Array) -> "Sparse":
        other = object.__new__(Sparse)
        other.starts, other.columns, other.values, other.n_columns = starts, columns, values, self.n_columns
        return other

    def rows(self, start: int, stop: int) -> "Sparse":
        return self._with(self.starts[start : stop + 1], self.columns, self.values)

    def tile(self, start: int, stop: int, n_outputs: int) -> "Sparse":
        return self.rows(start, stop)

    def take(self, rows: Array) -> "Sparse":
        firsts = self.starts[:-1][rows]
        starts = np.zeros(len(firsts) + 1, np.uint64)
        np.cumsum(self.starts[1:][rows] - firsts, out=starts[1:])
        columns, values = np.empty(starts[-1], np.uint32), np.empty(starts[-1], self.values.dtype)
        _copy_rows(firsts, self.columns, self.values, starts, columns, values)
        return self._with(starts, read_only(columns), read_only(values))

    def centred(self, centre: Array) -> "Sparse":
        """Only full columns may have a centre. This copies the values."""
        return self._with(self.starts, self.columns, read_only(self.values - centre[self.columns]))

    def full_columns(self) -> Array:
        """Which columns have a stored entry in every row."""
        return np.bincount(self.columns[self._stored].view(np.int32), minlength=self.n_columns) == self.n_rows

    def explicit(self) -> CSR:
        from scipy.sparse import csr_array

        starts = (self.starts - self.starts[0]).astype(np.int32 if self.n_entries < 2**31 else np.int64)
        parts = self.values[self._stored], self.columns[self._stored].view(np.int32), starts
        return csr_array(parts, shape=(self.n_rows, self.n_columns))

    def tile_rows(self, n_outputs: int) -> int:
        return _TILE_ENTRIES * self.n_rows // max(self.n_entries, 1) + 1

    def _squared(self) -> CSRView:
        """With each entry squared. It copies the values, so it is for a tile."""
        squares = read_only(np.square(self.values[self._stored], dtype=np.float64))
        return CSRView(self.starts - self.starts[0], self.columns[self._stored], squares)

    def add_product(self, weights: Array, scores: Array, squared: bool = False) -> None:
        rows = self._squared() if squared else self.view
        if weights.shape[1] == 1:
            _add_dots(rows, weights.ravel(), scores.ravel())
        else:
            _add_product(rows, weights, scores)

    def add_transposed_product(self, slopes: Array, sums: Array, squared: bool = False) -> None:
        rows = self._squared() if squared else self.view
        if slopes.shape[1] == 1:
            _add_rows(rows, slopes.ravel(), sums.ravel())
        elif self.n_entries > _REVISITS * self.n_columns:
            padded = aligned((self.n_columns, -(-slopes.shape[1] // LANES) * LANES), np.float64, np.zeros)
            _add_transposed_product(rows, slopes, padded)
            sums += padded[:, : slopes.shape[1]]
        else:
            _add_transposed_product(rows, slopes, sums)

    def add_projection(self, rows: Array, projection: CSR, span: slice, out: Array) -> None:
        """out += X[rows] projection[span]."""
        other = Sparse(projection).rows(span.start, span.stop)
        _add_projection(self.view, rows, other.view, out)

    def quadratic_forms(self, form: Array) -> Array:
        """xᵀ form x for each row, for a symmetric form."""
        return _quadratic_forms(self.view, form)

    def gram(self, rows: Array, weights: Array, dtype: type) -> Array:
        """Σ weight · x xᵀ over `rows`, where x is a row with a 1 appended. Always in float64, which costs no more."""
        half = np.zeros((self.n_columns + 1,) * 2)
        _add_half_gram(self.view, rows, weights, half)
        return half + half.T


_ONE, _TWO, _THREE, _FOUR = map(np.uint64, range(1, 5))


@kernel(inline=True, borrow=True)
def row_dot(rows: CSRView, row: int, vector: Array) -> Any:
    """The row times `vector`. It is summed in float32 only if both are float32."""
    starts, columns, values = rows
    at, stop = starts[row], starts[row + 1]
    total = np.float32(0)
    if at + _THREE < stop:
        a = b = c = d = np.float32(0)  # four sums, so that none waits for its last addition; vector gathers are slower
        while at + _THREE < stop:
            a += values[at] * vector[columns[at]]
            b += values[at + _ONE] * vector[columns[at + _ONE]]
            c += values[at + _TWO] * vector[columns[at + _TWO]]
            d += values[at + _THREE] * vector[columns[at + _THREE]]
            at += _FOUR
        total = (a + b) + (c + d)
    while at < stop:
        total += values[at] * vector[columns[at]]
        at += _ONE
    return total


@kernel(inline=True, borrow=True)
def add_row(rows: CSRView, row: int, factor: float | np.float32, vector: Array) -> None:
    """vector += factor × the row."""
    starts, columns, values = rows
    for at in range(starts[row], starts[row + 1]):
        vector[columns[at]] += factor * values[at]


@kernel(borrow=True)
def _add_dots(rows: CSRView, weights: Array, scores: Array) -> None:
    for row in range(len(scores)):
        scores[row] += row_dot(rows, row, weights)


@kernel(borrow=True)
def _add_rows(rows: CSRView, slopes: Array, sums: Array) -> None:
    for row in range(len(slopes)):
        if slopes[row] != 0:
            add_row(rows, row, slopes[row], sums)


@kernel
def _add_product(rows: CSRView, weights: Array, scores: Array) -> None:
    starts, columns, values = rows
    width = scores.shape[1]
    for row in range(len(scores)):
        for k in range(0, width, LANES):
            sums = spread(0.0)
            for at in range(starts[row], starts[row + 1]):
                sums += spread(np.float64(values[at])) * load(weights, columns[at] * width + k, width - k)
            add_to(scores, row * width + k, width - k, sums)


@kernel
def _add_transposed_product(rows: CSRView, slopes: Array, sums: Array) -> None:
    """`sums` may be wider than `slopes`."""
    starts, columns, values = rows
    width, padded = slopes.shape[1], sums.shape[1]
    for row in range(len(slopes)):
        if slopes[row, 0] != 0 or slopes[row].any():
            for k in range(0, width, LANES):
                own = load(slopes, row * width + k, width - k)
                for at in range(starts[row], starts[row + 1]):
                    add_to(sums, columns[at] * padded + k, padded - k, spread(np.float64(values[at])) * own)


@kernel(borrow=True)
def _copy_rows(
    firsts: Array, columns: Array, values: Array, starts: Array, to_columns: Array, to_values: Array
) -> None:
    for row in range(len(firsts)):
        first, start = firsts[row], starts[row]
        for step in range(starts[row + 1] - start):
            to_columns[start + step], to_values[start + step] = columns[first + step], values[first + step]


@kernel
def _add_half_gram(view: CSRView, rows: Array, weights: Array, half: Array) -> None:
    """Add each pair of a row's entries once, so that half + halfᵀ is the whole."""
    starts, columns, values = view
    for position in range(len(rows)):
        row, weight = rows[position], weights[position]
        stop = starts[row + 1]
        for first in range(starts[row], stop):
            line, scaled = half[columns[first]], weight * values[first]
            line[columns[first]] += 0.5 * scaled * values[first]
            for second in range(first + _ONE, stop):
                line[columns[second]] += scaled * values[second]
            line[-1] += scaled
        half[-1, -1] += 0.5 * weight


@kernel
def _quadratic_forms(rows: CSRView, form: Array) -> Array:
    starts, columns, values = rows
    out = np.zeros(len(starts) - 1)
    for row in range(len(out)):
        for first in range(starts[row], starts[row + 1]):
            line = form[columns[first]]
            half = 0.5 * values[first] * line[columns[first]]
            for second in range(first + _ONE, starts[row + 1]):
                half += values[second] * line[columns[second]]
            out[row] += 2 * values[first] * half
    return out


@kernel(borrow=True)
def _add_projection(view: CSRView, rows: Array, projection: CSRView, out: Array) -> None:
    starts, columns, values = view
    for position in range(len(rows)):
        projected = out[position]
        for at in range(starts[rows[position]], starts[rows[position] + 1]):
            add_row(projection, columns[at], values[at], projected)
