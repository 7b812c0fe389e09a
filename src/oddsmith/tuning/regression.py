"""Choose a regression's penalty. For ridge, one decomposition gives the exact leave-one-out error of every strength."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from oddsmith.core.penalty import Penalty
from oddsmith.core.shards.shards import Shard
from oddsmith.optimize.least_squares.dual_equations import DualEquations
from oddsmith.optimize.least_squares.normal_equations import (
    EPSILON,
    NormalEquations,
    chunks,
    require_finite_products,
    scores_of,
)
from oddsmith.optimize.least_squares.solve import direct_method
from oddsmith.optimize.passes import Linear
from oddsmith.optimize.task import Task
from oddsmith.support.threads import serial_blas
from oddsmith.support.types import Array
from oddsmith.tuning.held_out import Folds
from oddsmith.tuning.search import search
from oddsmith.tuning.splits import make_folds

_REACH = 1e4  # this far past the extreme eigenvalues, the penalty does nothing or leaves nothing
_COARSE, _FINE = 32, 16
_CACHED_ROWS = 512
_TOL = 1e-4


class LeaveOneOut(NamedTuple):
    strengths: Array  # ascending
    errors: Array  # the weighted mean of each row's squared error, were it left out


def choose_C(task: Task, l1_ratio: float, seed: int) -> tuple[float, LeaveOneOut | None]:
    n_terms = task.matrix.n_terms
    method = None if l1_ratio else direct_method(task.shards.layout, n_terms)
    if method is None:
        return 1 / _strength_by_folds(task, l1_ratio, seed), None
    with serial_blas():
        if method is DualEquations:
            curve = _leave_one_out(DualEquations(task.shards, task.intercept))
        else:
            curve = _leave_one_out(NormalEquations(task.shards, np.zeros(n_terms), task.intercept))
    return 1 / float(curve.strengths[curve.errors.argmin()]), curve


def _strength_by_folds(task: Task, l1_ratio: float, seed: int) -> float:
    matrix, weights = task.matrix, task.weights[:, None]
    with np.errstate(all="ignore"):
        if l1_ratio:  # a tenth of what would leave every weight at 0
            deviations = task.targets - (np.average(task.targets, weights=task.weights) if task.intercept else 0.0)
            first = np.abs(matrix.transposed_product(weights * deviations[:, None])).max() / l1_ratio / 10
        else:
            first = matrix.column_sums(weights, squared=True).mean()
    require_finite_products(first)
    first = float(first) or 1.0
    present, folds = np.flatnonzero(task.weights), np.full(matrix.n_rows, -1)
    folds[present] = make_folds(len(present), seed=seed)
    if folds.max() < 0:
        return first
    validation = Folds([task] * (folds.max() + 1), folds, _TOL)

    def error_at(strengths: tuple[float, ...]) -> float:
        return validation.loss(Penalty.uniform(matrix.n_terms, 1 / strengths[0], l1_ratio))

    return search(error_at, (first,), factor=2.0).best[0]


def _leave_one_out(equations: NormalEquations | DualEquations) -> LeaveOneOut:
    """Try strengths across the whole range in which they matter, then more finely around the best."""
    eigenvalues, errors_at = _by_rows(equations) if isinstance(equations, DualEquations) else _by_columns(equations)
    low, high = (eigenvalues.min(), eigenvalues.max()) if len(eigenvalues) else (1.0, 1.0)
    coarse = np.geomspace(low / _REACH, high * _REACH, _COARSE)
    errors = errors_at(coarse)
    best = int(errors.argmin())
    fine = np.geomspace(coarse[max(best - 1, 0)], coarse[min(best + 1, _COARSE - 1)], _FINE + 2)[1:-1]
    strengths = np.r_[coarse, fine]
    order = strengths.argsort()
    return LeaveOneOut(strengths[order], np.r_[errors, errors_at(fine)][order])


def _by_columns(equations: NormalEquations) -> tuple[Array, Callable[[Array], Array]]:
    """In the directions that make the unpenalised Hessian I and the penalty diagonal, ridge shrinks each on its own."""
    objective, root = equations.objective, equations.shortest(equations.factor.root)
    penalised = np.arange(len(root)) < objective.n_terms
    _, lengths, turn = np.linalg.svd(root * penalised[:, None], full_matrices=False)
    lengths[len(lengths) - objective.intercept :] = 0.0
    directions = root @ turn.T
    stored, unshrunk = objective.lift(directions), directions.T @ equations.moments

    def errors_at(strengths: Array) -> Array:
        kept = 1 / (1 + np.outer(lengths**2, strengths))
        squares = equations.shards.sum(_left_out_squares, stored, kept, kept * unshrunk, equations.offset)
        return squares / equations.total_weight

    return lengths[lengths > 0] ** -2, errors_at


def _left_out_squares(shard: Shard, directions: Linear, kept: Array, shrunk: Array, offset: float) -> Array:
    total = np.zeros(kept.shape[1])
    for matrix, targets, weights in chunks(shard, _CACHED_ROWS):
        along = scores_of(matrix, directions)
        misses = along @ shrunk
        misses -= (targets - offset)[:, None]
        leverages = np.square(along, out=along) @ kept
        misses /= np.maximum(1 - leverages * weights[:, None], EPSILON)
        total += weights @ np.square(misses, out=misses)
    return total


def _by_rows(equations: DualEquations) -> tuple[Array, Callable[[Array], Array]]:
    """With G = (K + λ)⁻¹, a row's error when left out is (G t) / diag(G)."""
    eigenvalues, vectors = np.linalg.eigh(equations.kernel)
    noise = len(eigenvalues) * EPSILON * eigenvalues[-1]
    free = len(eigenvalues) - equations.centring.intercept
    eigenvalues, vectors = np.maximum(eigenvalues[:free], 0.0), vectors[:, :free]
    along, squared = vectors.T @ (equations.roots * equations.targets), vectors**2

    def errors_at(strengths: Array) -> Array:
        inverses = 1 / (eigenvalues[:, None] + strengths)
        misses = vectors @ (inverses * along[:, None]) / np.maximum(squared @ inverses, 1e-300)
        return np.square(misses).sum(axis=0) / np.square(equations.roots).sum()

    return eigenvalues[eigenvalues > noise], errors_at
