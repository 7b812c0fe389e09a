"""Least squares with more columns than rows. The weights combine the rows, so the system is rows × rows."""

import numpy as np
from scipy.linalg import lapack

from oddsmith.core.losses import Squared
from oddsmith.core.shards import Shards
from oddsmith.core.types import Array
from oddsmith.optimize.factor import Centring
from oddsmith.optimize.normal_equations import Solution, relative_gap, require_finite_products
from oddsmith.optimize.objective import Objective

_MOST_REFINEMENTS = 4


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
        products = rows @ rows.T
        products = products if isinstance(products, np.ndarray) else products.toarray()
        if self.restored.any():
            along = rows @ self.restored
            products += along + along[:, None] + self.restored @ self.restored
        products = self.centred(self.centred(products * self.roots * self.roots[:, None]).T)
        return products + np.outer(self.constant, (2 * products.trace() + 1e-300) * self.constant)

    def centred(self, values: Array) -> Array:
        return values - np.multiply.outer(self.constant, self.constant @ values)

    def solve(self, l2: float, tol: float) -> Solution | None:
        """None if the solution cannot be certified, as when rows repeat and there is no penalty."""
        triangle, failed = lapack.dpotrf(self.kernel + l2 * np.eye(len(self.kernel)), overwrite_a=True)
        if failed:
            return None
        dual = np.zeros(len(self.roots))
        mismatch = self.centred(self.roots * self.targets)
        for _ in range(_MOST_REFINEMENTS):
            dual = self.centred(dual + lapack.dpotrs(triangle, mismatch)[0])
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
