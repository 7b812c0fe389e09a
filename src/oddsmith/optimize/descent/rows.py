"""Rows visited one at a time, in any order, and the course of an epoch through shards.

Through `span` and `column`, one kernel serves dense and sparse rows.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from oddsmith.core.matrix.vectors import read_only
from oddsmith.core.shards import Shard
from oddsmith.native.intrinsics import prefetch
from oddsmith.native.jit import kernel
from oddsmith.optimize.descent.schedules import epoch_order, shard_order
from oddsmith.support.machine import CACHE_LINE
from oddsmith.support.threads import parallel_map
from oddsmith.support.types import CSR, Array

_BLOCK = 2**16  # entries
_ONE = np.uint64(1)
_AHEAD = 8  # rows
_LINES = 16  # to fetch of a row; the processor's own prefetcher follows on from there
TARGET, WEIGHT = range(2)
ROW_WORK = 32  # what a row costs beyond its entries
_CALL_WORK = 2**23  # entries; a kernel cannot be interrupted, so each call is kept to a fraction of a second


class DenseView(NamedTuple):
    values: Array  # flat
    width: int


class SparseView(NamedTuple):
    values: Array
    columns: Array  # unsigned, as are all indices here, which spares Numba its test for negative ones
    starts: Array  # of each row, and then the end of the last


RowView = DenseView | SparseView
Subscript = int | np.uint64


def rows_of(X: Array | CSR) -> RowView:
    """Sparse X must have contiguous arrays, as a `Matrix`'s has."""
    if isinstance(X, np.ndarray):
        return DenseView(read_only(in_row_order(X)).reshape(-1), X.shape[1])
    columns, starts = read_only(X.indices).view(f"u{X.indices.itemsize}"), read_only(X.indptr.astype(np.uint64))
    return SparseView(read_only(X.data), columns, starts)


