"""Choose C for a model of any family on a given matrix, by its loss on rows that it did not see."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from oddsmith.core.curvature import curvatures
from oddsmith.core.penalty import Penalty
from oddsmith.core.shards import Shard
from oddsmith.optimize.certificate import EPSILON
from oddsmith.optimize.glm import GLM
from oddsmith.optimize.least_squares.dual_equations import DualEquations
from oddsmith.optimize.least_squares.normal_equations import (
    NormalEquations,
    chunks,
    net_targets,
    require_finite_products,
)
from oddsmith.optimize.objective import Objective, SmoothPart
from oddsmith.optimize.passes import Linear, product
from oddsmith.optimize.solve import Fit, smaller_system
from oddsmith.support.threads import serial_blas
from oddsmith.support.types import Array
from oddsmith.tuning.held_out import ApproximateLeaveOneOut, Folds, mean_loss
from oddsmith.tuning.search import Search, search
from oddsmith.tuning.splits import folds_needed, make_folds

_N_FOLDS = 5
_ENOUGH_ROWS, _ENOUGH_SCORES, _FEWEST_ROWS = 10_000, 100_000, 2000  # to validate on; many classes make a fold costly
_FACTOR = 3.0
_TOL = 1e-4
_REACH = 1e4  # this far past the extreme eigenvalues, the penalty does nothing or leaves nothing
_COARSE, _FINE = 32, 16
_CACHED_ROWS = 512


class LeaveOneOut(NamedTuple):
    strengths: Array  # ascending
    errors: Array  # the weighted mean of each row's squared error, were it left out


class Tuned(NamedTuple):
    C: float
    start: Fit | None = None  # for the fit on all rows
    leave_one_out: LeaveOneOut | None = None  # where the errors are exact


@np.errstate(all="ignore")
def tune_C(glm: GLM, l1_ratio: float, seed: int) -> Tuned:
    """The C of least held-out loss, for rows that are in memory."""
    family, rows = glm.family, glm.rows
    if family.is_quadratic and not l1_ratio and (curve := ridge_leave_one_out(glm)):
        return Tuned(1 / float(curve.strengths[curve.errors.argmin()]), leave_one_out=curve)

    def penalty(C: float) -> Penalty:
        return Penalty.uniform(rows.matrix.n_terms, C, l1_ratio)

    constant = family.best_constant(rows.targets, rows.weights, rows.offsets, glm.n_outputs)
    constant_scores = np.zeros((len(rows.targets), 1)) + constant + (0.0 if rows.offsets is None else rows.offsets)
    first = l1_ratio / _first_l1(glm) if l1_ratio else 1 / _first_l2(glm, constant_scores)
    if (validation := _validation(glm, penalty(first), seed)) is None:
        return Tuned(first)
    tried: dict[float, tuple[float, Fit]] = {}

    def loss_at(C: float) -> float:
        if C not in tried:
            tried[C] = validation.loss(penalty(C)), validation.fits[0]
        return tried[C][0]

    # Under a penalty that flattens the model, the loss has no slope to follow.
    guessing = mean_loss(family, constant_scores, np.ascontiguousarray(rows.targets), rows.weights)
    probes = [first * _FACTOR ** (3 * step) for step in range(4)]
    start = next((C for C in probes if loss_at(C) < 0.99 * guessing), None) or min(probes, key=loss_at)
    # On separable classes the loss falls for ever, so gains are weighed against the loss of guessing too.
    found = search(lambda C: loss_at(C[0]) + guessing * family.has_classes, (start,), _FACTOR)
    return Tuned(_between_steps(found), tried[found.best[0]][1])


def _validation(glm: GLM, penalty: Penalty, seed: int) -> Folds | ApproximateLeaveOneOut | None:
    """None if the rows are too few. Folds are stratified by class or, for counts, by which are 0."""
    if ApproximateLeaveOneOut.suits(glm, penalty, _N_FOLDS):
        return ApproximateLeaveOneOut(glm, _TOL)
    present, folds = np.flatnonzero(glm.rows.weights), np.full(len(glm.rows.weights), -1)
    targets = glm.rows.targets[present]
    strata = (targets if glm.family.has_classes else glm.family.edges(targets) != 0).astype(np.intp)
    folds[present] = make_folds(len(present), classes=strata, seed=seed, n_folds=_N_FOLDS)
    enough = np.clip(_ENOUGH_SCORES / glm.n_outputs, _FEWEST_ROWS, _ENOUGH_ROWS)
    return Folds([glm] * folds_needed(folds[present], strata, enough), folds, _TOL) if folds.max() >= 0 else None


def _first_l1(glm: GLM) -> float:
    """A tenth of the strength that leaves every weight at 0, unless only a few columns in huge units need so much."""
    objective = SmoothPart(glm, np.zeros(glm.rows.matrix.n_terms))
    sizes = np.abs(objective.at(objective.best_constant()).gradient[: objective.n_terms]).max(axis=1)
    require_finite_products(sizes @ sizes)
    return float(min(sizes.max() / 10, 30 * np.median(sizes[sizes > 0]))) if sizes.any() else 1.0


def _first_l2(glm: GLM, constant_scores: Array) -> float:
    """About what ten typical entries add to the Hessian's diagonal."""
    rows = glm.shards.gather() if glm.intercept else glm.rows  # an intercept absorbs the centres of far columns
    sample = rows.matrix.take(np.linspace(0, rows.matrix.n_rows - 1, 64).astype(np.intp)).explicit()
    entries = np.abs(sample if isinstance(sample, np.ndarray) else sample.data)
    entries = entries[(entries > 0) & np.isfinite(entries)]
    typical = float(np.clip(np.median(entries), 1e-50, 1e50)) if len(entries) else 1.0
    weights = rows.weights
    if not glm.family.has_classes:  # these curvatures have the labels' units
        weights = weights * curvatures(glm.family, constant_scores, rows.targets)[:, 0]
    return 10 * typical**2 * float(weights.sum() / np.count_nonzero(rows.weights)) or 1.0


