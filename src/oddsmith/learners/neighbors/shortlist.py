"""Each query's nearest rows so far, in order of distance and then of row number."""

import numpy as np

from oddsmith.core.jit import kernel
from oddsmith.core.types import Array

TIE = 1 + 1e-12  # distances within this ratio differ only by rounding, and count as equal


def empty_shortlists(n_queries: int, width: int) -> tuple[Array, Array]:
    """Distances and rows. Room beyond the k nearest holds rows that tie with the kth. Unused places are infinite."""
    return np.full((n_queries, width), np.inf), np.zeros((n_queries, width), np.int64)


@kernel(inline=True)
def offer(distances: Array, rows: Array, query: int, length: int, k: int, distance: float, row: int) -> int:
    """Put a row in its place in a query's list, if it has one, and return the list's new length."""
    if distance > distances[query, k - 1] * TIE:
        return length
    width, place = distances.shape[1], length
    while place > 0:
        ahead = distances[query, place - 1]
        if ahead < distance or (ahead == distance and rows[query, place - 1] < row):
            break
        if place < width:
            distances[query, place], rows[query, place] = ahead, rows[query, place - 1]
        place -= 1
    if place < width:
        distances[query, place], rows[query, place] = distance, row
    length = min(length + 1, width)
    while distances[query, length - 1] > distances[query, k - 1] * TIE:
        length -= 1
        distances[query, length] = np.inf
    return length


@kernel(inline=True)
def power(magnitude: float, p: float) -> float:
    """One coordinate's part in a Minkowski distance. With p = 0 the parts add up to the Hamming count."""
    if magnitude == 0.0:
        return 0.0
    if p == 2.0:
        return magnitude * magnitude
    return magnitude ** int(p) if p == int(p) else magnitude**p
