"""Measure only the rows that their sketches cannot rule out."""

import math
from typing import Any

import numpy as np

from oddsmith.learners.neighbors.dense import distance_between
from oddsmith.learners.neighbors.shortlist import GOLDEN, Nearest, Shortlists, in_order, offer, shortlists
from oddsmith.native.distances import LANES, QUERIES, compare
from oddsmith.native.intrinsics import trailing_zeros
from oddsmith.native.jit import kernel
from oddsmith.support.types import Array

_NO_LIMIT = 2**31 - 1

# The rows' and the queries' sketches; then a p-norm, a stretch and a slack. Two rows at distance d have sketches
# within d * stretch + slack of each other, by that norm.
Sketches = tuple[Array, Array, float, float, float]


@kernel
def sift(X: Array, p: float, sketches: Sketches, queries: Array, k: int, width: int) -> Nearest:
    lists = shortlists(len(queries), k, width)
    limits = np.full(len(sketches[1]), -1, np.int32)  # the queries that pad the last tile pass nothing
    limits[: len(queries)] = _NO_LIMIT
    bounds, passed = np.empty((QUERIES, LANES), np.int32), np.empty(QUERIES, np.uint64)
    _sift(X, p, sketches, queries, lists, (limits, bounds, passed))
    return in_order(lists)


@kernel(borrow=True)
def _sift(X: Array, p: float, sketches: Sketches, queries: Array, lists: Shortlists, room: tuple[Array, ...]) -> None:
    """Each query has a limit, which falls as nearer rows are found. A row whose bound exceeds it is too far."""
    panels, codes, norm, stretch, slack = sketches
    limits, bounds, passed = room
    stride = int(GOLDEN * len(panels))  # taken in order, sorted rows would each be nearer than the last
    while math.gcd(stride, len(panels)) > 1:
        stride += 1
    for turn in range(len(panels)):
        panel = turn * stride % len(panels)
        rows = panels[panel]
        for first in range(0, len(queries), QUERIES):
            at = np.uint64(first)  # unsigned, so that indexing checks no sign
            if not compare(norm, rows, codes[at], codes.shape[1], limits[at:], bounds, passed):
                continue
            for slot in range(QUERIES):
                query, lanes = first + slot, passed[slot]
                while lanes:
                    lane: Any = np.int64(trailing_zeros(lanes))
                    lanes &= lanes - np.uint64(1)
                    row = panel * LANES + lane
                    if row < len(X) and bounds[slot, lane] <= limits[query]:  # the limit may have fallen since
                        offer(lists, query, distance_between(X[row], queries[query], p), row)
                        reach = lists.limits[query] * stretch + slack
                        limits[query] = min(reach * reach if norm == 2.0 else reach, _NO_LIMIT)
