"""Measure dense rows. Distances come from differences in float64, so a large offset costs no accuracy."""

import math
from typing import Any

import numpy as np

from oddsmith.learners.neighbors.shortlist import Nearest, Shortlists, in_order, offer, shortlists
from oddsmith.native.jit import kernel
from oddsmith.support.types import Array

_CACHED_ENTRIES = 4096


@kernel(inline=True)
def power(magnitude: float, p: float) -> float:
    """One coordinate's part in a Minkowski distance. With p = 0 the parts add up to the Hamming count."""
    if magnitude == 0.0:
        return 0.0
    if p == 2.0:
        return magnitude * magnitude
    return magnitude ** int(p) if p == int(p) else magnitude**p


@kernel(reorder=True, inline=True, borrow=True)
def distance_between(row: Array, query: Array, p: float) -> float:
    """The Minkowski distance, or with p = 0 the number of columns that differ."""
    total, columns = 0.0, range(len(query))
    if p == 2.0:
        for column in columns:
            total += (row[column] - query[column]) ** 2
        return math.sqrt(total)
    if p == 1.0:
        for column in columns:
            total += abs(row[column] - query[column])
        return total
    if p == 0.0:
        for column in columns:
            total += row[column] != query[column]
        return total
    largest_bits: Any = 0  # magnitudes are ordered as their bits are, and a maximum of integers vectorises
    for column in columns:
        largest_bits = max(largest_bits, np.float64(abs(row[column] - query[column])).view(np.int64))
    largest = float(np.int64(largest_bits).view(np.float64))
    if p == math.inf or largest == 0.0:
        return largest
    for column in columns:
        total += power(abs(row[column] - query[column]) / largest, p)
    return largest * total ** (1.0 / p)


@kernel
def scan(X: Array, p: float, queries: Array, k: int, width: int) -> Nearest:
    """Brute force: measure every row against every query."""
    lists = shortlists(len(queries), k, width)
    _scan(X, p, queries, lists)
    return in_order(lists)


@kernel(borrow=True)
def _scan(X: Array, p: float, queries: Array, lists: Shortlists) -> None:
    height = _CACHED_ENTRIES // X.shape[1] + 1
    for start in range(0, len(X), height):
        for query in range(len(queries)):
            for row in range(start, min(start + height, len(X))):
                offer(lists, query, distance_between(X[row], queries[query], p), row)
