"""Firth's (1993) logistic regression, whose estimates are finite even when the classes are separated.

The objective is the summed loss less half the log determinant of the Fisher information. It is not convex in general,
so there is no certificate: a fit ends at a point where the gradient vanishes.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from oddsmith.core.matrix.matrix import Matrix
from oddsmith.core.probabilities import log_probabilities
from oddsmith.core.shards import LocalShards, Shard, add_up
from oddsmith.optimize.driver import Result, minimise
from oddsmith.optimize.factor import Factor
from oddsmith.optimize.least_squares.normal_equations import NormalEquations
from oddsmith.optimize.passes import product
from oddsmith.optimize.solve import Fit
from oddsmith.support.errors import OptionError
from oddsmith.support.threads import even_ranges, linalg, parallel_map, serial_blas
from oddsmith.support.types import Array

_MOST_PARAMETERS, _MOST_ENTRIES = 2000, 10**8
_SETTLED = 1e-17  # the squared length of the next step, in standard errors
_LONGEST_STEP = 5.0  # in any row's score
MOST_STEPS = 500
_CACHED_ENTRIES = 2**16


class FirthPoint(NamedTuple):
    parameters: Array
    loss: float
    value: float
    gradient: Array
    triangle: Array  # the information's lower Cholesky factor
    metric: Array  # what steers the step: the information, had each row its leverage's worth of extra weight


class FirthStep(NamedTuple):
    point: FirthPoint
    value: float
    gap: float  # twice what the next step should gain
    change: Array  # the next step


class _Block(NamedTuple):
    """Some rows. They run along the last axis of every array, where NumPy is quickest."""

    columns: Array
    chosen: Array  # for each class, whether it is the row's
    weights: Array

    def likelihood(self, coefficients: Array) -> tuple[float, Array, Array]:
        """The loss; and for each class but the first, the probabilities and their variances."""
        scores = np.zeros(self.chosen.shape)
        np.matmul(coefficients, self.columns, out=scores[1:])
        logs = log_probabilities(scores.T).T
        chances = np.exp(logs[1:])
        variances = chances[:, None] * (np.eye(len(chances))[..., None] - chances)
        return -float(np.einsum("in,in->n", logs, self.chosen) @ self.weights), chances, variances

    def summed(self, variances: Array) -> Array:
        """Σ variance ⊗ x xᵀ."""
        blocks = [np.concatenate((line[:, None] * self.columns) @ self.columns.T) for line in variances]
        return np.concatenate(blocks, axis=1)

    def slopes(self, chances: Array, variances: Array, inverse: Array) -> tuple[Array, Array]:
        """The gradient and the metric, given the `inverse` of the information."""
        blocks = inverse.reshape(len(chances), -1, len(chances), len(self.columns)).swapaxes(1, 2)
        covariances = np.array([np.einsum("jtn,tn->jn", line @ self.columns, self.columns) for line in blocks])
        # The log determinant's derivative in a row's scores is that of trace(covariance · variance).
        derivatives = np.einsum("iin->in", covariances) - 2 * np.einsum("ijn,jn->in", covariances, chances)
        slopes = chances - self.chosen[1:] - np.einsum("ijn,jn->in", variances, derivatives) / 2
        inflated = self.weights * (1 + np.einsum("ijn,ijn->n", covariances, variances))  # by the leverage
        return ((slopes * self.weights) @ self.columns.T).ravel(), self.summed(variances * inflated)


class Firth:
    """The objective over orthonormal combinations of the terms, for each class but the first, which scores 0."""

    def __init__(self, matrix: Matrix, targets: Array, weights: Array, n_outputs: int, intercept: bool) -> None:
        self.n_free = max(n_outputs - 1, 1)
        if matrix.n_terms * self.n_free > _MOST_PARAMETERS or matrix.n_rows * matrix.n_terms > _MOST_ENTRIES:
            raise OptionError(
                f"Firth's method is for small models, and this one has {matrix.n_terms:,} terms and "
                f"{matrix.n_rows:,} rows. Drop the columns with many levels or words, or use a penalty instead."
            )
        shards = LocalShards(Shard(matrix, targets, weights))
        equations = NormalEquations(shards, np.zeros(matrix.n_terms), intercept)
        root = equations.shortest(equations.factor.root)
        self.combinations = Factor(equations.centring.undo(root), equations.centring.undo_null(equations.factor.null))
        self.class_weights = np.bincount(targets.astype(np.intp), weights, self.n_free + 1)
        model, centred = equations.objective.to_stored(root), shards.gather()
        present = np.flatnonzero(weights)
        self.n_rows = len(present)

        def part(span: tuple[int, int]) -> _Block:
            rows = present[slice(*span)]
            chosen = targets[rows] == np.arange(self.n_free + 1.0)[:, None]
            return _Block(product(centred.take(rows), model).T.copy(), chosen.astype(float), weights[rows])

        size = self.n_free * root.shape[1]
        count = min(self.n_rows * size // _CACHED_ENTRIES, self.n_rows // (8 * size + 1))  # each part sums size² terms
        self._parts = parallel_map(part, even_ranges(self.n_rows, count))

    def at(self, parameters: Array) -> FirthPoint | None:
        """None so far out that the information is singular."""

        def measure(part: _Block) -> tuple[tuple[float, Array], Callable[[Array], tuple[Array, Array]]]:
            loss, chances, variances = part.likelihood(parameters.reshape(self.n_free, -1))
            return (loss, part.summed(variances * part.weights)), partial(part.slopes, chances, variances)

        sums, pending = zip(*parallel_map(measure, self._parts), strict=True)
        loss, information = add_up(sums)
        triangle, failed = linalg().lapack.dpotrf(information, lower=True)
        if failed:
            return None
        root = linalg().lapack.dtrtri(triangle, lower=True)[0]
        inverse = root.T @ root
        gradient, metric = add_up(parallel_map(lambda slopes: slopes(inverse), pending))
        return FirthPoint(parameters, loss, loss - float(np.log(triangle.diagonal()).sum()), gradient, triangle, metric)

    def steps(self, start: Array, held: Array | None = None) -> Iterator[FirthStep]:
        """Towards the minimum, or the least value among the parameters whose product with `held` is that of `start`."""
        point = self.at(start)
        while point is not None:
            solved = np.linalg.solve(point.metric, np.array([point.gradient, start if held is None else held]).T)
            change, along = -solved[:, 0], solved[:, 1]
            if held is not None:
                change -= along * (held @ change) / (held @ along)
            yield FirthStep(point, point.value, float(change @ point.metric @ change), change)
            point = self._descend(point, change)

    def _descend(self, point: FirthPoint, change: Array) -> FirthPoint | None:
        longest = max(np.abs(change.reshape(self.n_free, -1) @ part.columns).max() for part in self._parts)
        for halvings in range(30):
            trial = self.at(point.parameters + change / (max(longest / _LONGEST_STEP, 1.0) * 2**halvings))
            if trial is not None and trial.value <= point.value + 1e-13 * (abs(point.value) + 1):
                return trial
        return None

    def solve(self, start: Fit | None = None) -> Result[FirthStep]:
        parameters = np.zeros((self.n_free, self.combinations.root.shape[1]))
        if start:
            coefficients = np.vstack([start.weights, start.intercept])
            leads = coefficients[:, 1:] - coefficients[:, :1] if self.n_free > 1 else coefficients
            parameters = np.linalg.lstsq(self.combinations.root, leads)[0].T
        return minimise(self.steps(parameters.ravel()), tol=_SETTLED, max_iter=MOST_STEPS)


@serial_blas()
def firth(matrix: Matrix, targets: Array, weights: Array, *, n_outputs: int, intercept: bool) -> Fit:
    """In the terms' own units. With more than two classes, each term's weights sum to 0."""
    objective = Firth(matrix, targets, weights, n_outputs, intercept)
    found = objective.solve()
    root, null = objective.combinations
    coefficients = root @ found.state.point.parameters.reshape(objective.n_free, -1).T
    if objective.n_free > 1:
        coefficients = np.c_[np.zeros(len(coefficients)), coefficients]
        coefficients -= coefficients.mean(axis=1, keepdims=True)
    fit = Fit(coefficients[:-1], coefficients[-1], found.state.value, gap=np.nan, unique=null.size == 0)
    return fit._replace(converged=found.converged, n_iter=found.n_iter, curve=found.curve, method="Firth")
