"""Deal one shard's rows out in batches, into the buffers that a replayed graph reads."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from oddsmith.autodiff.layers.products import ROW_BIAS, SparseRows
from oddsmith.core.inputs import WeightedRows
from oddsmith.core.matrix.vectors import aligned
from oddsmith.native.intrinsics import prefetch
from oddsmith.native.jit import kernel
from oddsmith.native.program import SPEED, Job, Task, pieces
from oddsmith.optimize.descent.rows import in_row_order
from oddsmith.support.machine import CACHE_LINE
from oddsmith.support.types import Array

SAMPLE_ROWS = 256
AHEAD = 8  # rows that are asked of memory before they are copied


def sample_of(rows: WeightedRows) -> WeightedRows:
    """A few rows that have weight, evenly spaced."""
    visited = np.flatnonzero(rows.weights)
    return rows.take(visited[:: len(visited) // SAMPLE_ROWS + 1])


def count_batches(n_rows: int, batch_size: int) -> int:
    return -(-n_rows // batch_size)


class BatchBuffers(NamedTuple):
    """The buffers that a training step reads."""

    targets: Array
    weights: Array
    keys: Array  # of each layer's dropout
    x: tuple[Array, ...]  # a matrix, or the three arrays of sparse rows


class Batches:
    """A shard's rows, cut into batches. A row of weight 0 is never visited.

    They differ in size by at most one row, since a short last one would make a noisy step. The graph's shapes are
    fixed, so the smaller ones are padded with a row of weight 0.
    """

    def __init__(self, rows: WeightedRows, batch_size: int, n_keys: int) -> None:
        self._rows, self._visited = rows, np.flatnonzero(rows.weights)
        self.n_rows = len(self._visited)
        self.count = count_batches(self.n_rows, batch_size)
        self.size = count_batches(self.n_rows, self.count)
        self._picks = np.empty((self.count, self.size), np.int64)
        self._shares = np.empty(self._picks.shape)
        self._keys = np.zeros((self.count, n_keys), np.uint32)
        self.room = 0  # for a sparse batch's entries; a power of two, so that other shards are likely to need the same
        if not isinstance(rows.X, np.ndarray):
            lengths = np.sort(np.diff(rows.X.indptr))
            self.room = 1 << int(lengths[-self.size :].sum() + lengths[-1]).bit_length()

    def buffers(self, dtype: Any) -> BatchBuffers:
        x: tuple[Array, ...]
        if self.room:
            x = np.zeros(self.size + 1, np.int64), np.zeros(self.room, np.int32), np.zeros(self.room, dtype)
        else:
            x = (aligned((self.size, self._rows.X.shape[1]), dtype, np.zeros),)
        return BatchBuffers(np.zeros(self.size), np.zeros(self.size), np.zeros_like(self._keys[0]), x)

    def jobs(self, batch: BatchBuffers) -> list[Job]:
        """At turn t, these copy batch t into the buffers."""
        X, picks, x = self._rows.X, self._picks, batch.x
        if self.room:
            gather = [Task(_gather_sparse, (*x, *SparseRows.of(X, x[-1].dtype), picks))]
        else:
            X = in_row_order(X)
            gather = [Task(_gather_dense, (*block, x[0], X, picks.reshape(-1))) for block in _blocks(x[0])]
        labels = picks, self._shares, self._keys, self._rows.targets, batch.targets, batch.weights, batch.keys
        return [gather, [Task(_gather_labels, labels)]]

    def deal(self, order: Array, batch_weight: float, dropout_seed: Sequence[int] | None) -> None:
        """Plan an epoch that takes the rows in this order, each weighing its share of `batch_weight`."""
        _deal(self._visited[order], self._rows.weights / batch_weight, self._picks, self._shares)
        if dropout_seed:
            self._keys[:] = np.random.default_rng(dropout_seed).integers(2**32, size=self._keys.shape, dtype=np.uint32)


def _blocks(x: Array) -> list[tuple[int, int, int, int]]:
    """Top, bottom, left and right of the pieces in which the first layer is likely to read a batch."""
    height, width = x.shape
    if ROW_BIAS * height >= width:
        return [(cut.start, cut.stop, 0, width) for cut in pieces(height, x.size / SPEED)]
    return [(0, height, cut.start, cut.stop) for cut in pieces(width, x.size / SPEED)]


@kernel(borrow=True)
def _deal(order: Array, row_shares: Array, picks: Array, shares: Array) -> None:
    for batch in range(len(picks)):
        start, stop = batch * len(order) // len(picks), (batch + 1) * len(order) // len(picks)
        for row in range(picks.shape[1]):
            picks[batch, row] = pick = order[min(start + row, stop - 1)]
            shares[batch, row] = row_shares[pick] if start + row < stop else 0.0


@kernel(borrow=True)
def _gather_labels(task: Any, turn: int) -> None:
    picks, shares, all_keys, all_targets, targets, weights, keys = task[0]
    for row in range(len(targets)):
        targets[row], weights[row] = all_targets[picks[turn, row]], shares[turn, row]
    for layer in range(len(keys)):
        keys[layer] = all_keys[turn, layer]


@kernel(borrow=True)
def _gather_dense(task: Any, turn: int) -> None:
    top, bottom, left, right, batch, X, picks = task[0]
    line = CACHE_LINE // X.itemsize
    for row in range(top, bottom):
        place = turn * len(batch) + row
        source, later = X[picks[place]], X[picks[min(place + AHEAD, len(picks) - 1)]]
        for column in range(left, right + line - 1, line):
            prefetch(later, column)
        for column in range(np.uint64(left), np.uint64(right)):
            batch[row, column] = source[column]


@kernel(borrow=True)
def _gather_sparse(task: Any, turn: int) -> None:
    starts, columns, values, all_starts, all_columns, all_values, picks = task[0]
    filled = 0
    for row, pick in enumerate(picks[turn]):
        for entry in range(all_starts[pick], all_starts[pick + 1]):
            columns[filled], values[filled] = all_columns[entry], all_values[entry]
            filled += 1
        starts[row + 1] = filled
