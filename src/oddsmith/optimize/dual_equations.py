"""Least squares with more columns than rows. The weights combine the rows, so the system is rows × rows."""

import numpy as np
from scipy.linalg import lapack

from oddsmith.core.losses import Squared
from oddsmith.core.shards import Shards, add_up
from oddsmith.core.threads import even_ranges, parallel_map
from oddsmith.core.types import CSR, Array
from oddsmith.optimize.factor import Centring
from oddsmith.optimize.normal_equations import Solution, relative_gap, require_finite_products
from oddsmith.optimize.objective import Objective

_MOST_REFINEMENTS = 4
_DENSE_PIECES, _SPARSE_PIECES = 8, 16


def _row_products(rows: Array | CSR) -> Array:
    if not isinstance(rows, np.ndarray):
        columns, spans = rows.T.tocsr(), even_ranges(rows.shape[0], _SPARSE_PIECES)
        return np.vstack(parallel_map(lambda span: (rows[slice(*span)] @ columns).toarray(), spans))
    # Each piece has a whole result to add, so it needs many columns to be worth having.
    count = min(2 * (rows.shape[1] // (8 * len(rows)) + 1), _DENSE_PIECES)
    blocks = [rows[:, start:stop] for start, stop in even_ranges(rows.shape[1], count)]
    return add_up(parallel_map(_times_transpose, blocks))


def _times_transpose(block: Array) -> Array:
    with np.errstate(all="ignore"):
        return block @ block.T


class DualEquations:
    """(K + λ) a = t, where K holds the rows' products and t the targets, both centred and scaled by √weight."""

    def __init__(self, shards: Shards, intercept: bool) -> None:
        whole = shards.gather()
        present = np.flatnonzero(whole.weights)
        self.matrix = whole.matrix if len(present) == len(whole.weights) else whole.matrix.take(present)
        self.centring = Centring.of(Objective(shards, Squared(), np.zeros(self.matrix.n_terms), 1, intercept))
        self.restored = self.centring.centres * (not intercept)  # no intercept takes up the shards' centring
        self.roots = np.sqrt(whole.weights[present])
        self.targets = whole.targets[present]
        self.constant = self.roots / np.linalg.norm(self.roots) * intercept
        with np.errstate(all="ignore"):
            self.kernel = self._kernel()
        require_finite_products(self.kernel.trace())

    def _kernel(self) -> Array:
        """K, with a large eigenvalue in the intercept's direction in place of the 0 that centring leaves."""
        rows = self.matrix.explicit().astype(np.float64, copy=False)
        products = _row_products(rows)
        if self.restored.any():
            along = rows @ self.restored
            products += along + along[:, None] + self.restored @ self.restored
        if (self.roots != 1).any():
            products *= np.outer(self.roots, self.roots)
        # Centring both sides, and adding the eigenvalue, is one update of rank 2.
        along = products @ self.constant
        overlap = self.constant @ along
        along -= (overlap / 2 + products.trace() - overlap + 1e-300) * self.constant
        products -= np.c_[along, self.constant] @ np.array([self.constant, along])
        return products

    def centred(self, values: Array) -> Array:
        return values - np.multiply.outer(self.constant, self.constant @ values)

    def solve(self, l2: float, tol: float) -> Solution | None:
        """None if the solution cannot be certified, as when rows repeat and there is no penalty."""
        system = self.kernel.copy().T
        np.fill_diagonal(system, system.diagonal() + l2)
        triangle, failed = lapack.dpotrf(system, lower=True, overwrite_a=True, clean=False)
        if failed:
            return None
        dual = np.zeros(len(self.roots))
        mismatch = self.centred(self.roots * self.targets)
        for _ in range(_MOST_REFINEMENTS):
            dual = self.centred(dual + lapack.dpotrs(triangle, mismatch, lower=True)[0])
            weights, scores = self._primal(dual)
            misses = self.targets - scores
            residuals = self.centred(self.roots * misses)
            mismatch = residuals - l2 * dual  # half its square is the duality gap
            objective = float(residuals @ residuals + l2 * np.vdot(weights, weights)) / 2
            scale = np.linalg.norm(self.roots * self.targets) + np.sqrt(self.kernel.trace()) * np.linalg.norm(weights)
            if (gap := relative_gap(float(mismatch @ mismatch) / 2, objective, scale, tol)) <= tol:
                if self.centring.intercept:
                    weights = np.vstack([weights, np.average(misses, weights=self.roots**2)])
                return Solution(self.centring.undo(weights)[:, 0], objective, gap, None)
        return None

    def _primal(self, dual: Array) -> tuple[Array, Array]:
        slopes = self.roots * dual
        weights = self.matrix.transposed_product(slopes[:, None]) + slopes.sum() * self.restored[:, None]
        return weights, self.matrix.product(weights)[:, 0] + self.restored @ weights
