"""The diagonal and the exact inverse of the Hessian. A preconditioner turns a gradient into a step."""

from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from oddsmith.core.types import Array
from oddsmith.optimize import passes
from oddsmith.optimize.objective import Objective, State

Preconditioner = Callable[[Array], Array]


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


class Diagonal(NamedTuple):
    """The diagonal of the loss's Hessian, with each term less its curvature-weighted mean if there is an intercept."""

    squares: Array
    means: Array | None

    @staticmethod
    def at(objective: Objective, state: State) -> "Diagonal":
        squares, sums, totals = objective.shards.sum(passes.hessian_diagonal, objective.loss, state.model)
        basis, centre = objective.shards.layout.basis, objective.shards.layout.centre
        if centre is not None and not objective.intercept:
            squares += centre[:, None] * (2 * sums + np.outer(centre, totals))
        squares = squares if basis is None else basis.power(2).T @ squares  # close, where stored columns rarely meet
        if not objective.intercept:
            return Diagonal(squares, None)
        squares, sums = np.vstack([squares, totals]), objective.lower(sums, totals)
        means = sums / np.maximum(totals, 1e-100)
        means[-1] = 0.0
        return Diagonal(np.maximum(squares - means * sums, 1e-3 * squares), means)

    def uncentred(self) -> Array:
        return self.squares if self.means is None else self.squares + np.square(self.means) * self.squares[-1]

    def inverse(self, objective: Objective, trust: float = 0.1, head: "Head | None" = None) -> Preconditioner:
        """Less than full `trust` keeps the many eigenvalues near the penalty clustered. `head` overrides some terms."""
        blend = self.squares + objective.l2 / trust
        inverse, means = 1 / np.where(blend > 1e-100, blend, 1.0), self.means

        def apply(gradient: Array) -> Array:
            step = gradient * inverse if means is None else (gradient - means * gradient[-1]) * inverse
            if head:
                step[head.parameters] = head.solve(gradient[head.parameters])
            if means is not None:
                step[-1] -= np.einsum("jk,jk->k", means, step)
            return objective.balanced(step)

        return apply


class Head(NamedTuple):
    parameters: Array
    solve: Preconditioner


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
