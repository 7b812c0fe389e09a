"""Find the pairs that need a whole grid: where each of a category's many levels differs a little, no one term tells."""

from collections.abc import Sequence

import numpy as np

from oddsmith.native.jit import kernel
from oddsmith.support.types import Array
from oddsmith.training.linear.search.candidates import Binned
from oddsmith.training.linear.search.proposals import DAMPING

_MANY_LEVELS, _MOST_LEVELS, _INTERVALS = 10, 64, 4
_MOST_CELLS, _MOST_WORK = 1100, 1e8  # of a grid; and rows × outputs × grids tried
_STANDARD_ERRORS = 3.0


def find_grids(columns: Sequence[Binned], slopes: Array, curvatures: Array) -> list[tuple[Binned, Binned]]:
    """The pairs whose cells' slopes vary by clearly more than chance, best first. The arrays are (outputs, rows)."""
    columns = [column for column in columns if column.is_number or column.levels is not None]
    wide = [at for at, column in enumerate(columns) if not column.is_number and len(column.marks) > _MANY_LEVELS]
    if not wide:
        return []
    codes = [_coarse(column, slopes.shape[1]) for column in columns]
    sizes = [int(own.max()) + 1 for own in codes]
    pairs = [(a, b) for a in wide for b in range(len(columns)) if b > a or b not in wide]
    pairs = [(a, b) for a, b in pairs if sizes[a] * sizes[b] <= _MOST_CELLS][: int(_MOST_WORK / slopes.size)]
    dispersion, damping = np.square(slopes).sum() / curvatures.sum(), DAMPING * curvatures.mean()
    gains = {}
    for a, b in pairs:
        sums, masses = _sum_by_cell(codes[a], codes[b], sizes[a], sizes[b], slopes, curvatures)
        for axis in (1, 2):  # what either column does alone is not the pair's
            sums -= masses * sums.sum(axis, keepdims=True) / (masses.sum(axis, keepdims=True) + damping / DAMPING)
        freedoms = masses / (masses + damping) * (1 - 1 / sizes[a]) * (1 - 1 / sizes[b])
        excess = np.sum(np.square(sums) / (masses + damping)) / dispersion - freedoms.sum()
        if excess > _STANDARD_ERRORS * np.sqrt(2 * freedoms.sum()):
            gains[a, b] = excess**2 / (excess + freedoms.sum())  # what is left once the cells are shrunk
    return [(columns[a], columns[b]) for a, b in sorted(gains, key=gains.__getitem__, reverse=True)]


def _coarse(column: Binned, n_rows: int) -> Array:
    """A number's quarter, or a level's rank, from 0 up."""
    values = column.values[:n_rows]
    if not column.is_number:
        return np.where(values < _MOST_LEVELS, values + 1, 0).astype(np.uint8)
    cuts = np.unique(column.marks[np.maximum(len(column.marks) * np.arange(1, _INTERVALS) // _INTERVALS, 1)])
    return (values >= cuts[:, None]).sum(axis=0, dtype=np.uint8)


@kernel
def _sum_by_cell(
    first: Array, second: Array, height: int, width: int, slopes: Array, curvatures: Array
) -> tuple[Array, Array]:
    sums, masses = np.zeros((len(slopes), height, width)), np.zeros((len(slopes), height, width))
    for k in range(len(slopes)):
        for row in range(len(first)):
            sums[k, first[row], second[row]] += slopes[k, row]
            masses[k, first[row], second[row]] += curvatures[k, row]
    return sums, masses