def in_row_order(X: Array) -> Array:
    """X itself, or a C-ordered copy, made in blocks that stay in cache."""
    if X.flags.c_contiguous:
        return X
    copy, height = np.empty(X.shape, X.dtype), max(_BLOCK // X.shape[1], 64)
    parallel_map(lambda top: np.copyto(copy[top : top + height], X[top : top + height]), range(0, len(X), height))
    return copy


def _by_kind(dense: Callable[..., Any], sparse: Callable[..., Any]) -> Callable[..., Any]:
    """A function for kernels only, which compiles to one of these two, as its first argument's type decides."""

    def either(*arguments: Any) -> Any:
        raise NotImplementedError

    register = overload(either, inline="always", strict=False)
    register(lambda rows, *others: dense if rows.instance_class is DenseView else sparse)
    return either


def _fetch_sparse_indices(rows: SparseView, row: int, later_row: int) -> None:
    prefetch(rows.starts, later_row)
    _fetch_lines(rows.columns, rows.starts[row], rows.starts[row + 1])


# Where a row's entries start and stop in `rows.values`.
span = _by_kind(
    lambda rows, row: (np.uint64(row * rows.width), np.uint64((row + 1) * rows.width)),
    lambda rows, row: (rows.starts[row], rows.starts[row + 1]),
)
# The column of an entry in the row that begins at `start`.
column = _by_kind(lambda rows, start, entry: entry - start, lambda rows, start, entry: rows.columns[entry])
_fetch_indices = _by_kind(lambda rows, row, later_row: None, _fetch_sparse_indices)


@kernel(inline=True, borrow=True)
def _fetch_lines(array: Array, start: int, stop: int) -> None:
    line, first = CACHE_LINE // array.itemsize, np.intp(start)
    for entry in range(first, min(np.intp(stop) + line - 1, first + _LINES * line), line):
        prefetch(array, entry)


@kernel(inline=True, borrow=True)
def fetch_ahead(rows: RowView, labels: Array, order: Array, position: int) -> None:
    """Ask for a row that is soon due, and its labels. In random order, memory is slower than the arithmetic."""
    last = len(order) - 1
    row = order[min(position + _AHEAD, last)]
    start, stop = span(rows, row)
    _fetch_lines(rows.values, start, stop)
    _fetch_indices(rows, row, order[min(position + 2 * _AHEAD, last)])
    prefetch(labels, row * labels.shape[1])


@kernel(reorder=True, inline=True, borrow=True)
def dot(rows: RowView, row: int, table: Array, output: Subscript) -> float:
    """The row times `table[output]`."""
    start, stop = span(rows, row)
    entry, total, other = start, 0.0, 0.0
    while hasattr(rows, "columns") and entry + _ONE < stop:  # two plain sums are quicker than vector gathers
        total += rows.values[entry] * table[output, column(rows, start, entry)]
        other += rows.values[entry + _ONE] * table[output, column(rows, start, entry + _ONE)]
        entry += _ONE + _ONE
    for rest in range(entry, stop):
        total += rows.values[rest] * table[output, column(rows, start, rest)]
    return total + other


@kernel(reorder=True, inline=True, borrow=True)
def add(rows: RowView, row: int, factor: float, table: Array, output: Subscript) -> None:
    """Add `factor` times the row to `table[output]`."""
    start, stop = span(rows, row)
    for entry in range(start, stop):
        table[output, column(rows, start, entry)] += factor * rows.values[entry]


@kernel(inline=True, borrow=True)
def _by_column(table: Array) -> bool:
    """Whether a column's cells lie side by side, and are enough to fill a vector."""
    return len(table) >= 8 and table.strides[0] < table.strides[1]


@kernel(reorder=True, inline=True, borrow=True)
def dots(rows: RowView, row: int, table: Array, out: Array) -> None:
    """The row times each row of `table`."""
    if _by_column(table):
        out[:] = 0.0
        start, stop = span(rows, row)
        for entry in range(start, stop):
            j, value = column(rows, start, entry), rows.values[entry]
            for output in range(len(table)):
                out[output] += value * table[output, j]
    else:
        for output in range(len(table)):
            out[output] = dot(rows, row, table, output)


@kernel(reorder=True, inline=True, borrow=True)
def add_to_each(rows: RowView, row: int, factors: Array, table: Array) -> None:
    """Add the row to each row of `table`, times that one's factor."""
    if _by_column(table):
        start, stop = span(rows, row)
        for entry in range(start, stop):
            j, value = column(rows, start, entry), rows.values[entry]
            for output in range(len(table)):
                table[output, j] += value * factors[output]
    else:
        for output in range(len(table)):
            if factors[output] != 0:
                add(rows, row, factors[output], table, output)


class Examples(NamedTuple):
    rows: RowView
    labels: Array  # each row's target and weight, side by side so that they share a cache line

    @staticmethod
    def of(shard: Shard) -> "Examples":
        def lay_out() -> Examples:
            return Examples(rows_of(shard.matrix.explicit()), np.column_stack([shard.targets, shard.weights]))

        return shard.recall("examples", None, lay_out)


def visits(shards: Sequence[Shard], seed: int, epoch: int, sampling: str) -> Iterator[tuple[Shard, Array]]:
    """One epoch: each shard, fetched only when its turn comes, and the order of its rows."""
    for number in shard_order(len(shards), seed, epoch, sampling):
        shard = shards[number]
        yield shard, epoch_order(len(shard.targets), seed, epoch, sampling, number)


def short_calls(order: Array, examples: Examples, n_outputs: int, n_columns: int, batch_size: int = 1) -> list[Array]:
    """Cut `order` between batches, into stretches that each repay a sweep over the columns."""
    work = max(_CALL_WORK // n_outputs, 16 * n_columns)
    batch_work = batch_size * (len(examples.rows.values) // len(examples.labels) + ROW_WORK)
    length = max(work // batch_work, 1) * batch_size
    return [order[start : start + length] for start in range(0, len(order), length)]
