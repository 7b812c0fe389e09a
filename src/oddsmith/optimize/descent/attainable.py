"""A second opinion on a descent that has levelled off, as it can far above the optimum on correlated columns."""

import math

import numpy as np

from oddsmith.core.families import Family, Logistic
from oddsmith.core.penalty import Penalty
from oddsmith.core.shards.shards import Shard
from oddsmith.optimize.certificate import dual_point, smooth_gap
from oddsmith.optimize.descent.curves import SETTLED
from oddsmith.optimize.descent.objective import Coefficients, MeanObjective
from oddsmith.optimize.glm import GLM
from oddsmith.optimize.objective import Objective
from oddsmith.optimize.solve import Fit, solve
from oddsmith.support.errors import OddsmithError
from oddsmith.support.threads import serial_blas
from oddsmith.support.types import Array

_TOL = 0.01
_MOST_STEPS = 100
_LENGTHS = np.geomspace(0.25, 2.0, 7)


def attainable_objective(objective: MeanObjective, rows: Shard, start: Coefficients, intercept: bool) -> float:
    """The objective at the weights that Newton-type methods reach from `start`. The optimum is at most this.

    A start that is certified to be near the optimum is left as it is. The methods take no loss but a family's. For
    another, the logistic optimum stands in, scaled to the best length.
    """
    family, total = objective.loss if isinstance(objective.loss, Family) else Logistic(), rows.weights.sum()
    penalty = Penalty(*(np.full(rows.matrix.n_terms, total * each) for each in (objective.l2, objective.l1)))

    def improve(targets: Array, outputs: slice) -> Fit:
        first = Fit(np.ascontiguousarray(start.weights[outputs].T), start.intercept[outputs])
        glm = GLM.of(rows.matrix, targets, rows.weights, family, len(first.intercept), intercept)
        if family is objective.loss and not objective.l1 and _is_settled(Objective(glm, penalty.l2), first):
            return first
        return solve(glm, penalty, tol=_TOL, max_iter=_MOST_STEPS, start=first, certified=False)

    try:
        if objective.against_rest:
            fits = [improve((rows.targets == k) * 1.0, slice(k, k + 1)) for k in range(objective.n_outputs)]
        else:
            fits = [improve(rows.targets, slice(None))]
    except OddsmithError:  # separable classes have no optimum, and the solver refuses numbers that it cannot square
        return math.inf
    weights, bias = np.hstack([fit.weights for fit in fits]).T, np.concatenate([fit.intercept for fit in fits])
    lengths = [1.0] if family is objective.loss else _LENGTHS
    return min(objective.value([rows], Coefficients(length * weights, length * bias)) for length in lengths)


@serial_blas()
@np.errstate(all="ignore")
def _is_settled(objective: Objective, fit: Fit) -> bool:
    """By the duality gap at the fit's own slopes, which takes only a few passes."""
    state = objective.at(objective.point_of(fit.weights, fit.intercept))
    return state.value == 0 or smooth_gap(objective, state, dual_point(objective, state)) <= SETTLED / (1 + SETTLED)
