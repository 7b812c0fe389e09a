"""A shard as the kernels of descent read it, and the course of an epoch through shards."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from oddsmith.core.shards.shards import Shard
from oddsmith.optimize.descent.rows import Rows, rows_of
from oddsmith.optimize.descent.schedules import epoch_order, shard_order
from oddsmith.support.types import Array

TARGET, WEIGHT = range(2)
ROW_WORK = 32  # what a row costs beyond its entries
_CALL_WORK = 2**23  # entries; a kernel cannot be interrupted, so each call is kept to a fraction of a second


class Examples(NamedTuple):
    rows: Rows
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
