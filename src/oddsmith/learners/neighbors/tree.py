"""A k-d tree, for many rows in few columns.

Node 1 is the root, node n has the children 2n and 2n + 1, and every leaf is equally deep. A split is chosen on a sample
of the node's rows, so it takes one pass. A poor one can cost time, but never a neighbour.
"""

import math
from functools import partial

import numpy as np

from oddsmith.learners.neighbors.dense import distance_between
from oddsmith.learners.neighbors.shortlist import TIE, Nearest, Shortlists, in_order, offer, shortlists
from oddsmith.native.jit import kernel
from oddsmith.support.threads import parallel_map
from oddsmith.support.types import Array

_ROOT = 1
_LEAF_ROWS = 8  # on average, or up to twice as many
_TOP_LEVELS = 3  # below these, whole subtrees go to the threads

# The rows in the order of the leaves, and their numbers. Then each node's span of them, column and threshold.
Nodes = tuple[Array, Array, Array, Array, Array]


class KDTree:
    """The rows of `X`, arranged for search under the p-norm. Both building and searching use every thread."""

    def __init__(self, X: Array, p: float) -> None:
        depth = max((len(X) // _LEAF_ROWS).bit_length() - 1, _TOP_LEVELS)
        columns, thresholds = np.zeros(1 << depth, np.int64), np.zeros(1 << depth)
        spans = np.zeros((2 << depth, 2), np.int64)
        spans[_ROOT] = 0, len(X)
        self.p = p
        self.nodes = X.astype(np.float64), np.arange(len(X)), spans, columns, thresholds
        for level in range(_TOP_LEVELS + 1):
            levels = 1 if level < _TOP_LEVELS else depth - level
            parallel_map(partial(_build, self.nodes, levels), range(1 << level, 2 << level))

    def search(self, queries: Array, k: int, width: int) -> Nearest:
        return _search(self.nodes, self.p, queries, k, width)


@kernel
def _build(nodes: Nodes, levels: int, root: int) -> None:
    """Split the `root` node, and the nodes under it, to this many levels."""
    points, numbers, spans, columns, thresholds = nodes
    sample = np.empty(int(math.sqrt(len(points))) + 2)
    for level in range(levels):
        for node in range(root << level, (root + 1) << level):
            start, stop = spans[node]
            column, threshold = _choose_split(points[start:stop], sample)
            middle = start + _partition(points[start:stop], numbers[start:stop], column, threshold)
            columns[node], thresholds[node] = column, threshold
            spans[2 * node], spans[2 * node + 1] = (start, middle), (middle, stop)


@kernel(borrow=True)
def _choose_split(points: Array, sample: Array) -> tuple[int, float]:
    """A sample's widest column, and the middle of the gap in its values that is nearest their median."""
    size = min(int(math.sqrt(len(points))) // 2 * 2 + 2, len(points))
    step, chosen, widest = len(points) // max(size, 1), 0, 0.0
    for column in range(points.shape[1]):
        spread = 0.0
        for place in range(size // 2):
            spread += abs(points[place * step, column] - points[(place + size // 2) * step, column])
        if spread > widest:
            chosen, widest = column, spread
    for count in range(size):  # an insertion sort
        value, place = points[count * step, chosen], count
        while place > 0 and sample[place - 1] > value:
            sample[place], place = sample[place - 1], place - 1
        sample[place] = value
    for away in range(size // 2):
        for place in (size // 2 - away, size // 2 + away):
            if sample[place - 1] < sample[place]:
                return chosen, sample[place - 1] / 2 + sample[place] / 2
    return chosen, math.inf


@kernel(borrow=True)
def _partition(points: Array, numbers: Array, column: int, threshold: float) -> int:
    """Move the rows below the threshold to the front, and count them. Swapping every row spares a branch."""
    below = np.uint64(0)
    for row in range(len(points)):
        is_below = points[row, column] < threshold
        for each in range(points.shape[1]):
            points[below, each], points[row, each] = points[row, each], points[below, each]
        numbers[below], numbers[row] = numbers[row], numbers[below]
        below += np.uint64(is_below)
    return int(np.int64(below))


@kernel
def _search(nodes: Nodes, p: float, queries: Array, k: int, width: int) -> Nearest:
    lists = shortlists(len(queries), k, width)
    corner, trail = np.empty(queries.shape[1]), np.empty(64)  # no tree is deeper
    for query in range(len(queries)):
        _traverse(nodes, p, queries[query], lists, query, corner, trail)
    return in_order(lists)


@kernel(borrow=True)
def _traverse(nodes: Nodes, p: float, query: Array, lists: Shortlists, slot: int, corner: Array, trail: Array) -> None:
    """Search the query's leaf, then climb, and cross each split whose far side may hold a neighbour.

    `corner` is the node's nearest point to the query, and `trail` what it held before each crossing.
    """
    points, numbers, spans, columns, thresholds = nodes
    for column in range(len(query)):
        corner[column] = query[column]
    node, crossed = _ROOT, 0
    while True:
        while node < len(columns):
            node = 2 * node + (query[columns[node]] >= thresholds[node])
        for row in range(spans[node, 0], spans[node, 1]):
            offer(lists, slot, distance_between(points[row], query, p), numbers[row])
        limit = lists.limits[slot]
        while node > _ROOT:
            column, threshold = columns[node // 2], thresholds[node // 2]
            if node % 2 != (query[column] >= threshold):  # both sides are done
                crossed -= 1
                corner[column] = trail[crossed]
            elif abs(query[column] - threshold) <= limit:
                trail[crossed], corner[column] = corner[column], threshold
                if distance_between(corner, query, p) <= limit * TIE:
                    break
                corner[column] = trail[crossed]
            node //= 2
        if node == _ROOT:
            return
        node ^= 1  # its sibling
        crossed += 1
