"""The diagonal and the exact inverse of the Hessian. A preconditioner turns a gradient into a step."""

from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

import numpy as np

from oddsmith.native.jit import kernel
from oddsmith.optimize import passes
from oddsmith.optimize.objective import Objective, State
from oddsmith.support.threads import linalg
from oddsmith.support.types import Array

Preconditioner = Callable[[Array], Array]

JITTER = 1e-14
_WORTH_LAPACK, _FEW_VECTORS = 4e6, 16


class Cholesky:
    """Solves with a positive semi-definite matrix. The diagonal grows by `jitter` of itself, or more if it must."""

    def __init__(self, matrix: Array, extra_diagonal: Array | float = 0.0, jitter: float = JITTER) -> None:
        diagonal = np.maximum(matrix.diagonal(), 0.0) + extra_diagonal
        diagonal = np.where(diagonal > 0, diagonal, 1.0)
        matrix = matrix.astype(np.float64, order="C")
        while True:
            np.fill_diagonal(matrix, diagonal * (1 + jitter))
            try:
                self.lower = np.linalg.cholesky(matrix)
                break
            except np.linalg.LinAlgError:
                jitter *= 100
                np.nan_to_num(matrix, copy=False, posinf=0.0, neginf=0.0)

    def solve(self, vectors: Array) -> Array:
        """For each vector of the right length that `vectors` holds, in C order."""
        if vectors.ndim == 2 and vectors.size * len(self.lower) > _WORTH_LAPACK and len(vectors) > _FEW_VECTORS:
            return linalg().lapack.dpotrs(self.lower.T, vectors.T)[0].T
        solutions = np.array(vectors, order="C")
        _substitute(self.lower, solutions.reshape(-1, len(self.lower)))
        return solutions

    def inverse(self) -> Array:
        upper, _ = linalg().lapack.dpotri(self.lower.T)
        return upper + np.triu(upper, 1).T


@kernel(reorder=True)
def _substitute(lower: Array, vectors: Array) -> None:
    """NumPy has no triangular solver, and SciPy's takes longer to load than a small fit takes to run."""
    for row in range(len(lower)):
        for k in range(len(vectors)):
            known = 0.0
            for column in range(row):
                known += lower[row, column] * vectors[k, column]
            vectors[k, row] = (vectors[k, row] - known) / lower[row, row]
    for row in range(len(lower) - 1, -1, -1):
        for k in range(len(vectors)):
            found = vectors[k, row] = vectors[k, row] / lower[row, row]
            for column in range(row):
                vectors[k, column] -= found * lower[row, column]


class Diagonal(NamedTuple):
    """The diagonal of the loss's Hessian, with each term less its curvature-weighted mean if there is an intercept."""

    squares: Array
    means: Array | None
    curvatures: Array  # each output's summed curvature

    @staticmethod
    def at(objective: Objective, state: State) -> "Diagonal":
        squares, sums, totals = objective.shards.sum(passes.hessian_diagonal, objective.family, state.model)
        basis, centre = objective.layout.basis, objective.layout.centre
        if centre is not None and not objective.intercept:
            squares += centre[:, None] * (2 * sums + np.outer(centre, totals))
        squares = squares if basis is None else basis.power(2).T @ squares  # close, where stored columns rarely meet
        if not objective.intercept:
            return Diagonal(squares, None, totals)
        squares, sums = np.vstack([squares, totals]), objective.from_stored(sums, totals)
        means = sums / np.maximum(totals, 1e-100)
        means[-1] = 0.0
        return Diagonal(np.maximum(squares - means * sums, 1e-3 * squares), means, totals)

    def uncentred(self) -> Array:
        return self.squares if self.means is None else self.squares + np.square(self.means) * self.squares[-1]

    def inverse(
        self, objective: Objective, trust: float = 0.1, head: tuple[Array, Preconditioner] | None = None
    ) -> Preconditioner:
        """The inverse of the diagonal plus the penalty over `trust`. `head` is another preconditioner for some terms.

        Rare terms give many eigenvalues near the penalty, which suits conjugate gradients. The diagonal alone would
        spread them out, so the penalty counts for more (Hsia, Chiang and Lin, 2018).
        """
        blend = self.squares + objective.l2 / trust
        inverse, means = 1 / np.where(blend > 1e-100, blend, 1.0), self.means

        def apply(gradient: Array) -> Array:
            centred = gradient if means is None else gradient - means * gradient[-1]
            step = centred * inverse
            if head:
                terms, solve = head
                step[terms] = solve(centred[terms])
            if means is not None:
                step[-1] -= np.einsum("jk,jk->k", means, step)
            return objective.sum_to_zero(step)

        return apply


def exact_hessian(objective: Objective, state: State, expected: bool = False) -> Array:
    """The loss's Hessian in float64, with its rows and columns in the order of `point.T.ravel()`.

    If `expected`, it is averaged over the labels that the model would draw: Fisher's information. Not for classes.
    """
    grams = objective.shards.sum(passes.grams, objective.family, state.model, expected)
    outputs, size = objective.n_outputs, len(state.point)
    if outputs == 1:
        return objective.gram_from_stored(grams[0])
    hessian = np.zeros((outputs, size, outputs, size))
    for (first, second), gram in zip(
        combinations(range(outputs), 2), map(objective.gram_from_stored, grams), strict=True
    ):
        hessian[first, :, second] = hessian[second, :, first] = -gram
        hessian[first, :, first] += gram
        hessian[second, :, second] += gram
    return hessian.reshape(outputs * size, -1)


class Exact:
    """The inverse of the whole Hessian."""

    def __init__(self, objective: Objective, state: State, jitter: float = JITTER) -> None:
        self._objective, self.hessian = objective, exact_hessian(objective, state)
        self.factor = Cholesky(self.hessian, objective.l2.T.repeat(objective.n_outputs, axis=0).ravel(), jitter)

    def __call__(self, gradient: Array) -> Array:
        return self._objective.sum_to_zero(np.ascontiguousarray(self.factor.solve(gradient.T).T))
