"""A second opinion on a descent that has levelled off, as it can far above the optimum on correlated columns."""

import math
from collections.abc import Sequence

import numpy as np

from oddsmith.core.families import Family, Logistic
from oddsmith.core.penalty import Penalty
from oddsmith.core.shards import LocalShards, Shard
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
_CORRECTING_ROWS = 2000
_LENGTHS = np.geomspace(0.25, 2.0, 7)


def attainable_objective(
    objective: MeanObjective, shards: Sequence[Shard], start: Coefficients, intercept: bool
) -> float:
    """The objective at the weights that Newton-type methods reach from `start`. The optimum is at most this.

    It is infinite if `start` is certified to be near the optimum already. The methods take no loss but a family's.
    For another, the logistic optimum stands in, scaled to the best length. Shards are well mixed, so the methods see
    only the first, and their weights are then judged on all.
    """
    rows = shards[0]
    family, total = objective.loss if isinstance(objective.loss, Family) else Logistic(), rows.weights.sum()
    penalty = Penalty(*(np.full(rows.matrix.n_terms, total * each) for each in (objective.l2, objective.l1)))

    if family is objective.loss and not (objective.l1 or objective.against_rest):
        glm = GLM.of(rows.matrix, rows.targets, rows.weights, family, objective.n_outputs, intercept)
        if _is_settled(Objective(glm, penalty.l2), start):
            return math.inf

    def improve(targets: Array, outputs: slice) -> Fit:
        first = Fit(np.ascontiguousarray(start.weights[outputs].T), start.intercept[outputs])
        glm = GLM.of(rows.matrix, targets, rows.weights, family, len(first.intercept), intercept)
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
    return min(objective.value(shards, Coefficients(length * weights, length * bias)) for length in lengths)


@serial_blas()
@np.errstate(all="ignore")
def _is_settled(objective: Objective, at: Coefficients) -> bool:
    """Whether the duality gap at the descent's own slopes is small. A few rows correct for the intercept."""
    state = objective.at(objective.point_of(np.ascontiguousarray(at.weights.T), at.intercept))
    whole = objective.shards.gather()
    few = whole.take(np.arange(0, whole.matrix.n_rows, whole.matrix.n_rows // _CORRECTING_ROWS + 1))
    dual = dual_point(objective.over(LocalShards(few, objective.n_outputs, centred=False)), state)
    return state.value == 0 or smooth_gap(objective, state, dual) <= SETTLED / (1 + SETTLED)
