"""Each column's weighted moments, in one pass over dense or sparse rows and with no temporary as large as they are."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from oddsmith.core.matrix.vectors import read_only
from oddsmith.native.jit import kernel
from oddsmith.support.errors import DataError
from oddsmith.support.threads import even_ranges, parallel_map
from oddsmith.support.types import CSR, Array

_WEIGHT, _SUM, _SQUARES, _PEAK = range(4)  # a column's sums lie side by side, as sparse rows reach for them at random
_PIECE_ENTRIES, _MOST_PIECES = 200_000, 8
_WIDE = 2**14  # columns whose sums outgrow the cache, so that each piece's own copy is dear


class Moments(NamedTuple):
    """Each field has a value for each column. The zeros that sparse rows leave out are counted in."""

    stored_weight: Array  # the weight of the rows that store an entry, which dense ones all do
    mean: Array
    variance: Array
    peak: Array  # about the largest squared deviation in any row, times that row's weight

    def mean_square(self, centre: Array | float = 0.0) -> Array:
        return self.variance + np.square(self.mean - centre)

    def take(self, columns: Array) -> Self:
        return type(self)(*(part[columns] for part in self))


def column_moments(parts: Iterable[tuple[Array | CSR, Array]]) -> Moments:
    """Over all the parts, each of which is some rows and their weights. Overflow leaves infinity or NaN.

    Deviations are taken from one of the first part's rows, so that a large offset costs no digits.
    """
    origin, sums, total_weight = np.zeros(0), np.zeros((0, 4)), 0.0
    for X, weights in parts:
        if not len(origin):
            origin = _row(X, int(weights.argmax()))
        for more in _sums_by_piece(X, read_only(weights), origin):
            sums = _merge(sums, more) if len(sums) else more
        total_weight += weights.sum()
    _finish(sums, origin, total_weight)
    return Moments(*sums.T)


def _row(X: Array | CSR, row: int) -> Array:
    return np.array(X[row] if isinstance(X, np.ndarray) else X[row : row + 1].toarray()[0], np.float64)


def _sums_by_piece(X: Array | CSR, weights: Array, origin: Array) -> list[Array]:
    """The pieces depend on the shape alone, so the number of threads never changes the result."""
    if isinstance(X, np.ndarray):
        sums_of = partial(_dense_sums, read_only(X))
    else:
        sums_of = partial(_sparse_sums, read_only(X.indptr), read_only(X.indices), read_only(X.data))
    n_pieces = min(X.size // _PIECE_ENTRIES, _MOST_PIECES if len(origin) <= _WIDE else 2)
    return parallel_map(lambda piece: sums_of(weights, origin, *piece), even_ranges(len(weights), n_pieces))


@kernel(inline=True, borrow=True)
def _add(sums: Array, column: int | np.uint32, weight: float, deviation: float) -> None:
    square = weight * deviation * deviation
    sums[column, _WEIGHT] += weight
    sums[column, _SUM] += weight * deviation
    sums[column, _SQUARES] += square
    sums[column, _PEAK] = max(sums[column, _PEAK], square)


@kernel
def _dense_sums(X: Array, weights: Array, origin: Array, first: int, last: int) -> Array:
    sums = np.zeros((len(origin), 4))
    for row in range(first, last):
        weight = weights[row]
        if weight == 0:
            continue
        for column in range(len(origin)):
            _add(sums, column, weight, X[row, column] - origin[column])
    return sums


@kernel
def _sparse_sums(
    starts: Array, columns: Array, values: Array, weights: Array, origin: Array, first: int, last: int
) -> Array:
    sums = np.zeros((len(origin), 4))
    for row in range(first, last):
        weight = weights[row]
        if weight == 0:
            continue
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            column = np.uint32(columns[entry])
            _add(sums, column, weight, values[entry] - origin[column])
    return sums


@kernel
def _merge(sums: Array, more: Array) -> Array:
    for column in range(len(sums)):
        for kind in (_WEIGHT, _SUM, _SQUARES):
            sums[column, kind] += more[column, kind]
        sums[column, _PEAK] = max(sums[column, _PEAK], more[column, _PEAK])
    return sums


@kernel
def _finish(sums: Array, origin: Array, total_weight: float) -> None:
    """Turn the sums into means and the squares into variances, counting in the zeros that sparse rows leave out."""
    for j in range(len(sums)):
        zeros = total_weight - sums[j, _WEIGHT] if sums[j, _WEIGHT] < total_weight * (1 - 1e-10) else 0.0
        shift = (sums[j, _SUM] - zeros * origin[j]) / total_weight
        sums[j, _SUM] = origin[j] + shift
        sums[j, _SQUARES] = max((sums[j, _SQUARES] + zeros * origin[j] ** 2) / total_weight - shift**2, 0.0)
        sums[j, _PEAK] = max(sums[j, _PEAK], origin[j] ** 2 if zeros else 0.0)


def require_finite_spreads(spreads: Array) -> None:
    if not (finite := np.isfinite(spreads)).all():
        raise DataError(f"Column {finite.argmin()} of X is too large to square. Divide it by a constant.")
