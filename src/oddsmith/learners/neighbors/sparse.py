"""Search sparse rows. An inverted index estimates every distance, and the rows it cannot rule out are measured."""

import math

import numpy as np

from oddsmith.core.jit import kernel
from oddsmith.core.types import CSR, Array
from oddsmith.learners.neighbors.shortlist import TIE, offer, power

Parts = tuple[Array, Array, Array]  # a compressed matrix's starts, indices and values

ROUNDING = 1e-9  # of an estimate, relative to the two rows' sizes: enough for millions of entries in a row


class InvertedIndex:
    def __init__(self, X: CSR, p: float) -> None:
        self.p, self.by_row, self.by_column = p, _parts(X), _parts(X.tocsc())
        self.sizes = _sizes(self.by_row, p)

    def search(self, queries: CSR, k: int, distances: Array, rows: Array) -> None:
        parts = _parts(queries)
        _search(self.by_row, self.by_column, self.sizes, parts, _sizes(parts, self.p), self.p, k, distances, rows)


def _parts(matrix: CSR) -> Parts:
    return matrix.indptr.astype(np.uint64), matrix.indices.astype(np.uint32), matrix.data.astype(np.float64)


@kernel
def _sizes(matrix: Parts, p: float) -> Array:
    """Each row's distance from zero, before the root is taken."""
    starts, _, values = matrix
    sizes = np.zeros(len(starts) - 1)
    for row in range(len(sizes) if p < math.inf else 0):
        for entry in range(starts[row], starts[row + 1]):
            sizes[row] += power(abs(values[entry]), p)
    return sizes


@kernel
def _distance(X: Parts, row: int, queries: Parts, query: int, p: float) -> float:
    (starts, columns, values), (query_starts, query_columns, query_values) = X, queries
    left, left_end = np.int64(starts[row]), np.int64(starts[row + 1])
    right, right_end = np.int64(query_starts[query]), np.int64(query_starts[query + 1])
    total = 0.0
    while left < left_end or right < right_end:
        in_row = right == right_end or (left < left_end and columns[left] <= query_columns[right])
        in_query = left == left_end or (right < right_end and query_columns[right] <= columns[left])
        gap = abs((values[left] if in_row else 0.0) - (query_values[right] if in_query else 0.0))
        total = max(total, gap) if p == math.inf else total + power(gap, p)
        left += in_row
        right += in_query
    return total if p == 0.0 or p == math.inf else total ** (1.0 / p)


@kernel(inline=True)
def _subtract_overlaps(by_column: Parts, column: int, value: float, p: float, bounds: Array) -> None:
    """The sizes count this column once for each side. Where both have it, count their difference instead."""
    starts, rows, values = by_column
    entries = range(starts[column], starts[column + 1])
    if p == 2.0:
        for entry in entries:
            bounds[rows[entry]] -= 2.0 * value * values[entry]
    elif p == 1.0:
        for entry in entries:
            bounds[rows[entry]] -= abs(value) + abs(values[entry]) - abs(value - values[entry])
    elif p < math.inf:
        own = power(abs(value), p)
        for entry in entries:
            bounds[rows[entry]] -= own + power(abs(values[entry]), p) - power(abs(value - values[entry]), p)


@kernel
def _search(
    by_row: Parts,
    by_column: Parts,
    sizes: Array,
    queries: Parts,
    query_sizes: Array,
    p: float,
    k: int,
    distances: Array,
    rows: Array,
) -> None:
    starts, columns, values = queries
    bounds = np.empty(len(sizes))
    least, least_rows = np.empty((1, k)), np.empty((1, k), np.int64)
    for query in range(len(query_sizes)):
        for row in range(len(sizes)):
            bounds[row] = (sizes[row] + query_sizes[query]) * (1.0 - ROUNDING)
        for entry in range(starts[query], starts[query + 1]):
            _subtract_overlaps(by_column, np.int64(columns[entry]), values[entry], p, bounds)

        least[:], length = np.inf, 0
        for row in range(len(sizes)):
            if length < k or bounds[row] < least[0, k - 1]:
                length = offer(least, least_rows, 0, length, k, bounds[row] if bounds[row] > 0.0 else 0.0, row)
        reach = 0.0
        for place in range(k):
            reach = max(reach, _distance(by_row, least_rows[0, place], queries, query, p) * TIE)

        limit, length = reach if p == 0.0 or p == math.inf else reach**p, 0
        for row in range(len(sizes)):
            if not limit < bounds[row] < math.inf:  # a bound that overflowed rules nothing out
                length = offer(distances, rows, query, length, k, _distance(by_row, row, queries, query, p), row)
