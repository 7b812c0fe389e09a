"""The certificate: an upper bound on (objective − optimum) / objective. Every solver's gap is made here, in float64.

Write u for the rows' weighted slopes, and take any dual point θ that has one number for each score. By weak duality,

    objective − optimum ≤ Σ rows' Fenchel-Young gaps at θ + Σ terms' Fenchel-Young gaps at −Xᵀθ.

The family gives a row's gap, which is 0 at θ = u; for classes it is the divergence KL(q ‖ p) of θ's probabilities from
the model's. With the residual r = Xᵀθ + λw, a term's gap is r² / 2λ under an L2 penalty λ. Under L1 alone it is finite
only if |Xᵀθ| is within the strength. With no penalty, as for the intercept, r must vanish. A weight that may not be
negative has, in effect, an infinite L1 strength on that side.

Every θ gives a true bound, so the solvers may find it as roughly as they like. The tight one is what u would become,
to first order, after a Newton step.
"""

from typing import NamedTuple

import numpy as np

from oddsmith.core.curvature import summed_fenchel_gaps
from oddsmith.core.losses import evaluate
from oddsmith.core.shards import Shard
from oddsmith.optimize import passes
from oddsmith.optimize.factor import Centring
from oddsmith.optimize.objective import Objective, State
from oddsmith.optimize.smooth.preconditioners import JITTER, Cholesky, Preconditioner
from oddsmith.support.types import Array

EPSILON = float(np.finfo(np.float64).eps)
_EVALUATION_ERROR = 1e-15  # of the objective
_MARGIN = 1e-6  # of the gap. At the best θ it equals the true excess, so its own rounding could take it below that
_SUM_ROUNDING = 1e-13  # of the norms of a column and of θ, in their product
_EXACT_FIT = 1e-26  # of the best constant's objective


class Goal(NamedTuple):
    tol: float
    certified: bool  # tuning is content with an estimate of the gap
    max_iter: int

    def negligible(self, exact: bool) -> float:
        """The largest rᵀP⁻¹r / objective at which unpenalised terms' residual r counts as 0, for a preconditioner P.

        Along collinear columns no step removes the rounding in r. The `exact` Hessian magnifies it by 1 / JITTER and
        the diagonal does not, hence two limits. Both still tell apart columns that differ in the tenth digit.
        """
        return min(max(1e-6 * self.tol, 1e-16), 1e-12) if exact else 1e-12 * JITTER


class DualPoint(NamedTuple):
    """All that the gap needs of θ."""

    row_gaps: float  # summed; infinite if θ is not feasible
    residual: Array  # Xᵀθ + λw, in the shape of a point


def dual_point(
    objective: Objective, state: State, step: Array | None = None, *, floor: float = 0.0, exact: bool = False
) -> DualPoint:
    """The slopes after `step`, corrected so that the intercept's residual vanishes. An `exact` Newton step does that.

    `floor` is as for `Family.fenchel_gap`.
    """
    shards, family = objective.shards, objective.family
    change = objective.to_stored(objective.zero() if step is None else step)
    correction, imbalance = np.zeros(objective.n_outputs), np.abs(state.gradient[-1]).sum()
    if objective.intercept and not exact:
        gained, hessian = shards.sum(passes.intercept_system, family, state.model, change)
        correction = -Cholesky(hessian).solve(objective.sum_to_zero(state.gradient[-1:] + gained)[0])
        if objective.n_outputs > 1:  # softmax ignores a shared shift, so leave the most curved class alone
            correction -= correction[hessian.diagonal().argmax()]
        imbalance += np.abs(gained).sum()
    row_gaps, sums, totals = shards.sum(passes.dual_point, family, state.model, change, correction, floor)
    residual = state.gradient + objective.sum_to_zero(objective.from_stored(sums, totals))
    balanced = not objective.intercept or np.abs(residual[-1]).sum() <= 1e-9 * imbalance + 1e-13 * state.value
    return DualPoint(row_gaps if balanced else np.inf, residual)


def l2_gaps(objective: Objective, residual: Array) -> float:
    """Σ r² / 2λ over the penalised terms."""
    return float(np.vdot(residual * objective.inverse_l2, residual) / 2)


def smooth_gap(
    objective: Objective,
    state: State,
    dual: DualPoint,
    preconditioner: Preconditioner | None = None,
    negligible: float = 0.0,
) -> float:
    """Under an L2 penalty or none. Unpenalised terms need the `preconditioner`, to tell a `negligible` residual."""
    row_gaps = dual.row_gaps
    if len(free := objective.unpenalised):
        if preconditioner is None:
            return np.inf
        unmet = np.zeros_like(dual.residual)
        unmet[free] = dual.residual[free]
        leftover = abs(np.vdot(unmet, preconditioner(unmet)))  # twice what removing it would add to the rows' gaps
        if not leftover <= negligible * state.value:
            return np.inf
        row_gaps = (np.sqrt(row_gaps) + np.sqrt(leftover)) ** 2
    return _relative(row_gaps + l2_gaps(objective, dual.residual), state.value)


