"""Least squares with more columns than rows. The shortest weights combine the rows, so the system is rows × rows."""

from collections.abc import Callable

import numpy as np

from oddsmith.core.shards import Shard
from oddsmith.optimize.certificate import quadratic_gap
from oddsmith.optimize.factor import COLLINEAR, Centring, Factor
from oddsmith.optimize.least_squares.normal_equations import Solution, net_targets, require_finite_products
from oddsmith.optimize.objective import Objective
from oddsmith.optimize.smooth.row_space import row_products
from oddsmith.support.threads import linalg
from oddsmith.support.types import Array

_MOST_REFINEMENTS = 4
_LEAST_PIVOT = 1e-10
_ITERATED_TO, _MOST_ITERATIONS = 1e-15, 2000

Inverse = Callable[[Array], Array]


class CentredRows:
    """The rows that have weight, scaled by its square root, with the intercept's direction taken out."""

    def __init__(self, objective: Objective, whole: Shard) -> None:
        intercept = objective.intercept
        present = np.flatnonzero(whole.weights)
        self.matrix = whole.matrix if len(present) == len(whole.weights) else whole.matrix.take(present)
        self.rows = self.matrix.explicit().astype(np.float64, copy=False)
        self.centring = Centring.of(objective)
        self.restored = self.centring.centres * (not intercept)  # no intercept takes up the shards' centring
        self.roots = np.sqrt(whole.weights[present])
        self.targets = net_targets(whole)[present]
        self.constant = self.roots / np.linalg.norm(self.roots) * intercept

    def centred(self, values: Array) -> Array:
        return values - self.constant * (self.constant @ values)

    def scores(self, weights: Array) -> Array:
        return self.matrix.product(weights[:, None])[:, 0] + self.restored @ weights

    def combined(self, dual: Array) -> Array:
        """The weights that are this combination of the rows."""
        slopes = self.roots * self.centred(dual)
        return self.matrix.transposed_product(slopes[:, None])[:, 0] + slopes.sum() * self.restored

    def coefficients(self, weights: Array, scores: Array) -> Array:
        """With the best intercept for them."""
        intercept = np.average(self.targets - scores, weights=self.roots**2)
        return self.centring.undo(np.append(weights, intercept)[:, None])[:, 0]

    def _is_unreachable(self, residuals: Array) -> bool:
        """Whether they are at right angles to every column, each on its own scale."""
        if not residuals.any():
            return True
        norms = np.sqrt((self.rows * self.rows).T @ self.roots**2) + np.abs(self.restored) * np.linalg.norm(self.roots)
        return bool((np.abs(self.combined(residuals)) <= COLLINEAR * norms * np.linalg.norm(residuals)).all())

    def iterate(self, tol: float) -> Solution:
        """With no penalty, by LSQR, which stays in the rows' span. The gap is 0 at the rounding floor, or else 1."""
        from scipy.sparse.linalg import LinearOperator, lsqr

        def residuals(weights: Array) -> Array:
            return self.centred(self.roots * self.scores(weights))

        operator = LinearOperator((self.matrix.n_rows, self.matrix.n_terms), residuals, self.combined, dtype=float)
        targets = self.centred(self.roots * self.targets)
        with np.errstate(all="ignore"):
            require_finite_products(np.square(self.combined(targets)).sum())
        weights, _, _, _, _, operator_norm, *_ = lsqr(
            operator, targets, atol=_ITERATED_TO, btol=_ITERATED_TO, iter_lim=_MOST_ITERATIONS
        )
        scores = self.scores(weights)
        misses = targets - self.centred(self.roots * scores)
        objective = float(misses @ misses) / 2
        scale = np.linalg.norm(self.roots * self.targets) + operator_norm * np.linalg.norm(weights)
        gap = 0.0 if self._is_unreachable(misses) else quadratic_gap(objective, objective, scale, tol)
        return Solution(self.coefficients(weights, scores), objective, gap)


class DualEquations(CentredRows):
    """(K + λ) a = t, where K holds the rows' products and t the targets."""

    def __init__(self, objective: Objective, whole: Shard) -> None:
        super().__init__(objective, whole)
        with np.errstate(all="ignore"):
            self.products = self._centred_products()
        require_finite_products(self.products.trace())

    def _centred_products(self) -> Array:
        """K, with a large eigenvalue in the intercept's direction in place of the 0 that centring leaves."""
        products = row_products(self.rows)
        if self.restored.any():
            along = self.rows @ self.restored
            products += along + along[:, None] + self.restored @ self.restored
        if (self.roots != 1).any():
            products *= np.outer(self.roots, self.roots)
        # Centring both sides, and adding the eigenvalue, is one update of rank 2.
        along = products @ self.constant
        overlap = self.constant @ along
        along -= (products.trace() - overlap / 2 + 1e-300) * self.constant
        products -= np.c_[along, self.constant] @ np.array([self.constant, along])
        return products

    def solve(self, l2: float, tol: float) -> Solution | None:
        """None if the solution cannot be certified, as when the columns' scales differ so much that K loses some."""
        system = self.products.copy().T
        np.fill_diagonal(system, system.diagonal() + l2)
        triangle, failed = linalg().lapack.dpotrf(system, lower=True, overwrite_a=True, clean=False)

        def inverse(values: Array) -> Array:
            return linalg().lapack.dpotrs(triangle, values, lower=True)[0]

        found = None if failed else self._refine(inverse, np.empty((len(system), 0)), l2, tol)
        if found or l2:
            return found
        root, null = Factor.of_hessian(self.products, _LEAST_PIVOT)  # some rows repeat, or combine others
        return self._refine(lambda values: root @ (root.T @ values), np.linalg.qr(null)[0], l2, tol)

    def _refine(self, inverse: Inverse, unreachable: Array, l2: float, tol: float) -> Solution | None:
        """No weights change the residuals along the orthonormal columns of `unreachable`."""
        dual, targets = np.zeros(len(self.roots)), self.centred(self.roots * self.targets)
        mismatch = targets - unreachable @ (unreachable.T @ targets)
        for _ in range(_MOST_REFINEMENTS):
            dual = self.centred(dual + inverse(mismatch))
            weights = self.combined(dual)
            scores = self.scores(weights)
            residuals = self.centred(self.roots * (self.targets - scores))
            unavoidable = unreachable @ (unreachable.T @ residuals)
            mismatch = residuals - unavoidable - l2 * dual  # half its square is the duality gap
            objective = float(residuals @ residuals + l2 * weights @ weights) / 2
            scale = np.linalg.norm(self.roots * self.targets) + np.sqrt(self.products.trace()) * np.linalg.norm(weights)
            gap = quadratic_gap(float(mismatch @ mismatch) / 2, objective, scale, tol)
            if gap <= tol and self._is_unreachable(unavoidable):
                return Solution(self.coefficients(weights, scores), objective, gap)
        return None
