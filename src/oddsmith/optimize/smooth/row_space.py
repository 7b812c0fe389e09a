"""With far more columns than rows, the best weights combine the rows, so a square problem can stand in."""

import numpy as np

from oddsmith.core.matrix.matrix import Matrix
from oddsmith.core.shards import LocalShards, Shard, add_up
from oddsmith.optimize.objective import Objective
from oddsmith.support.threads import even_ranges, linalg, parallel_map
from oddsmith.support.types import CSR, Array

_MOST_ROWS = 2500  # beyond this, the rows' products cost more than the passes that they save
_DENSE_PIECES, _SPARSE_PIECES = 8, 16


def row_products(rows: Array | CSR) -> Array:
    """rows rowsᵀ, on all threads."""
    if not isinstance(rows, np.ndarray):
        columns, spans = rows.T.tocsr(), even_ranges(rows.shape[0], _SPARSE_PIECES)
        return np.vstack(parallel_map(lambda span: (rows[slice(*span)] @ columns).toarray(), spans))
    # Each piece has a whole result to add, so it needs many columns to be worth having.
    count = min(2 * (rows.shape[1] // (8 * len(rows)) + 1), _DENSE_PIECES)
    blocks = [rows[:, start:stop] for start, stop in even_ranges(rows.shape[1], count)]
    return add_up(parallel_map(_times_transpose, blocks))


def _times_transpose(block: Array) -> Array:
    with np.errstate(all="ignore"):
        block = block.astype(np.float64, copy=False)
        return block @ block.T


class RowSpace:
    """A square problem, `shards`, with the same Gram matrix of rows, and so the same scores under a uniform penalty."""

    @staticmethod
    def suits(objective: Objective) -> bool:
        layout, l2, intercept = objective.layout, objective.term_l2, objective.intercept
        wide = layout.is_dense and layout.n_rows <= min(len(l2) / 2, _MOST_ROWS) and layout.n_entries > 20_000
        return wide and l2.min() == l2.max() > 0 and (intercept or layout.centre is None)

    def __init__(self, whole: Shard, n_outputs: int) -> None:
        self._matrix = whole.matrix
        factor, pivots, rank, _ = linalg().lapack.dpstrf(row_products(whole.matrix.explicit()), lower=True)
        self.n_terms = max(rank, 1)
        factor, pivots = np.tril(factor)[:, : self.n_terms], pivots - 1  # LAPACK counts from 1
        self._triangle, self._spanning = factor[: self.n_terms], pivots[: self.n_terms]
        self.usable = rank > 0 and bool(np.isfinite(factor).all())
        self.shards = LocalShards(whole.with_matrix(Matrix.of(factor[np.argsort(pivots)])), n_outputs)

    def widen(self, weights: Array) -> Array:
        """The wide problem's weights that give the same scores."""
        shares = np.zeros((self._matrix.n_rows, weights.shape[1]))
        shares[self._spanning] = linalg().solve_triangular(self._triangle, weights, trans="T", lower=True)
        return self._matrix.transposed_product(shares)
