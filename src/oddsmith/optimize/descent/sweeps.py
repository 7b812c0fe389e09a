"""A batch's two sweeps over its rows: one scores them, and the other adds them into the table.

On wide sparse rows these are nearly all the work, so each is cut in two by columns, and a second thread takes the right
half whenever it gets there first. Each core then keeps to its own half of the table. The result is the same without it.
"""

from typing import NamedTuple

import numpy as np

from oddsmith.native.atomics import GIVE_WAY, claim, increase, new_counters, read, wait_for
from oddsmith.native.jit import kernel
from oddsmith.optimize.descent.rows import Rows, add_to_each, dots, fetch_ahead
from oddsmith.support.types import Array

_POSTED, _CLAIMED, _DONE = range(3)  # each counts sweeps
_PATIENCE = 10_000_000  # looks at a counter: some milliseconds


class Sweeps(NamedTuple):
    halves: tuple[Rows, Rows]  # if the rows are not cut, only the first is read
    labels: Array
    order: Array
    table: Array
    sums: Array  # (halves, a batch's rows, outputs): what scoring writes
    factors: Array  # (a batch's rows, outputs): what adding reads
    counters: Array
    give_way: int

    @staticmethod
    def of(parts: tuple[Rows, ...], labels: Array, order: Array, table: Array, batch_size: int) -> "Sweeps":
        sums, factors = np.empty((len(parts), batch_size, len(table))), np.empty((batch_size, len(table)))
        return Sweeps((parts[0], parts[-1]), labels, order, table, sums, factors, new_counters(3), GIVE_WAY)


@kernel(inline=True, borrow=True)
def sweep(sweeps: Sweeps, number: int) -> None:
    """Sweep 2t scores batch t, and sweep 2t + 1 adds it."""
    counters, n_halves = sweeps.counters, len(sweeps.sums)
    if n_halves > 1:
        increase(counters, _POSTED, 1)
    for half in range(n_halves):
        if half == 0 or claim(counters, _CLAIMED, number):
            _sweep_half(sweeps, number, half)
    if n_halves > 1:
        wait_for(counters, _DONE, number + 1, sweeps.give_way)


@kernel(borrow=True)
def assist(sweeps: Sweeps) -> None:
    """The second thread's part. It leaves if it is kept waiting, so an error in the first cannot strand it."""
    n_batches = -(-len(sweeps.order) // len(sweeps.factors))
    for number in range(2 * n_batches):
        for _ in range(_PATIENCE):
            if read(sweeps.counters, _POSTED, 0) > number:
                break
        else:
            return
        if claim(sweeps.counters, _CLAIMED, number):
            _sweep_half(sweeps, number, len(sweeps.sums) - 1)


@kernel(inline=True, borrow=True)
def _sweep_half(sweeps: Sweeps, number: int, half: int) -> None:
    halves, labels, order, table, sums, factors, counters, _ = sweeps
    rows, start = halves[half], number // 2 * len(factors)
    for i in range(min(len(factors), len(order) - start)):
        if number % 2:
            add_to_each(rows, order[start + i], factors[i], table)
        else:
            fetch_ahead(rows, labels, order, start + i)
            dots(rows, order[start + i], table, sums[half, i])
    if half:
        increase(counters, _DONE, 1)
