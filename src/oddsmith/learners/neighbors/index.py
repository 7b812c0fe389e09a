"""Find nearest rows exactly, by whichever search suits the data and the number of queries."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from oddsmith.core.inputs import is_sparse
from oddsmith.core.matrix.vectors import read_only
from oddsmith.learners.neighbors.dense import scan
from oddsmith.learners.neighbors.shortlist import Nearest
from oddsmith.learners.neighbors.sketch import Sketch, useful_directions
from oddsmith.learners.neighbors.sparse import InvertedIndex
from oddsmith.learners.neighbors.tree import KDTree
from oddsmith.native.jit import kernel
from oddsmith.support.errors import DataError, OptionError
from oddsmith.support.threads import parallel_map, thread_count
from oddsmith.support.types import CSR, Array

# Every metric is searched as a p-norm: Hamming counts with p = 0, and cosine is Euclidean between unit rows.
POWERS = {"euclidean": 2.0, "manhattan": 1.0, "chebyshev": math.inf, "minkowski": 2.0, "cosine": 2.0, "hamming": 0.0}
ALIASES = {"l2": "euclidean", "l1": "manhattan", "cityblock": "manhattan", "infinity": "chebyshev"}

BLOCK_QUERIES = 256
BLOCK_NEIGHBORS = 1 << 17  # held by a thread at once, however many rows tie
SPARE = 16  # places in a list for rows that tie, at the first attempt
THREAD_WORK = 5_000_000  # coordinate differences that repay waking a thread

Search = Callable[[Any, int, int], Nearest]  # of the queries, k, and the lists' width


class Neighborhoods(NamedTuple):
    """For some queries, the nearest rows in order. Places that are not used have an infinite distance."""

    queries: Array
    distances: Array
    rows: Array


class Index:
    """An array or CSR of rows to search. A tree or sketch is built once enough queries have come to repay it."""

    def __init__(self, X: Any, metric: str = "euclidean", p: float = 2.0) -> None:
        self.metric = ALIASES.get(metric, metric) if isinstance(metric, str) else metric
        if self.metric not in tuple(POWERS):
            raise OptionError(f"metric must be one of {', '.join(POWERS)}, not {metric!r}.")
        self.p = float(p) if self.metric == "minkowski" else POWERS[self.metric]
        self.n_rows, self.n_columns = X.shape
        if is_sparse(X) and X.nnz > self.n_rows * self.n_columns / 8:
            X = X.toarray()
        self.sparse = is_sparse(X)
        if self.metric == "cosine":
            X = _unit_rows(X, blank_axis=0)
        self.X = X if self.sparse else np.ascontiguousarray(X)
        self._demand = 0  # the queries so far
        self._built: tuple[str, Search] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_demand": 0, "_built": None}

    def nearest(self, queries: Array | CSR | None, k: int) -> Nearest:
        """The distances and numbers of each query's k nearest rows. None asks for each row's nearest other rows."""
        search, blocks = self._plan(queries, k)
        shape = self._count(queries), k
        distances, rows = np.empty(shape), np.empty(shape, np.int64)

        def keep(block: slice) -> None:
            distances[block], rows[block] = self._find(search, queries, block, k, 0)

        parallel_map(keep, blocks)
        return distances, rows

    def answers(
        self, queries: Array | CSR | None, k: int, answer: Callable[[Neighborhoods], Array], *shape: int
    ) -> Array:
        """What `answer` makes of each query's neighbours and their ties, as an array of (queries, *shape)."""
        copies: Array | slice = slice(None)
        if isinstance(queries, np.ndarray) and _often_repeat(queries):  # such queries tie with many rows, which is slow
            _, firsts, copies = np.unique(_as_records(queries), return_index=True, return_inverse=True)
            queries = queries[firsts]
        results = np.empty((self._count(queries), *shape))

        def keep(found: Neighborhoods) -> None:
            results[found.queries] = answer(found)

        self.visit(queries, k, keep)
        return results[copies]

    def visit(self, queries: Array | CSR | None, k: int, use: Callable[[Neighborhoods], None]) -> None:
        """Hand `use` the k nearest rows, and all that tie with the kth, for a block of queries at a time.

        Each query comes once, in no set order and on any thread.
        """
        search, blocks = self._plan(queries, k)
        others = self.n_rows - k - (queries is None)

        def search_with_ties(numbers: Array, spare: int) -> None:
            distances, rows = self._find(search, queries, numbers, k, min(spare, others))
            if spare < others and (full := distances[:, -1] < math.inf).any():  # more may tie: retry with more room
                crowded = numbers[full]
                step = BLOCK_NEIGHBORS // (k + 8 * spare) + 1
                for start in range(0, len(crowded), step):
                    search_with_ties(crowded[start : start + step], 8 * spare)
                numbers, distances, rows = numbers[~full], distances[~full], rows[~full]
            if len(numbers):
                use(Neighborhoods(numbers, distances, rows))

        parallel_map(lambda block: search_with_ties(np.arange(block.start, block.stop), SPARE + k // 2), blocks)

    def _count(self, queries: Array | CSR | None) -> int:
        return self.n_rows if queries is None else queries.shape[0]

    def _find(self, search: Search, queries: Array | CSR | None, block: slice | Array, k: int, spare: int) -> Nearest:
        """The nearest rows for a block of the queries, with room for `spare` more that tie with the kth."""
        k += queries is None
        distances, rows = search(self._points(queries, block), k, k + spare)
        if np.isinf(distances[:, k - 1]).any():
            raise DataError("The distances between rows are too large for float64. Scale the columns down.")
        if self.metric == "cosine":
            distances = distances**2 / 2
        elif self.metric == "hamming":
            distances /= self.n_columns
        return _without_self(np.r_[block], distances, rows) if queries is None else (distances, rows)

    def _plan(self, queries: Array | CSR | None, k: int) -> tuple[Search, list[slice]]:
        """A way to search, and the queries in blocks for the threads."""
        if k > self.n_rows - (queries is None):
            raise OptionError(
                f"Expected n_neighbors {'<' if queries is None else '<='} n_samples_fit, but n_neighbors = {k} "
                f"and n_samples_fit = {self.n_rows}. Ask for fewer neighbours, or train on more rows."
            )
        count = self._count(queries)
        method = self._method(count)
        pieces = 8 if queries is None else thread_count()  # sums over left-out rows must not depend on the threads
        work_per_query = 1000 * (k + 5)
        largest = BLOCK_NEIGHBORS // (k + SPARE) + 1
        if method != "tree":  # the others pass over every row, while a block's queries stay in cache
            work_per_query += self.n_rows * (self.n_columns + 8)
            largest = min(largest, BLOCK_QUERIES if self.n_rows > 2000 else 4 * BLOCK_QUERIES)
        size = min(max(math.ceil(count / pieces), THREAD_WORK // work_per_query, 4), largest)
        return self._search(method, k), [slice(at, min(at + size, count)) for at in range(0, count, size)]

    def _method(self, count: int) -> str:
        """The quickest method for `count` more queries, by measured break-even points. All find the same rows."""
        if self.sparse:
            return "inverted"
        n_rows, n_columns = self.X.shape
        self._demand += count + 8  # a lone query costs as much as several that share a pass
        scan_work = n_rows * (n_columns + 32)
        too_small = n_rows < 32 or count * scan_work < 50_000
        too_early = self._demand < 24 or self._demand * scan_work < 1_000_000
        if too_small or too_early:
            return "scan"
        if self.p > 0 and n_columns < math.log2(n_rows / n_columns / 250) and self._demand > 500:
            return "tree"
        if self.p == 2 and n_columns >= 96 and self._demand > 500 + 3e7 / n_rows:
            return "projected"
        return "sketch"

    def _search(self, method: str, k: int) -> Search:
        if method == "scan":
            return partial(scan, read_only(self.X), self.p)
        built = self._built
        if built is None or built[0] != method:
            built = self._built = method, self._build(method, k)
        return built[1]

    def _build(self, method: str, k: int) -> Search:
        if method == "inverted":
            return InvertedIndex(self.X, self.p).search
        X = read_only(self.X)
        if method == "tree":
            return KDTree(X, self.p).search
        return Sketch(X, self.p, useful_directions(X, k) if method == "projected" else None).search

    def _points(self, queries: Array | CSR | None, block: slice | Array) -> Array | CSR:
        """These queries, in the form in which the rows are kept."""
        points: Any = (self.X if queries is None else queries)[block]
        if self.sparse and not is_sparse(points):
            points = type(self.X)(points)
        elif is_sparse(points) and not self.sparse:
            points = points.toarray()
        if self.metric == "cosine" and queries is None:  # already unit rows, but on the rows' blank axis
            points = points[:, np.r_[: self.n_columns, self.n_columns + 1, self.n_columns]]
        elif self.metric == "cosine":
            points = _unit_rows(points, blank_axis=1)
        return points if self.sparse else read_only(np.ascontiguousarray(points, np.float64))


def _as_records(rows: Array) -> Array:
    return np.ascontiguousarray(rows).view((np.void, rows.shape[1] * rows.itemsize)).ravel()


def _often_repeat(rows: Array) -> bool:
    if len(rows) < 2 * BLOCK_QUERIES:
        return False
    sample = _as_records(rows[:: len(rows) // BLOCK_QUERIES])
    return len(np.unique(sample)) < 0.9 * len(sample)


def _unit_rows(X: Any, blank_axis: int) -> Array | CSR:
    """Rows of length 1. A row of zeros points along one of two added axes, at cosine distance 1 from every other."""
    blanks = np.zeros((X.shape[0], 2))
    if is_sparse(X):
        from scipy.sparse import csr_array, hstack

        blanks[:, blank_axis] = X.count_nonzero(axis=1) == 0
        units = hstack([X, csr_array(blanks)], format="csr", dtype=np.float64)
        _normalise(units.data, units.indptr.astype(np.int64))
    else:
        blanks[:, blank_axis] = ~X.any(axis=1)
        units = np.ascontiguousarray(np.hstack([X, blanks]))
        _normalise(units.reshape(-1), np.arange(0, units.size + 1, units.shape[1]))
    return units


@kernel
def _normalise(values: Array, starts: Array) -> None:
    """Dividing by the largest entry first makes parallel rows equal to the last bit, and nothing can overflow."""
    for row in range(len(starts) - 1):
        entries = values[starts[row] : starts[row + 1]]
        largest, squares = 0.0, 0.0
        for value in entries:
            largest = max(largest, abs(value))
        for place in range(len(entries)):
            entries[place] /= largest
            squares += entries[place] ** 2
        for place in range(len(entries)):
            entries[place] *= 1.0 / math.sqrt(squares)


def _without_self(numbers: Array, distances: Array, rows: Array) -> Nearest:
    """Drop each query's own row or, if others crowded it out, the last."""
    droppable = rows == numbers[:, None]
    droppable[:, -1] = True
    others = np.arange(rows.shape[1]) != droppable.argmax(axis=1)[:, None]
    return distances[others].reshape(len(rows), -1), rows[others].reshape(len(rows), -1)
