"""A block of compressed sparse rows: words, category levels, hats. Indices are unsigned, which spares a sign test."""

import numpy as np

from oddsmith.core.matrix.vectors import aligned, read_only
from oddsmith.native.intrinsics import LANES, add_to, load, spread
from oddsmith.native.jit import kernel
from oddsmith.support.types import CSR, Array

_TILE_ENTRIES = 2**18
_REVISITS = 16  # of each column, that repay padding its sums: a part of a vector is slow to read back once stored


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
        starts, columns, values = _take(self.starts[:-1][rows], self.starts[1:][rows], self.columns, self.values)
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

    def add_product(self, weights: Array, scores: Array, squared: bool = False) -> None:
        if weights.shape[1] == 1:
            _add_dots(self.starts, self.columns, self.values, weights.ravel(), scores.ravel(), squared)
        else:
            _add_product(self.starts, self.columns, self.values, weights, scores, squared)

    def add_transposed_product(self, slopes: Array, sums: Array, squared: bool = False) -> None:
        if slopes.shape[1] == 1:
            _add_rows(self.starts, self.columns, self.values, slopes.ravel(), sums.ravel(), squared)
        elif self.n_entries > _REVISITS * self.n_columns:
            padded = aligned((self.n_columns, -(-slopes.shape[1] // LANES) * LANES), np.float64, np.zeros)
            _add_transposed_product(self.starts, self.columns, self.values, slopes, padded, squared)
            sums += padded[:, : slopes.shape[1]]
        else:
            _add_transposed_product(self.starts, self.columns, self.values, slopes, sums, squared)

    def add_projection(self, rows: Array, projection: CSR, span: slice, out: Array) -> None:
        """out += X[rows] projection[span]."""
        other = Sparse(projection).rows(span.start, span.stop)
        _add_projection(self.starts, self.columns, self.values, rows, other.starts, other.columns, other.values, out)

    def quadratic_forms(self, form: Array) -> Array:
        """xᵀ form x for each row, for a symmetric form."""
        return _quadratic_forms(self.starts, self.columns, self.values, form)

    def gram(self, rows: Array, weights: Array, dtype: type) -> Array:
        """Σ weight · x xᵀ over `rows`, where x is a row with a 1 appended. Always in float64, which costs no more."""
        half = np.zeros((self.n_columns + 1,) * 2)
        _add_half_gram(self.starts, self.columns, self.values, rows, weights, half)
        return half + half.T


_ONE = np.uint64(1)


@kernel(inline=True)
def _entry(values: Array, at: int, squared: bool) -> float:
    value = np.float64(values[at])
    return value * value if squared else value


@kernel
def _add_dots(starts: Array, columns: Array, values: Array, weights: Array, scores: Array, squared: bool) -> None:
    for row in range(len(scores)):
        total = 0.0  # summed in order, as vector gathers would be slower
        for at in range(starts[row], starts[row + 1]):
            total += _entry(values, at, squared) * weights[columns[at]]
        scores[row] += total


@kernel
def _add_rows(starts: Array, columns: Array, values: Array, slopes: Array, sums: Array, squared: bool) -> None:
    for row in range(len(slopes)):
        slope = slopes[row]
        if slope != 0:
            for at in range(starts[row], starts[row + 1]):
                sums[columns[at]] += slope * _entry(values, at, squared)


@kernel
def _add_product(starts: Array, columns: Array, values: Array, weights: Array, scores: Array, squared: bool) -> None:
    width = scores.shape[1]
    for row in range(len(scores)):
        for k in range(0, width, LANES):
            sums = spread(0.0)
            for at in range(starts[row], starts[row + 1]):
                sums += spread(_entry(values, at, squared)) * load(weights, columns[at] * width + k, width - k)
            add_to(scores, row * width + k, width - k, sums)


@kernel
def _add_transposed_product(
    starts: Array, columns: Array, values: Array, slopes: Array, sums: Array, squared: bool
) -> None:
    """`sums` may be wider than `slopes`."""
    width, padded = slopes.shape[1], sums.shape[1]
    for row in range(len(slopes)):
        if slopes[row, 0] != 0 or slopes[row].any():
            for k in range(0, width, LANES):
                own = load(slopes, row * width + k, width - k)
                for at in range(starts[row], starts[row + 1]):
                    add_to(sums, columns[at] * padded + k, padded - k, spread(_entry(values, at, squared)) * own)


@kernel
def _take(firsts: Array, stops: Array, columns: Array, values: Array) -> tuple[Array, Array, Array]:
    starts = np.zeros(len(firsts) + 1, np.uint64)
    for row in range(len(firsts)):
        starts[row + 1] = starts[row] + (stops[row] - firsts[row])
    size = np.intp(starts[-1])
    taken_columns, taken_values = np.empty(size, columns.dtype), np.empty(size, values.dtype)
    for row in range(len(firsts)):
        for step in range(stops[row] - firsts[row]):
            taken_columns[starts[row] + step] = columns[firsts[row] + step]
            taken_values[starts[row] + step] = values[firsts[row] + step]
    return starts, taken_columns, taken_values


@kernel
def _add_half_gram(starts: Array, columns: Array, values: Array, rows: Array, weights: Array, half: Array) -> None:
    """Add each pair of a row's entries once, so that half + halfᵀ is the whole."""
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
def _quadratic_forms(starts: Array, columns: Array, values: Array, form: Array) -> Array:
    out = np.zeros(len(starts) - 1)
    for row in range(len(out)):
        for first in range(starts[row], starts[row + 1]):
            line = form[columns[first]]
            half = 0.5 * values[first] * line[columns[first]]
            for second in range(first + _ONE, starts[row + 1]):
                half += values[second] * line[columns[second]]
            out[row] += 2 * values[first] * half
    return out


@kernel
def _add_projection(
    starts: Array, columns: Array, values: Array, rows: Array, begins: Array, targets: Array, shares: Array, out: Array
) -> None:
    for position in range(len(rows)):
        for at in range(starts[rows[position]], starts[rows[position] + 1]):
            for target in range(begins[columns[at]], begins[columns[at] + _ONE]):
                out[position, targets[target]] += values[at] * shares[target]
