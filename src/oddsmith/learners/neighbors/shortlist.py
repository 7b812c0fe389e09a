"""Each query's nearest rows so far, by distance and then by row number.

Rows are appended in any order. Once a list has doubled, a selection cuts it back to the k nearest and those that tie
with the kth. So a row costs the same to add whatever k is.
"""

from typing import Any, NamedTuple

import numpy as np

from oddsmith.native.jit import kernel
from oddsmith.support.types import Array

TIE = 1 + 1e-12  # distances within this ratio differ only by rounding, and count as equal
_SHORT = 16  # the longest span to sort by insertion
_FIRST: Any = np.int64(0)  # a plain 0 would compile the callees a second time
GOLDEN = 0.6180339887498949  # its multiples spread evenly, modulo 1

Nearest = tuple[Array, Array]  # each query's distances and rows, in order. Unused places are infinitely far


class Shortlists(NamedTuple):
    k: int
    width: int  # the most rows to keep, however many tie
    distances: Array
    rows: Array
    lengths: Array
    capacities: Array  # the lengths at which to prune
    limits: Array  # no farther row is wanted


@kernel
def shortlists(n_queries: int, k: int, width: int) -> Shortlists:
    shape = n_queries, 2 * width
    lengths, capacities, limits = np.zeros(n_queries, np.int64), np.full(n_queries, k), np.full(n_queries, np.inf)
    return Shortlists(k, width, np.empty(shape), np.empty(shape, np.int64), lengths, capacities, limits)


@kernel(inline=True, borrow=True)
def offer(lists: Shortlists, query: int, distance: float, row: int) -> None:
    """Add a row to a query's list, unless k nearer ones are known."""
    if distance <= lists.limits[query]:
        place = lists.lengths[query]
        lists.distances[query, place], lists.rows[query, place] = distance, row
        lists.lengths[query] = place + 1
        if place + 1 == lists.capacities[query]:
            _prune(lists, query)


@kernel(inline=True, borrow=True)
def _prune(lists: Shortlists, query: int) -> None:
    if lists.lengths[query] >= lists.k:
        length = _cut(lists.distances[query], lists.rows[query], lists.lengths[query], lists.k, lists.width)
        lists.lengths[query], lists.capacities[query] = length, 2 * length
        lists.limits[query] = lists.distances[query, lists.k - 1] * TIE


@kernel
def in_order(lists: Shortlists) -> Nearest:
    """Each list, sorted by quicksort. `stops` is its stack of the spans' ends."""
    shape = len(lists.lengths), lists.width
    distances, rows = np.full(shape, np.inf), np.zeros(shape, np.int64)
    stops = np.empty(lists.width + 1, np.int64)
    for query in range(len(distances)):
        _prune(lists, query)
        line, numbers = lists.distances[query], lists.rows[query]
        start, depth = _FIRST, 0
        stops[0] = lists.lengths[query]
        while depth >= 0:
            if stops[depth] - start > _SHORT:
                stops[depth + 1] = _partition(line, numbers, start, stops[depth])
                depth += 1
            else:
                _insertion_sort(line, numbers, start, stops[depth])
                start, depth = stops[depth] + 1, depth - 1
        for place in range(lists.lengths[query]):
            distances[query, place], rows[query, place] = line[place], numbers[place]
    return distances, rows


@kernel(borrow=True)
def _cut(distances: Array, rows: Array, length: int, k: int, width: int) -> int:
    """Move the k nearest to the front, with the kth last, and then its ties. Returns how many those are."""
    _select(distances, rows, length, k - 1)
    length = _move_ahead(distances, rows, k, length, distances[k - 1] * TIE, np.iinfo(np.int64).max)
    if length > width > k:
        _select(distances[k:], rows[k:], length - k, width - k - 1)
    return min(length, width)


@kernel(inline=True, borrow=True)
def _select(distances: Array, rows: Array, stop: int, place: int) -> None:
    """Quickselect: put at `place` the row that belongs there, with the nearer ones before it."""
    start = _FIRST
    while stop - start > _SHORT:
        pivot = _partition(distances, rows, start, stop)
        start = pivot + 1 if pivot <= place else start
        stop = pivot if pivot >= place else stop
    _insertion_sort(distances, rows, start, stop)


@kernel(inline=True, borrow=True)
def _insertion_sort(distances: Array, rows: Array, start: int, stop: int) -> None:
    for unsorted in range(start + 1, stop):
        distance, row, place = distances[unsorted], rows[unsorted], unsorted
        while place > start and _is_ahead(distance, row, distances[place - 1], rows[place - 1]):
            distances[place], rows[place] = distances[place - 1], rows[place - 1]
            place -= 1
        distances[place], rows[place] = distance, row


@kernel(inline=True, borrow=True)
def _partition(distances: Array, rows: Array, start: int, stop: int) -> int:
    """Partition a span around one of its rows, picked as if at random, and return where that row now is."""
    _swap(distances, rows, start + int((rows[start] + stop) * GOLDEN % 1.0 * (stop - start)), stop - 1)
    pivot = _move_ahead(distances, rows, start, stop - 1, distances[stop - 1], rows[stop - 1])
    _swap(distances, rows, pivot, stop - 1)
    return pivot


@kernel(inline=True, borrow=True)
def _move_ahead(distances: Array, rows: Array, start: int, stop: int, distance: float, row: int) -> int:
    """Move to the front of a span the rows ahead of this one, and return where they end. Nothing here branches."""
    end = start
    for place in range(start, stop):
        is_ahead = _is_ahead(distances[np.uint64(place)], rows[np.uint64(place)], distance, row)
        _swap(distances, rows, end, place)
        end += is_ahead
    return end


@kernel(inline=True)
def _is_ahead(distance: float, row: int, other_distance: float, other_row: int) -> bool:
    """Nearer, or as near and earlier. Distances have the same order as their bits, so one comparison does both."""
    return bool(np.float64(distance).view(np.int64) < np.float64(other_distance).view(np.int64) + (row < other_row))


@kernel(inline=True, borrow=True)
def _swap(distances: Array, rows: Array, first: int, second: int) -> None:
    one, other = np.uint64(first), np.uint64(second)
    distances[one], distances[other] = distances[other], distances[one]
    rows[one], rows[other] = rows[other], rows[one]
