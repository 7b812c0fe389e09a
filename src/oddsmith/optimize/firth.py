"""Firth's (1993) logistic regression, whose estimates are finite even when the classes are separated.

The objective is the summed loss less half the log determinant of the Fisher information. It is not convex in general,
so there is no certificate: a fit ends at a point where the gradient vanishes.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from oddsmith.core.errors import OptionError
from oddsmith.core.matrix import Matrix
from oddsmith.core.probabilities import log_probabilities
from oddsmith.core.shards import LocalShards
from oddsmith.core.types import Array
from oddsmith.optimize.driver import Result, minimise
from oddsmith.optimize.factor import Factor
from oddsmith.optimize.normal_equations import NormalEquations, scores_of
from oddsmith.optimize.solve import Fit

_MOST_PARAMETERS, _MOST_ENTRIES = 2000, 10**8
_SETTLED = 1e-17  # the squared length of the next step, in standard errors
_LONGEST_STEP = 5.0  # in any row's score
_MOST_STEPS = 500


class Point(NamedTuple):
    parameters: Array
    value: float
    gradient: Array
    information: Array
    metric: Array  # what steers the step: the information, had each row its leverage's worth of extra weight


class Step(NamedTuple):
    point: Point
    value: float
    gap: float


class Firth:
    """The objective over orthonormal combinations of the terms, for each class but the first, which scores 0."""

    def __init__(self, matrix: Matrix, targets: Array, weights: Array, n_outputs: int, intercept: bool) -> None:
        self.n_free = max(n_outputs - 1, 1)
        if matrix.n_terms * self.n_free > _MOST_PARAMETERS or matrix.n_rows * matrix.n_terms > _MOST_ENTRIES:
            raise OptionError(
                f"Firth's method is for small models, and this one has {matrix.n_terms:,} terms and "
                f"{matrix.n_rows:,} rows. Drop the columns with many levels or words, or use a penalty instead."
            )
        shards = LocalShards.split(matrix, targets, weights)
        equations = NormalEquations(shards, np.zeros(matrix.n_terms), intercept)
        root = equations.shortest(equations.factor.root)
        present = weights > 0
        self.rows = scores_of(shards.gather().matrix, equations.objective.lift(root))[present]
        self.codes, self.weights = targets[present].astype(np.intp), weights[present]
        self.combinations = Factor(equations.centring.undo(root), equations.centring.undo_null(equations.factor.null))

    def scores(self, parameters: Array) -> Array:
        return self.rows @ parameters.reshape(self.n_free, -1).T

    def log_probabilities(self, parameters: Array) -> Array:
        return log_probabilities(np.c_[np.zeros(len(self.rows)), self.scores(parameters)])

    def loss(self, parameters: Array) -> float:
        return -float(self.weights @ self.log_probabilities(parameters)[np.arange(len(self.codes)), self.codes])

    def at(self, parameters: Array) -> Point | None:
        """None so far out that the information is singular."""
        chances = np.exp(self.log_probabilities(parameters))[:, 1:]
        variances = chances[:, :, None] * (np.eye(self.n_free) - chances[:, None, :])
        information = self._summed(variances, self.weights)
        try:
            triangle = np.linalg.cholesky(information)
        except np.linalg.LinAlgError:
            return None
        whitened = np.linalg.inv(triangle).reshape(-1, self.n_free, self.rows.shape[1])
        spread = np.stack([self.rows @ whitened[:, free].T for free in range(self.n_free)], axis=1)
        covariances = np.einsum("nir,njr->nij", spread, spread)  # of each row's scores
        # The log determinant's derivative in a row's scores is that of trace(covariance · variance).
        pulls = np.einsum("nii->ni", covariances) - 2 * np.einsum("nij,nj->ni", covariances, chances)
        slopes = chances - (self.codes[:, None] == np.arange(1, self.n_free + 1))
        slopes -= np.einsum("nij,nj->ni", variances, pulls) / 2
        leverages = self.weights * np.einsum("nij,nij->n", covariances, variances)
        value = self.loss(parameters) - float(np.log(triangle.diagonal()).sum())
        gradient = ((slopes.T * self.weights) @ self.rows).ravel()
        return Point(parameters, value, gradient, information, self._summed(variances, self.weights + leverages))

    def _summed(self, variances: Array, weights: Array) -> Array:
        free = range(self.n_free)
        return np.block([[(self.rows.T * (weights * variances[:, i, j])) @ self.rows for j in free] for i in free])

    def lowest(self, start: Array, held: Array | None = None, tol: float = _SETTLED) -> Result[Step]:
        """The minimum, or the least value among the parameters whose product with `held` is that of `start`."""
        return minimise(self._steps(start, held), tol=tol, max_iter=_MOST_STEPS)

    def _steps(self, start: Array, held: Array | None) -> Iterator[Step]:
        point = self.at(start)
        if point is None:
            yield Step(Point(start, np.inf, start, start, start), np.inf, np.inf)
        while point is not None:
            step = -np.linalg.solve(point.metric, point.gradient)
            if held is not None:
                along = np.linalg.solve(point.metric, held)
                step -= along * (held @ step) / (held @ along)
            yield Step(point, point.value, float(step @ point.metric @ step))
            point = self._descend(point, step / max(np.abs(self.scores(step)).max() / _LONGEST_STEP, 1.0))

    def _descend(self, point: Point, step: Array) -> Point | None:
        for halvings in range(30):
            trial = self.at(point.parameters + step / 2**halvings)
            if trial is not None and trial.value <= point.value + 1e-13 * (abs(point.value) + 1):
                return trial
        return None

    def solve(self) -> Result[Step]:
        return self.lowest(np.zeros(self.n_free * self.rows.shape[1]))

    def fit(self, found: Result[Step]) -> Fit:
        """In the terms' own units. With more than two classes, each term's weights sum to 0."""
        coefficients = self.combinations.root @ found.state.point.parameters.reshape(self.n_free, -1).T
        if self.n_free > 1:
            coefficients = np.c_[np.zeros(len(coefficients)), coefficients]
            coefficients -= coefficients.mean(axis=1, keepdims=True)
        account = found.state.value, np.nan, found.converged, found.n_iter, found.curve
        return Fit(coefficients[:-1], coefficients[-1], *account, unique=self.combinations.null.size == 0)


def firth(matrix: Matrix, targets: Array, weights: Array, *, n_outputs: int, intercept: bool) -> Fit:
    objective = Firth(matrix, targets, weights, n_outputs, intercept)
    return objective.fit(objective.solve())
