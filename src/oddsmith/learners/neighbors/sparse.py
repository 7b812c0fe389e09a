"""Search sparse rows. An inverted index gives every distance; those that lose digits to cancellation are measured."""

import math

import numpy as np

from oddsmith.learners.neighbors.dense import power
from oddsmith.learners.neighbors.shortlist import Nearest, in_order, offer, shortlists
from oddsmith.native.jit import kernel
from oddsmith.support.types import CSR, Array

Compressed = tuple[Array, Array, Array]  # a compressed matrix's starts, indices and values

ROUNDING = 1e-9  # of an estimate, relative to the two rows' norms: enough for millions of entries in a row
CANCELLATION = 1 / 8  # an estimate above this share of the norms has lost no digit, so it is the distance


class InvertedIndex:
    """For each column, the rows that are not zero there."""

    def __init__(self, X: CSR, p: float) -> None:
        self.p, self.by_row, self.by_column = p, _compressed(X), _compressed(X.tocsc())
        self.norms = _powered_norms(self.by_row, p)

    def search(self, queries: CSR, k: int, width: int) -> Nearest:
        return _search(self.by_row, self.by_column, self.norms, self.p, _compressed(queries), k, width)


def _compressed(matrix: CSR) -> Compressed:
    return matrix.indptr.astype(np.uint64), matrix.indices.astype(np.uint32), matrix.data.astype(np.float64)


@kernel
def _powered_norms(matrix: Compressed, p: float) -> Array:
    """Each row's Σ|x|ᵖ: its norm, before the root is taken."""
    starts, _, values = matrix
    norms = np.zeros(len(starts) - 1)
    for row in range(len(norms) if p < math.inf else 0):
        for entry in range(starts[row], starts[row + 1]):
            norms[row] += power(abs(values[entry]), p)
    return norms


@kernel
def _distance(X: Compressed, row: int, queries: Compressed, query: int, p: float) -> float:
    starts, columns, values = X
    query_starts, query_columns, query_values = queries
    left, left_end = np.int64(starts[row]), np.int64(starts[row + 1])
    right, right_end = np.int64(query_starts[query]), np.int64(query_starts[query + 1])
    total = 0.0
    while left < left_end or right < right_end:
        in_row = right == right_end or (left < left_end and columns[left] <= query_columns[right])
        in_query = left == left_end or (right < right_end and query_columns[right] <= columns[left])
        difference = abs((values[left] if in_row else 0.0) - (query_values[right] if in_query else 0.0))
        total = max(total, difference) if p == math.inf else total + power(difference, p)
        left += in_row
        right += in_query
    return total if p == 0.0 or p == math.inf else total ** (1.0 / p)


@kernel(inline=True)
def _add_overlaps(by_column: Compressed, column: int, value: float, p: float, overlaps: Array) -> None:
    """The norms count this column once for each side. Where both have it, only their difference should count."""
    starts, rows, values = by_column
    entries = range(starts[column], starts[np.int64(column) + 1])
    if p == 2.0:
        for entry in entries:
            overlaps[rows[entry]] += 2.0 * value * values[entry]
    elif p == 1.0:
        for entry in entries:
            overlaps[rows[entry]] += abs(value) + abs(values[entry]) - abs(value - values[entry])
    elif p < math.inf:
        own = power(abs(value), p)
        for entry in entries:
            overlaps[rows[entry]] += own + power(abs(values[entry]), p) - power(abs(value - values[entry]), p)


@kernel
def _search(
    by_row: Compressed, by_column: Compressed, norms: Array, p: float, queries: Compressed, k: int, width: int
) -> Nearest:
    starts, columns, values = queries
    query_norms = _powered_norms(queries, p)
    lists = shortlists(len(query_norms), k, width)
    overlaps, rooted = np.empty(len(norms)), 0.0 < p < math.inf
    for query in range(len(query_norms)):
        overlaps[:] = 0.0
        for entry in range(starts[query], starts[query + 1]):
            _add_overlaps(by_column, columns[entry], values[entry], p, overlaps)
        limit = math.inf
        for row in range(len(norms)):
            both = norms[row] + query_norms[query]
            estimate = both - overlaps[row]
            if estimate - ROUNDING * both > limit:
                continue
            if CANCELLATION * both < estimate < math.inf:
                distance = estimate ** (1.0 / p) if rooted else estimate
            else:
                distance = _distance(by_row, row, queries, query, p)
            offer(lists, query, distance, row)
            limit = power(lists.limits[query], p if rooted else 1.0)
    return in_order(lists)
