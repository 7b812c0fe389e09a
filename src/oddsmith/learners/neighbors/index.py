"""Find nearest rows exactly, by whichever search suits the data and the number of queries."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from oddsmith.core.errors import DataError, OptionError
from oddsmith.core.inputs import is_sparse
from oddsmith.core.jit import kernel
from oddsmith.core.threads import parallel_map, thread_count
from oddsmith.core.types import CSR, Array
from oddsmith.learners.neighbors.dense import scan
from oddsmith.learners.neighbors.shortlist import TIE, empty_shortlists
from oddsmith.learners.neighbors.sketch import Sketch, useful_directions
from oddsmith.learners.neighbors.sparse import InvertedIndex
from oddsmith.optimize.rows import read_only

# Every metric is searched as a p-norm: Hamming counts with p = 0, and cosine is Euclidean between unit rows.
POWERS = {"euclidean": 2.0, "manhattan": 1.0, "chebyshev": math.inf, "minkowski": None, "cosine": 2.0, "hamming": 0.0}
ALIASES = {"l2": "euclidean", "l1": "manhattan", "cityblock": "manhattan", "infinity": "chebyshev"}

BLOCK_QUERIES = 256
BLOCK_NEIGHBORS = 1 << 18  # held by a thread at once, however many rows tie
THREAD_WORK = 5_000_000  # coordinate differences that repay waking a thread

Search = Callable[[Any, int, Array, Array], None]  # (queries, k, distances, rows) fills the last two


class Neighbors(NamedTuple):
    """For some queries, the nearest rows in order. Places that are not used have an infinite distance."""

    queries: Array
    distances: Array
    rows: Array


class Index:
    """An array or CSR of rows to search. Aids to the search are built once enough queries have come to repay them."""

    def __init__(self, X: Any, metric: str = "euclidean", p: float = 2.0) -> None:
        self.metric = ALIASES.get(metric, metric) if isinstance(metric, str) else metric
        if self.metric not in tuple(POWERS):
            raise OptionError(f"metric must be one of {', '.join(POWERS)}, not {metric!r}.")
        self.p = float(p) if (fixed := POWERS[self.metric]) is None else fixed
        self.n_rows, self.n_columns = X.shape
        if is_sparse(X) and X.nnz > self.n_rows * self.n_columns / 8:
            X = X.toarray()
        self.sparse = is_sparse(X)
        if self.metric == "cosine":
            X = _unit_rows(X, blank_axis=0)
        self.X = X if self.sparse else np.ascontiguousarray(X)
        self._demand = 0
        self._built: tuple[str, Search] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_demand": 0, "_built": None}

    def nearest(self, queries: Array | CSR | None, k: int) -> tuple[Array, Array]:
        """The distances and numbers of each query's k nearest rows. None asks for each row's nearest other rows."""
        count = self.n_rows if queries is None else queries.shape[0]
        distances, rows = np.empty((count, k)), np.empty((count, k), np.int64)

        def keep(found: Neighbors) -> None:
            distances[found.queries], rows[found.queries] = found.distances[:, :k], found.rows[:, :k]

        self.visit(queries, k, keep, ties=False)
        return distances, rows

    def answers(self, queries: Array | CSR | None, k: int, answer: Callable[[Neighbors], Array], *shape: int) -> Array:
        """What `answer` makes of each query's neighbours and their ties, as an array of (queries, *shape)."""
        copies: Array | slice = slice(None)
        if isinstance(queries, np.ndarray) and _often_repeat(queries):  # then training rows do too, and many tie
            _, firsts, copies = np.unique(_as_records(queries), return_index=True, return_inverse=True)
            queries = queries[firsts]
        results = np.empty((self.n_rows if queries is None else queries.shape[0], *shape))

        def keep(found: Neighbors) -> None:
            results[found.queries] = answer(found)

        self.visit(queries, k, keep)
        return results[copies]

    def visit(
        self, queries: Array | CSR | None, k: int, use: Callable[[Neighbors], None], *, ties: bool = True
    ) -> None:
        """Hand `use` the k nearest rows, and all that tie with the kth, for a block of queries at a time.

        Each query comes once, in no set order and on any thread.
        """
        if k > self.n_rows - (queries is None):
            raise OptionError(
                f"Expected n_neighbors {'<' if queries is None else '<='} n_samples_fit, but n_neighbors = {k} "
                f"and n_samples_fit = {self.n_rows}. Ask for fewer neighbours, or train on more rows."
            )
        count, wanted = (self.n_rows, k + 1) if queries is None else (queries.shape[0], k)
        method = self._method(count)
        search = self._search(method, wanted)

        def settle(numbers: Array, width: int) -> None:
            width = min(width, self.n_rows)
            for start in range(0, len(numbers), step := max(BLOCK_NEIGHBORS // width, 1)):
                part = numbers[start : start + step]
                distances, rows = empty_shortlists(len(part), width)
                search(self._points(queries, part), wanted, distances, rows)
                _require_finite(distances[:, wanted - 1])
                if ties and width < self.n_rows and (more := distances[:, -1] <= distances[:, wanted - 1] * TIE).any():
                    settle(part[more], 8 * width)
                    part, distances, rows = part[~more], distances[~more], rows[~more]
                found = Neighbors(part, self._in_units(distances), rows)
                if len(part):
                    use(_without_self(found) if queries is None else found)

        spare = 0 if not ties else 1 if method == "tree" else 16 + k
        size = self._block_size(count, method, pieces=8 if queries is None else thread_count())
        parallel_map(lambda at: settle(np.arange(at, min(at + size, count)), wanted + spare), range(0, count, size))

    def _block_size(self, count: int, method: str, pieces: int) -> int:
        if method == "tree":
            return 8 * BLOCK_QUERIES
        worth_a_thread = THREAD_WORK // (self.n_rows * (self.n_columns + 8) + 10_000)
        return min(max(-(-count // pieces), worth_a_thread, 4), BLOCK_QUERIES if self.n_rows > 2000 else 1024)

    def _method(self, count: int) -> str:
        if self.sparse:
            return "inverted"
        n_rows, n_columns = self.X.shape
        self._demand += count + 8  # a lone query costs as much as several that share a pass
        work = n_rows * (n_columns + 32)
        if self._demand < 24 or n_rows < 32 or count * work < 50_000 or self._demand * work < 1_000_000:
            return "scan"
        if self.p >= 1 and n_columns < math.log2(n_rows / 500) and self._demand > 500:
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
            from scipy.spatial import KDTree

            return partial(_search_tree, KDTree(X, leafsize=24, balanced_tree=False, compact_nodes=False), self.p)
        return Sketch(X, self.p, useful_directions(X, k) if method == "projected" else None).search

    def _points(self, queries: Array | CSR | None, numbers: Array) -> Array | CSR:
        """These queries, in the form in which the rows are kept."""
        points: Any = (self.X if queries is None else queries)[numbers]
        if self.sparse and not is_sparse(points):
            points = type(self.X)(points)
        elif is_sparse(points) and not self.sparse:
            points = points.toarray()
        if self.metric == "cosine" and queries is not None:
            points = _unit_rows(points, blank_axis=1)
        return points if self.sparse else read_only(np.ascontiguousarray(points, np.float64))

    def _in_units(self, distances: Array) -> Array:
        if self.metric == "cosine":
            return distances**2 / 2
        return distances / self.n_columns if self.metric == "hamming" else distances


def _as_records(rows: Array) -> Array:
    return np.ascontiguousarray(rows).view((np.void, rows.shape[1] * rows.itemsize)).ravel()


def _often_repeat(rows: Array) -> bool:
    if len(rows) < 2 * BLOCK_QUERIES:
        return False
    sample = _as_records(rows[:: len(rows) // BLOCK_QUERIES])
    return len(np.unique(sample)) < 0.9 * len(sample)


def _search_tree(tree: Any, p: float, queries: Array, k: int, distances: Array, rows: Array) -> None:
    found = tree.query(queries, distances.shape[1], p=p)
    distances[:], rows[:] = (part.reshape(distances.shape) for part in found)
    rows[rows == tree.n] = 0  # the tree's mark for a row too far to measure


def _require_finite(distances: Array) -> None:
    if distances.max() == math.inf:
        raise DataError("The distances between rows are too large for float64. Scale the columns down.")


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


def _without_self(found: Neighbors) -> Neighbors:
    """Drop each query's own row or, if its copies crowded it out, one of those."""
    own = (found.rows == found.queries[:, None]).argmax(axis=1)
    others = np.arange(found.rows.shape[1]) != own[:, None]
    shape = len(own), others.shape[1] - 1
    return Neighbors(found.queries, found.distances[others].reshape(shape), found.rows[others].reshape(shape))
