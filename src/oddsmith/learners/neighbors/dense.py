"""Search dense rows. Distances come from differences in float64, so a large offset costs no accuracy."""

import math
from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from oddsmith.core.jit import kernel
from oddsmith.core.types import Array
from oddsmith.learners.neighbors.shortlist import TIE, offer, power
from oddsmith.learners.neighbors.tile import LANES, QUERIES, compare

NO_LIMIT = 2**31 - 1


@intrinsic  # type: ignore[untyped-decorator]
def _borrowed(_: Any, array: Any) -> Any:
    """An argument's array with no owner, so that passing it on costs no atomic count of references."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        view = context.make_array(array)(context, builder, arguments[0])
        view.meminfo, view.parent = view.meminfo.type(None), view.parent.type(None)
        return view._getvalue()

    return array(array), generate


@kernel(reorder=True, inline=True)
def _distance(X: Array, row: int, queries: Array, query: int, p: float) -> float:
    total, n_columns = 0.0, X.shape[1]
    if p == 2.0:
        for column in range(n_columns):
            gap = X[row, column] - queries[query, column]
            total += gap * gap
        return math.sqrt(total)
    if p == 1.0:
        for column in range(n_columns):
            total += abs(X[row, column] - queries[query, column])
        return total
    if p == 0.0:
        for column in range(n_columns):
            total += X[row, column] != queries[query, column]
        return total
    largest_bits: Any = 0  # magnitudes are ordered as their bits are, and a maximum of integers vectorises
    for column in range(n_columns):
        largest_bits = max(largest_bits, np.float64(abs(X[row, column] - queries[query, column])).view(np.int64))
    largest = float(np.int64(largest_bits).view(np.float64))
    if p == math.inf or largest == 0.0:
        return largest
    for column in range(n_columns):
        total += power(abs(X[row, column] - queries[query, column]) / largest, p)
    return largest * total ** (1.0 / p)


@kernel
def scan(X: Array, p: float, queries: Array, k: int, distances: Array, rows: Array) -> None:
    """Measure every row against every query."""
    X, queries, distances, rows = _borrowed(X), _borrowed(queries), _borrowed(distances), _borrowed(rows)
    lengths = np.zeros(len(queries), np.int64)
    for row in range(len(X)):
        for query in range(len(queries)):
            distance = _distance(X, row, queries, query, p)
            lengths[query] = offer(distances, rows, query, lengths[query], k, distance, row)


@kernel
def _measure(
    X: Array, row: int, queries: Array, query: int, p: float, k: int, distances: Array, rows: Array, length: int
) -> int:
    return offer(distances, rows, query, length, k, _distance(X, row, queries, query, p), row)


@kernel(inline=True)
def _is_among_least(least: Array, query: int, bound: int) -> bool:
    """Whether `bound` is below one of the query's sorted `least` bounds, which it then joins."""
    place = least.shape[1] - 1
    if bound >= least[query, place]:
        return False
    while place > 0 and least[query, place - 1] > bound:
        least[query, place] = least[query, place - 1]
        place -= 1
    least[query, place] = bound
    return True


@kernel
def sift(
    X: Array,
    queries: Array,
    p: float,
    k: int,
    distances: Array,
    rows: Array,
    panels: Array,
    codes: Array,
    norm: float,
    stretch: float,
    slack: float,
) -> None:
    """Measure only the rows that a sketch cannot rule out.

    `panels` and `codes` are the sketches of X and the queries. Two rows at distance d have sketches within
    d * stretch + slack of each other, by the p-norm `norm`. A row with one of the k least bounds so far is measured at
    once, to tighten the limit. Other rows within the limit wait, since the final limit rules most of them out.
    """
    X, queries, distances, rows = _borrowed(X), _borrowed(queries), _borrowed(distances), _borrowed(rows)
    n_queries, room = len(queries), 256 + 8 * k
    lengths, n_waiting = np.zeros(n_queries, np.int64), np.zeros(n_queries, np.int64)
    waiting = np.empty((n_queries, room, 2), np.int64)
    least = np.full((n_queries, k), NO_LIMIT, np.int32)
    limits = np.full(len(codes), -1, np.int32)  # the queries that pad the last tile pass nothing
    limits[:n_queries] = NO_LIMIT
    bounds, passed = np.empty((QUERIES, LANES), np.int32), np.empty(QUERIES, np.uint64)

    def measure(query: int, row: int) -> None:
        lengths[query] = _measure(X, row, queries, query, p, k, distances, rows, lengths[query])
        reach = distances[query, k - 1] * TIE * stretch + slack
        limits[query] = min(reach * reach if norm == 2.0 else reach, NO_LIMIT)

    def measure_waiting(query: int) -> None:
        for place in range(n_waiting[query]):
            if waiting[query, place, 0] <= limits[query]:
                measure(query, waiting[query, place, 1])
        n_waiting[query] = 0

    for panel in range(len(panels)):
        for first in range(0, n_queries, QUERIES):
            found = compare(norm, panels, panel, codes, first, limits, bounds, passed)
            for slot in range(QUERIES if found else 0):
                query, bits = first + slot, passed[slot]
                while bits:
                    lane: Any = np.int64(trailing_zeros(bits))
                    bits &= bits - np.uint64(1)
                    row, bound = panel * LANES + lane, bounds[slot, lane]
                    if row >= len(X) or bound > limits[query]:
                        continue
                    if _is_among_least(least, query, bound):
                        measure(query, row)
                        continue
                    waiting[query, n_waiting[query], 0], waiting[query, n_waiting[query], 1] = bound, row
                    n_waiting[query] += 1
                    if n_waiting[query] == room:
                        measure_waiting(query)
    for query in range(n_queries):
        measure_waiting(query)