def l1_gap(
    objective: Objective, state: State, dual: DualPoint, l1: Array, nonnegative: Array, diagonal: Array | None = None
) -> float:
    """Under an L1 penalty or sign constraints.

    `l1` and `nonnegative` have a row for each of a point's. The state's value includes L1; its gradient does not.
    θ is scaled towards 0 until no term without an L2 penalty has |Xᵀθ| above its L1 strength. The rows' gaps are convex
    in θ, and at 0 they are at most the loss. Given the Hessian's `diagonal`, an excess that is only rounding is let be.
    """
    n_terms = objective.n_terms
    terms = np.flatnonzero(((state.point != 0) | ~(np.abs(dual.residual) <= l1))[:n_terms].any(axis=1))  # others add 0
    weights, l1, l2 = state.point[terms], l1[terms], objective.l2[terms]
    loss = max(state.value - np.sum((l1 + l2 / 2 * np.abs(weights)) * np.abs(weights)), 0.0)
    correlation = l2 * weights - dual.residual[terms]  # −Xᵀθ
    rounding = 0.0 if diagonal is None else _SUM_ROUNDING * np.sqrt(diagonal[terms] * loss)
    pull = np.where(nonnegative[terms], correlation, np.abs(correlation))  # away from 0, in a way that is allowed
    excused = np.clip(pull - l1, 0.0, rounding)
    correlation, pull = correlation - np.sign(correlation) * excused, pull - excused
    room = np.divide(l1, pull, out=np.ones_like(weights), where=pull > l1)
    lowest = np.where(nonnegative[terms], -np.inf, -l1)

    def gap_at(scale: float) -> float:
        within = np.clip(scale * correlation, lowest, l1)
        beyond = np.where(l2 > 0, np.square(scale * correlation - within - l2 * weights) / (2 * l2), 0.0)
        term_gaps = (l1 + excused) * np.abs(weights) - within * weights + beyond
        return scale * dual.row_gaps + (1 - scale) * loss + term_gaps.sum()

    needed, for_all = room[l2[:, 0] == 0].min(initial=1.0), room.min(initial=1.0)  # the second suits a faint L2
    return _relative(min(gap_at(needed), gap_at(for_all)), state.value)


def gap_at_slopes(
    objective: Objective, rows: Shard, weights: Array, intercept: Array, dual: Array
) -> tuple[float, float]:
    """The objective and its gap, where θ is given outright. Every term has an L2 penalty."""
    scores, l2 = rows.scores(weights, intercept), objective.term_l2
    slopes = np.empty_like(scores)
    value = evaluate(objective.family, scores, rows.targets, rows.weights, slopes)
    value += float(l2 @ np.einsum("jk,jk->j", weights, weights)) / 2
    if objective.intercept and not np.abs(dual.sum(axis=0)).sum() <= 1e-11 * np.abs(dual).sum():
        return value, np.inf
    shifts = np.subtract(dual, slopes, out=slopes)
    row_gaps = summed_fenchel_gaps(objective.family, scores, rows.targets, rows.weights, shifts)
    residual = rows.matrix.transposed_product(dual)  # in place from here on: it may have many millions of entries
    residual *= objective.inverse_l2[: len(l2)]
    residual += weights
    return value, _relative(row_gaps + l2 @ np.einsum("jk,jk->j", residual, residual) / 2, value)


def quadratic_gap(excess: float, value: float, scale: float, tol: float) -> float:
    """For squared error, whose gap at the Newton step is its `excess` over the optimum, gᵀH⁻¹g / 2.

    `scale` is the size of what cancels in the residuals. An exact fit leaves only its rounding, of which no share can
    be certified, so that gap is 0.
    """
    if excess > tol * value and excess <= (8 * EPSILON * scale) ** 2:
        return 0.0
    return excess / value if excess < value else float(excess > 0)


def quadratic_gap_with_rounding(objective: Objective, weights: Array, value: float, gap: float) -> float:
    """Like `with_intercept_rounding`, for a `quadratic_gap`. The square roots of the two excesses add."""
    if objective.layout.centre is None or gap == 0:
        return gap
    shift = EPSILON * np.abs(Centring.of(objective).centres) @ np.abs(weights)
    rounding = objective.shards.sum(passes.total_weight) * shift**2 / 2
    return 0.0 if value <= rounding else min(float(np.sqrt(gap) + np.sqrt(rounding / value)) ** 2, 1.0)


def rounding_floor(objective: Objective, constant: State) -> float:
    """An objective this low is an exact fit, whose gap is 0: all that is left is the rounding of the scores.

    `constant` is the state of the best model that has no terms.
    """
    family = objective.family
    if family.has_classes:
        return 0.0
    score = constant.model.intercept[0]
    mean = family.inverse_link(score)
    error = 4 * EPSILON * abs(score) + abs(family.link(mean * (1 - 4 * EPSILON)) - family.link(mean))
    of_scores = objective.shards.sum(passes.total_weight) * family.value_and_derivatives(score, mean)[2] * error**2 / 2
    return float(max(_EXACT_FIT * constant.value, of_scores))


def with_intercept_rounding(objective: Objective, state: State, gap: float) -> float:
    """A gap is found on the centred columns. This adds what rounding the intercept of the raw ones can cost."""
    centre, family = objective.layout.centre, objective.family
    if centre is not None and gap > 0 and state.value > 0:
        shift = EPSILON * (np.abs(centre) @ np.abs(state.model.weights)).max()
        slope = np.abs(state.gradient[-1]).sum() if objective.intercept else 0.0
        curvature = objective.shards.sum(passes.total_curvature, family, state.model)
        if not family.is_quadratic:  # no family's curvature grows faster, and the 4 allows for softmax's cross terms
            curvature *= 4 * np.exp(2 * shift)
        gap += float(shift * (slope + shift * curvature / 2) / state.value)
    return gap if gap < 1 else 1.0  # as no optimum is negative


def _relative(gap: float, value: float) -> float:
    share = gap / value * (1 + _MARGIN) + _EVALUATION_ERROR
    return float(share) if share >= 0 else np.inf
