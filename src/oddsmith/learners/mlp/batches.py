"""Deal one shard's rows out in batches, into the buffers that a replayed graph reads."""

from typing import Any, NamedTuple

import numpy as np

from oddsmith.autodiff.products import SparseRows
from oddsmith.autodiff.program import SPEED, Job, Task, pieces
from oddsmith.core.inputs import is_sparse
from oddsmith.core.jit import kernel
from oddsmith.core.types import CSR, Array

GLANCE = 256  # rows


class Rows(NamedTuple):
    X: Array | CSR
    targets: Array  # float64
    weights: Array  # float64; a row of weight 0 is never visited

    @property
    def mean_weight(self) -> float:
        return float(self.weights.sum() / np.count_nonzero(self.weights))

    def glance(self) -> "Rows":
        """A few that have weight, evenly spaced."""
        visited = np.flatnonzero(self.weights)
        return Rows(*(part[visited[:: len(visited) // GLANCE + 1]] for part in self))


def count_batches(n_rows: int, batch_size: int) -> int:
    return -(-n_rows // batch_size)


class Batches:
    """At turn t, `jobs` copy batch t into `x`, `targets`, `weights` and the dropout `keys`.

    Batches differ in size by at most one row, since a short last one would make a noisy step. The graph's shapes are
    fixed, so the smaller ones are padded with a row of weight 0.
    """

    def __init__(self, rows: Rows, batch_size: int, n_keys: int, dtype: Any) -> None:
        self._rows, self._visited = rows, np.flatnonzero(rows.weights)
        self.n_rows = len(self._visited)
        self.count = count_batches(self.n_rows, batch_size)
        edges = np.arange(self.count + 1) * self.n_rows // self.count
        size = count_batches(self.n_rows, self.count)
        places = edges[:-1, None] + np.arange(size)
        self._real, self._places = places < edges[1:, None], np.minimum(places, self.n_rows - 1)
        self._picks, self._shares = np.empty(places.shape, np.int64), np.empty(places.shape)
        self._keys = np.empty((self.count, n_keys), np.uint32)
        self.targets, self.weights, self.keys = np.zeros(size), np.zeros(size), np.zeros(n_keys, np.uint32)
        labels = self._picks, self._shares, self._keys, rows.targets, self.targets, self.weights, self.keys
        self.x, gather = (_sparse_buffers if is_sparse(rows.X) else _dense_buffers)(rows.X, self._picks, dtype)
        self.jobs = [gather, [Task(_gather_labels, labels)]]

    def deal(self, order: Array, batch_weight: float, random: np.random.Generator) -> None:
        """Plan an epoch that takes the rows in this order, each weighing its share of `batch_weight`."""
        self._picks[:] = self._visited[order[self._places]]
        self._shares[:] = self._rows.weights[self._picks] * self._real / batch_weight
        self._keys[:] = random.integers(2**32, size=self._keys.shape, dtype=np.uint32)


def _dense_buffers(X: Array, picks: Array, dtype: Any) -> tuple[tuple[Array, ...], Job]:
    X, batch = np.ascontiguousarray(X), np.zeros((picks.shape[1], X.shape[1]), dtype)
    cuts = pieces(X.shape[1], batch.size / SPEED)  # by columns, as the first layer reads them
    return (batch,), [Task(_gather_dense, (batch, X, picks, cut.start, cut.stop)) for cut in cuts]


def _sparse_buffers(X: CSR, picks: Array, dtype: Any) -> tuple[tuple[Array, ...], Job]:
    size = picks.shape[1]
    lengths = np.sort(np.diff(X.indptr))
    room = int(lengths[-size:].sum() + lengths[-1])  # the longest rows, and one for padding
    batch = np.zeros(size + 1, np.int64), np.zeros(room, np.int32), np.zeros(room, dtype)
    return batch, [Task(_gather_sparse, (*batch, *SparseRows.of(X, dtype), picks))]


@kernel(borrow=True)
def _gather_labels(task: Any, turn: int) -> None:
    picks, shares, all_keys, all_targets, targets, weights, keys = task[0]
    for row in range(len(targets)):
        targets[row], weights[row] = all_targets[picks[turn, row]], shares[turn, row]
    for layer in range(len(keys)):
        keys[layer] = all_keys[turn, layer]


@kernel(borrow=True)
def _gather_dense(task: Any, turn: int) -> None:
    batch, X, picks, start, stop = task[0]
    for row in range(len(batch)):
        source, copy = X[picks[turn, row], start:stop], batch[row, start:stop]
        for column in range(len(copy)):
            copy[column] = source[column]


@kernel(borrow=True)
def _gather_sparse(task: Any, turn: int) -> None:
    starts, columns, values, all_starts, all_columns, all_values, picks = task[0]
    filled = 0
    for row, pick in enumerate(picks[turn]):
        for entry in range(all_starts[pick], all_starts[pick + 1]):
            columns[filled], values[filled] = all_columns[entry], all_values[entry]
            filled += 1
        starts[row + 1] = filled
