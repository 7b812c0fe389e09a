"""The diagonal and the exact inverse of the Hessian. A preconditioner turns a gradient into a step."""

from collections.abc import Callable
from itertools import combinations

import numpy as np
from scipy.linalg import lapack

from oddsmith.core.types import Array
from oddsmith.optimize import passes
from oddsmith.optimize.objective import Objective, State

Preconditioner = Callable[[Array], Array]

_DIAGONAL_SHARE = 0.1  # the whole diagonal would scatter the many eigenvalues that cluster at the penalty


class Cholesky:
    """Solves with a positive semi-definite matrix. The diagonal grows by `jitter` of itself, or more if it must."""

    def __init__(self, matrix: Array, extra_diagonal: Array | float = 0.0, jitter: float = 1e-14) -> None:
        diagonal = np.maximum(matrix.diagonal(), 0.0) + extra_diagonal
        self.scale = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
        scaled = matrix * self.scale
        scaled *= self.scale[:, None]
        while True:
            np.fill_diagonal(scaled, 1 + jitter)
            try:
                self.upper = np.linalg.cholesky(scaled).T  # NumPy's releases the GIL
                break
            except np.linalg.LinAlgError:
                jitter *= 100
                np.nan_to_num(scaled, copy=False, posinf=0.0, neginf=0.0)

    def solve(self, vector: Array) -> Array:
        half, _ = lapack.dtrtrs(self.upper, vector * self.scale, trans=1)
        return lapack.dtrtrs(self.upper, half)[0] * self.scale

    def inverse(self) -> Array:
        upper, _ = lapack.dpotri(self.upper)
        return (upper + np.triu(upper, 1).T) * self.scale * self.scale[:, None]


def hessian_diagonal(objective: Objective, state: State) -> tuple[Array, Array]:
    """About Σ c x² and Σ c x for each parameter, with c each output's weighted curvature."""
    squares, sums, totals = objective.shards.sum(passes.hessian_diagonal, objective.loss, state.model)
    basis, centre = objective.shards.layout.basis, objective.shards.layout.centre
    if centre is not None and not objective.intercept:
        squares += centre[:, None] * (2 * sums + np.outer(centre, totals))
    squares = np.vstack([squares if basis is None else basis.power(2).T @ squares, *[totals] * objective.intercept])
    return squares, objective.lower(sums, totals)


def diagonal(objective: Objective, state: State) -> Preconditioner:
    """The diagonal of the Hessian of the centred columns, blended with the penalty."""
    squares, sums = hessian_diagonal(objective, state)
    if objective.intercept:
        means = sums / np.maximum(sums[-1], 1e-100)
        means[-1] = 0.0
        squares = np.maximum(squares - means * sums, 1e-3 * squares)
    blend = _DIAGONAL_SHARE * squares + objective.l2
    inverse = 1 / np.where(blend > 1e-100, blend, 1.0)

    def apply(gradient: Array) -> Array:
        if not objective.intercept:
            return objective.balanced(gradient * inverse)
        step = means * -gradient[-1]
        step += gradient
        step *= inverse
        step[-1] -= np.einsum("jk,jk->k", means, step)
        return objective.balanced(step)

    return apply


def exact_hessian(objective: Objective, state: State) -> Array:
    """The loss's Hessian in float64, with its rows and columns in the order of `point.T.ravel()`."""
    grams = objective.shards.sum(passes.grams, objective.loss, state.model)
    outputs, size = objective.n_outputs, len(state.point)
    if outputs == 1:
        return objective.lower_gram(grams[0])
    hessian = np.zeros((outputs, size, outputs, size))
    for (first, second), gram in zip(combinations(range(outputs), 2), map(objective.lower_gram, grams), strict=True):
        hessian[first, :, second] = hessian[second, :, first] = -gram
        hessian[first, :, first] += gram
        hessian[second, :, second] += gram
    return hessian.reshape(outputs * size, -1)


class Exact:
    """The inverse of the whole Hessian."""

    def __init__(self, objective: Objective, state: State) -> None:
        self._objective, self.hessian = objective, exact_hessian(objective, state)
        self.factor = Cholesky(self.hessian, np.tile(objective.l2[:, 0], objective.n_outputs))

    def __call__(self, gradient: Array) -> Array:
        step = self.factor.solve(gradient.T.ravel()).reshape(gradient.shape[::-1]).T
        return self._objective.balanced(np.ascontiguousarray(step))