def _between_steps(found: Search) -> float:
    """The lowest point of the parabola through the best C and its neighbours, in log C."""
    (best,) = found.best
    losses = {round(np.log(C / best) / np.log(_FACTOR)): loss for (C,), loss in found.curve}
    below, above = losses.get(-1, found.loss), losses.get(1, found.loss)
    if min(below, above) <= found.loss:
        return best
    return float(best * _FACTOR ** ((below - above) / (2 * (below + above - 2 * found.loss))))


@serial_blas()
def ridge_leave_one_out(glm: GLM) -> LeaveOneOut | None:
    """Ridge's exact leave-one-out errors, from one decomposition. None if that would be slow.

    They cover the whole range in which strengths matter, and are closer together around the best.
    """
    no_penalty = np.zeros(glm.rows.matrix.n_terms)
    if (system := smaller_system(glm.shards.layout, len(no_penalty))) is None:
        return None
    if system is DualEquations:
        eigenvalues, errors_at = _by_rows(DualEquations(Objective(glm, no_penalty), glm.shards.gather()))
    else:
        eigenvalues, errors_at = _by_columns(NormalEquations(glm.shards, no_penalty, glm.intercept))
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
    stored, unshrunk = objective.to_stored(directions), directions.T @ equations.moments

    def errors_at(strengths: Array) -> Array:
        kept = 1 / (1 + np.outer(lengths**2, strengths))
        squares = equations.shards.sum(_left_out_squares, stored, kept, kept * unshrunk, equations.mean)
        return squares / equations.total_weight

    return lengths[lengths > 0] ** -2, errors_at


def _left_out_squares(shard: Shard, directions: Linear, kept: Array, shrunk: Array, mean: float) -> Array:
    total = np.zeros(kept.shape[1])
    for part in chunks(shard, _CACHED_ROWS):
        along, weights = product(part, directions), part.weights
        misses = along @ shrunk
        misses -= (net_targets(part) - mean)[:, None]
        leverages = np.square(along, out=along) @ kept
        misses /= np.maximum(1 - leverages * weights[:, None], EPSILON)
        total += weights @ np.square(misses, out=misses)
    return total


def _by_rows(equations: DualEquations) -> tuple[Array, Callable[[Array], Array]]:
    """With G = (K + λ)⁻¹, a row's error when left out is (G t) / diag(G)."""
    eigenvalues, vectors = np.linalg.eigh(equations.products)
    noise = len(eigenvalues) * EPSILON * eigenvalues[-1]
    free = len(eigenvalues) - equations.centring.intercept
    eigenvalues, vectors = np.maximum(eigenvalues[:free], 0.0), vectors[:, :free]
    along, squared = vectors.T @ (equations.roots * equations.targets), vectors**2

    def errors_at(strengths: Array) -> Array:
        inverses = 1 / (eigenvalues[:, None] + strengths)
        misses = vectors @ (inverses * along[:, None]) / np.maximum(squared @ inverses, 1e-300)
        return np.square(misses).sum(axis=0) / np.square(equations.roots).sum()

    return eigenvalues[eigenvalues > noise], errors_at
