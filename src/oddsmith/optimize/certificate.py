"""The duality gap: an upper bound on objective − optimum, evaluated in float64.

With p the model's probabilities, and any probabilities q for which the intercept's gradient Σ w (q − y) is zero,

    objective − optimum ≤ Σ w KL(q ‖ p) + ‖Xᵀ w (q − y) + λ weights‖² / 2λ.

Here q is what p would become, to first order, after some step. Any step gives a true bound, on all rows or on a
sample of them, and Newton's gives a tight one. A term with λ = 0 needs its part of the residual to vanish.
"""

from typing import NamedTuple

import numpy as np

from oddsmith.core.losses import Squared
from oddsmith.optimize import passes
from oddsmith.optimize.objective import Objective, State
from oddsmith.optimize.smooth.preconditioners import JITTER, Cholesky, Preconditioner
from oddsmith.support.types import Array

EVALUATION_ERROR = 1e-15  # of the objective


class Goal(NamedTuple):
    tol: float
    certified: bool  # tuning is content with an estimate of the gap
    max_iter: int

    def negligible(self, exact: bool) -> float:
        """The share of the objective that the unpenalised terms' residual may promise, by a preconditioner's account.

        Along collinear columns no step removes what rounding leaves in the gradient. The `exact` Hessian magnifies that
        by 1 / JITTER and the diagonal does not, so both limits tell apart columns that differ by the tenth digit.
        """
        return min(max(1e-6 * self.tol, 1e-16), 1e-12) if exact else 1e-12 * JITTER


def intercept_rounding(objective: Objective, state: State) -> float:
    """What the relative gap may gain when a centred model's intercept is rounded to suit the raw columns."""
    centre = objective.shards.layout.centre
    if centre is None or state.value == 0:
        return 0.0
    shift = np.finfo(float).eps * (np.abs(centre) @ np.abs(state.model.weights)).max()
    slope = np.abs(state.gradient[-1]).sum() if objective.intercept else 0.0
    if isinstance(objective.loss, Squared):
        bend = objective.shards.sum(passes.target_totals, 1)[1]
    else:
        bend = 4 * state.value * np.exp(2 * shift)  # cross-entropy bounds its own curvature
    return float(shift * (slope + shift * bend / 2) / state.value)


def certify(
    objective: Objective,
    state: State,
    step: Array | None = None,
    preconditioner: Preconditioner | None = None,
    *,
    keep: float = 0.0,
    negligible: float = 0.0,
    exact: bool = False,
) -> float:
    """The relative gap from the dual point that `step` suggests, or infinity if that point is not feasible.

    Unpenalised terms need the `preconditioner`, to judge whether their residual is `negligible`. Each q must be at
    least `keep` × p. An `exact` Newton step needs no correction for the intercept.
    """
    shards, loss = objective.shards, objective.loss
    change = objective.lift(np.zeros_like(state.point) if step is None else step)
    correction, imbalance = np.zeros(objective.n_outputs), np.abs(state.gradient[-1]).sum()
    if objective.intercept and not exact:
        pull, hessian = shards.sum(passes.intercept_system, loss, state.model, change)
        correction = -Cholesky(hessian).solve(objective.balanced(state.gradient[-1:] + pull)[0])
        if objective.n_outputs > 1:  # softmax ignores a shared shift, so leave the most curved class alone
            correction -= correction[hessian.diagonal().argmax()]
        imbalance += np.abs(pull).sum()
    cost, sums, totals = shards.sum(passes.dual_point, loss, state.model, change, correction, keep)
    residual = state.gradient + objective.balanced(objective.lower(sums, totals))
    if objective.intercept and not np.abs(residual[-1]).sum() <= 1e-9 * imbalance + 1e-13 * state.value:
        return np.inf
    if len(free := objective.unpenalised):
        if preconditioner is None:
            return np.inf
        unmet = np.zeros_like(residual)
        unmet[free] = residual[free]
        leftover = abs(np.vdot(unmet, preconditioner(unmet)))
        if not leftover <= negligible * state.value:
            return np.inf
        cost = (np.sqrt(cost) + np.sqrt(leftover)) ** 2
    gap = (cost + objective.residual_cost(residual)) / state.value + EVALUATION_ERROR
    return float(gap) if gap >= 0 else np.inf
