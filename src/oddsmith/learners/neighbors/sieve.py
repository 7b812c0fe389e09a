"""Measure only the rows that their sketches cannot rule out."""

import math
from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from oddsmith.core.jit import kernel
from oddsmith.core.types import Array
from oddsmith.learners.neighbors.dense import distance_between
from oddsmith.learners.neighbors.shortlist import Nearest, Shortlists, in_order, offer, shortlists
from oddsmith.learners.neighbors.tile import LANES, QUERIES, compare

_NO_LIMIT = 2**31 - 1

# The rows' and the queries' sketches; then a p-norm, a stretch and a slack. Two rows at distance d have sketches
# within d * stretch + slack of each other, by that norm.
Sketches = tuple[Array, Array, float, float, float]


class _Sieve(NamedTuple):
    limits: Array  # for each query; a row with a greater bound is too far
    kth_bounds: Array  # a running estimate of the kth least bound
    waiting: Array  # bounds and rows
    n_waiting: Array
    bounds: Array  # for one tile
    passed: Array


@kernel
def sift(X: Array, p: float, sketches: Sketches, queries: Array, k: int, width: int) -> Nearest:
    count, lists = len(queries), shortlists(len(queries), k, width)
    limits = np.full(len(sketches[1]), -1, np.int32)  # the queries that pad the last tile pass nothing
    limits[:count] = _NO_LIMIT
    waiting = np.empty((count, 256 + 2 * k, 2), np.int64), np.zeros(count, np.int64)
    tile = np.empty((QUERIES, LANES), np.int32), np.empty(QUERIES, np.uint64)
    _sift(X, p, sketches, queries, lists, _Sieve(limits, np.zeros(count), *waiting, *tile))
    return in_order(lists)


@kernel(borrow=True)
def _sift(X: Array, p: float, sketches: Sketches, queries: Array, lists: Shortlists, sieve: _Sieve) -> None:
    """A row with about one of the k least bounds so far is measured at once, to tighten the limit.

    Other rows within the limit wait, since the final limit rules most of them out.
    """
    panels, codes, norm, stretch, slack = sketches
    (limits, kth_bounds, waiting, n_waiting, bounds, passed), k = sieve, lists.k

    def measure(query: int, row: int) -> None:
        offer(lists, query, distance_between(X[row], queries[query], p), row)
        reach = lists.limits[query] * stretch + slack
        limits[query] = min(reach * reach if norm == 2.0 else reach, _NO_LIMIT)

    def measure_waiting(query: int) -> None:
        for place in range(n_waiting[query]):
            if waiting[query, place, 0] <= limits[query]:
                measure(query, waiting[query, place, 1])
        n_waiting[query] = 0

    stride = int(0.618 * len(panels))  # in sorted rows, each would be nearer than the last
    while math.gcd(stride, len(panels)) > 1:
        stride += 1
    for turn in range(len(panels)):
        panel = turn * stride % len(panels)
        for first in range(0, len(queries), QUERIES):
            found = compare(norm, panels, panel, codes, first, limits, bounds, passed)
            for slot in range(QUERIES if found else 0):
                query, bits = first + slot, passed[slot]
                while bits:
                    lane: Any = np.int64(trailing_zeros(bits))
                    bits &= bits - np.uint64(1)
                    row, bound, kth = panel * LANES + lane, bounds[slot, lane], kth_bounds[query]
                    if row >= len(X) or bound > limits[query]:
                        continue
                    filling = lists.lengths[query] < k
                    if filling or bound < kth:
                        kth_bounds[query] = max(kth, bound) if filling else kth - (kth - bound) / k
                        measure(query, row)
                        continue
                    waiting[query, n_waiting[query], 0], waiting[query, n_waiting[query], 1] = bound, row
                    n_waiting[query] += 1
                    if n_waiting[query] == waiting.shape[1]:
                        measure_waiting(query)
    for query in range(len(queries)):
        measure_waiting(query)
