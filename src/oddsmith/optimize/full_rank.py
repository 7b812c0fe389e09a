"""Unpenalised least squares by conjugate gradients, where the Hessian is too large to be worth factoring.

In units that give the Hessian a unit diagonal, objective − optimum ≤ ‖gradient‖² / 2μ, for its least eigenvalue μ. If
H z comes within δ of a Gaussian v, then μ ‖z‖ ≥ |v's part along that eigenvector| − δ. That part exceeds 2δ, and so
μ ≥ δ / ‖z‖, for all but a share 2δ of the draws.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from oddsmith.core.losses import Squared
from oddsmith.core.shards import Shards
from oddsmith.core.types import Array
from oddsmith.optimize.newton import conjugate_gradients
from oddsmith.optimize.objective import Objective
from oddsmith.optimize.preconditioners import Diagonal
from oddsmith.optimize.solve import Fit

_DELTA = 5e-7


@np.errstate(all="ignore")
def solve_full_rank(shards: Shards, n_terms: int, intercept: bool, tol: float) -> Fit | None:
    """None if the columns are collinear or nearly so, or if the fit is so exact that its gap is lost in rounding."""
    objective = Objective(shards, Squared(), np.zeros(n_terms), 1, intercept)
    first = objective.at(np.zeros((n_terms + intercept, 1)))
    diagonal, multiply = Diagonal.at(objective, first).uncentred(), partial(objective.hessian_product, first)
    if not (diagonal > 0).all() or not (least := _least_eigenvalue(multiply, diagonal)):
        return None

    def excess(gradient: Array) -> float:
        return float(np.vdot(gradient, gradient / diagonal)) / (2 * least)

    for found in conjugate_gradients(multiply, lambda residual: residual / diagonal, first.gradient):
        if excess(found.residual) <= tol * (first.value - found.gain) / 2:
            break
    state = objective.at(found.step)
    if not excess(state.gradient) < tol * state.value:
        return None
    gap = excess(state.gradient) / state.value
    return Fit(*objective.weights_of(state.point), state.value, gap, True, found.n_products, [first.value, state.value])


def _least_eigenvalue(multiply: Callable[[Array], Array], diagonal: Array) -> float:
    """A bound from below, which is 0 if conjugate gradients cannot solve the probe."""
    probe = np.sqrt(diagonal) * np.random.default_rng(0).standard_normal(diagonal.shape)
    for found in conjugate_gradients(multiply, lambda residual: residual / diagonal, -probe):
        if np.vdot(found.residual, found.residual / diagonal) <= _DELTA**2 / 2:
            break
    miss = multiply(found.step) - probe
    solved = np.vdot(miss, miss / diagonal) <= _DELTA**2
    return _DELTA / float(np.sqrt(np.vdot(found.step, found.step * diagonal))) if solved else 0.0
