"""From counts to tf-idf."""

from itertools import pairwise

import numpy as np

from oddsmith.native.jit import kernel
from oddsmith.support.threads import even_ranges, parallel_map
from oddsmith.support.types import CSR, Array

_PIECE_VALUES = 1 << 19
_POWERS = {None: 0, "l1": 1, "l2": 2}
NORMS = tuple(_POWERS)


def text_frequencies(counts: CSR, weights: Array) -> Array:
    """For each term, the summed weight of the rows that hold it."""
    halves = even_ranges(counts.shape[0], 1 if counts.nnz < _PIECE_VALUES else 2)

    def add_up(rows: tuple[int, int]) -> Array:
        totals = np.zeros(counts.shape[1])
        _add_rows(counts.indices, counts.indptr, weights, *rows, totals)
        return totals

    first, *others = parallel_map(add_up, halves)
    return sum(others, first)


def inverse_frequencies(frequencies: Array, n_texts: float) -> Array:
    return np.log((1 + n_texts) / (1 + frequencies)) + 1


def dampen(counts: CSR) -> None:
    """Replace each count by 1 + ln(count)."""

    def dampen_rows(rows: tuple[int, int]) -> None:
        values = counts.data[counts.indptr[rows[0]] : counts.indptr[rows[1]]]
        np.log(values, out=values)
        values += 1

    parallel_map(dampen_rows, _row_ranges(counts))


def scale_rows(matrix: CSR, scales: Array, norm: str | None, out: Array) -> None:
    """Write to `out` the stored values times their columns' `scales`, each row then divided by its `norm`."""
    parallel_map(
        lambda rows: _scale_rows(matrix.data, matrix.indices, matrix.indptr, scales, _POWERS[norm], *rows, out),
        _row_ranges(matrix),
    )


def _row_ranges(matrix: CSR) -> list[tuple[int, int]]:
    cuts = np.searchsorted(matrix.indptr, np.arange(_PIECE_VALUES, matrix.nnz, _PIECE_VALUES))
    return list(pairwise([0, *cuts.tolist(), matrix.shape[0]]))


@kernel
def _add_rows(indices: Array, indptr: Array, weights: Array, start: int, stop: int, totals: Array) -> None:
    for row in range(start, stop):
        weight = weights[row]
        if weight != 0:
            for column in indices[indptr[row] : indptr[row + 1]]:
                totals[np.uint32(column)] += weight


@kernel(reorder=True)
def _scale_rows(
    values: Array, indices: Array, indptr: Array, scales: Array, power: int, start: int, stop: int, out: Array
) -> None:
    for row in range(start, stop):
        first, last = np.uint64(indptr[row]), np.uint64(indptr[row + 1])
        total = 0.0
        for entry in range(first, last):
            value = values[entry] * scales[np.uint32(indices[entry])]
            out[entry] = value
            total += value * value if power == 2 else value
        if power and total > 0:
            factor = 1 / (np.sqrt(total) if power == 2 else total)
            for entry in range(first, last):
                out[entry] *= factor
