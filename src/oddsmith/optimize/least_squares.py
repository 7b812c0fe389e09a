"""Squared error: by a direct method where that is quickest, or else by iterating."""

from functools import partial
from typing import NamedTuple

import numpy as np

from oddsmith.core.losses import Squared
from oddsmith.core.penalty import Penalty
from oddsmith.core.shards import Shards
from oddsmith.core.threads import serial_blas
from oddsmith.core.types import Array
from oddsmith.optimize.certificate import certify, intercept_rounding
from oddsmith.optimize.dual_equations import CentredRows, DualEquations
from oddsmith.optimize.factor import require_squares_kept
from oddsmith.optimize.newton import conjugate_gradients
from oddsmith.optimize.normal_equations import (
    LARGEST_SYSTEM,
    NormalEquations,
    Solution,
    relative_gap,
    require_finite_products,
)
from oddsmith.optimize.objective import Objective
from oddsmith.optimize.preconditioners import Diagonal, Exact
from oddsmith.optimize.solve import Fit, solve
from oddsmith.optimize.spectrum import probe

_FLOPS_PER_ENTRY = 6000  # about what conjugate gradients cost on a ridge problem
_NEGLIGIBLE_FLOPS = 3e8
_NARROW = 100  # so few columns are solved directly however few the rows
_BROAD = 500  # from so many columns, a ridge fit leaves its standard errors until they are asked for
_TALL = 16  # rows per column, from which the Hessian of a sample is much cheaper than that of all
_AS_IF_DIRECT, _FEW_STEPS = 1e-12, 25
_MOST_RESTARTS = 3


class LeastSquares(NamedTuple):
    fit: Fit
    collinear: Array | None = None  # which terms are, if that is known
    normal: tuple[NormalEquations, Solution] | None = None  # what standard errors are made from, if it was found


def direct_method(shards: Shards, n_terms: int, *, needed: bool) -> type[NormalEquations | DualEquations] | None:
    """The smaller system, if it is quicker than iterating or, where it is `needed`, if it fits in memory."""
    layout = shards.layout
    wide = n_terms > max(layout.n_rows, _NARROW)
    size = layout.n_rows if wide else layout.n_columns
    if size > LARGEST_SYSTEM or not (needed or size**3 <= _FLOPS_PER_ENTRY * layout.n_entries + _NEGLIGIBLE_FLOPS):
        return None
    return DualEquations if wide else NormalEquations


@serial_blas()
def least_squares(
    shards: Shards, penalty: Penalty, *, intercept: bool = True, tol: float = 1e-6, max_iter: int = 1000
) -> LeastSquares:
    layout, l2, start = shards.layout, penalty.l2, None
    iterate = partial(solve, shards, Squared(), penalty, intercept=intercept)
    if penalty.l1.any():
        return LeastSquares(iterate(tol=tol, max_iter=max_iter))
    underdetermined = not l2.any() and len(l2) > layout.n_rows
    quick = direct_method(shards, len(l2), needed=False)
    if not l2.any() and quick is None:
        if underdetermined:
            start = _as_fit(CentredRows(shards, intercept).iterate(tol), tol, unique=False)
        elif found := _by_conjugate_gradients(Objective(shards, Squared(), l2, 1, intercept), tol):
            return found
    elif l2.all() and quick is NormalEquations and len(l2) >= _BROAD:
        if layout.is_dense and layout.n_rows >= _TALL * len(l2):
            start = iterate(tol=min(tol, _AS_IF_DIRECT), max_iter=_FEW_STEPS)
        else:
            start = _by_cholesky(Objective(shards, Squared(), l2, 1, intercept), min(tol, _AS_IF_DIRECT))
    if start and start.converged:
        return LeastSquares(start)
    if found := _directly(shards, l2, intercept, tol):
        return found
    fit = iterate(tol=tol, max_iter=max_iter, start=start)
    return LeastSquares(fit._replace(unique=fit.unique and not underdetermined))


def _directly(shards: Shards, l2: Array, intercept: bool, tol: float) -> LeastSquares | None:
    method, uniform = direct_method(shards, len(l2), needed=not l2.all()), (l2 == l2[0]).all()
    if method is DualEquations and uniform and (solution := DualEquations(shards, intercept).solve(l2[0], tol)):
        return LeastSquares(_as_fit(solution, tol, unique=l2[0] > 0))
    if method is NormalEquations or (method and not l2.all() and shards.layout.n_columns <= LARGEST_SYSTEM):
        equations = NormalEquations(shards, l2, intercept)
        solution, collinear = equations.solve(tol), equations.collinear
        return LeastSquares(_as_fit(solution, tol, unique=not collinear.any()), collinear, (equations, solution))
    return None


def _as_fit(solution: Solution, tol: float, *, unique: bool) -> Fit:
    coefficients, objective, gap, _ = solution
    return Fit(coefficients[:-1, None], coefficients[-1:], objective, gap, gap <= tol, 1, [objective], bool(unique))


@np.errstate(all="ignore")
def _by_cholesky(objective: Objective, tol: float) -> Fit:
    """Ridge is certified by its gradient, so the factor needs neither pivots nor an inverse."""
    first = objective.at(np.zeros((len(objective.l2), 1)))
    require_finite_products(first.value + np.vdot(first.gradient, first.gradient))
    inverse = Exact(objective, first)
    state = objective.at(-inverse(first.gradient))
    state = objective.at(state.point - inverse(state.gradient))
    gap = certify(objective, state) + intercept_rounding(objective, state) if state.value else 0.0
    return Fit(*objective.weights_of(state.point), state.value, gap, gap <= tol, 1, [state.value])


@np.errstate(all="ignore")
def _by_conjugate_gradients(objective: Objective, tol: float) -> LeastSquares | None:
    """With no penalty, objective − optimum ≤ ‖gradient‖² / 2μ, where μ is the least positive eigenvalue."""
    state = objective.at(np.zeros((len(objective.l2), 1)))
    diagonal, multiply = Diagonal.at(objective, state), partial(objective.hessian_product, state)
    require_squares_kept(diagonal.squares, state.gradient)
    precondition, curve, n_products = diagonal.inverse(objective), [state.value], 0
    if not (spectrum := probe(objective, state, precondition, diagonal.squares[: objective.n_terms, 0] == 0)):
        return None

    def gap_at(gradient: Array, value: float) -> float:
        excess = float(np.vdot(gradient, precondition(gradient))) / (2 * spectrum.least)
        scale = np.sqrt(2 * curve[0]) + np.vdot(np.sqrt(diagonal.squares), np.abs(state.point))
        return relative_gap(min(excess, value), value, scale, tol)

    for _ in range(_MOST_RESTARTS):  # where the fit is nearly exact, rounding hides how much is left
        for found in conjugate_gradients(multiply, precondition, state.gradient):
            if gap_at(found.residual, max(state.value - found.gain, 1e-13 * state.value)) <= tol / 100:
                break
        state, n_products = objective.at(spectrum.shortest(state.point + found.step)), n_products + found.n_products
        curve.append(state.value)
        if (gap := gap_at(state.gradient, state.value)) <= tol:
            unique = not spectrum.collinear.any()
            fit = Fit(*objective.weights_of(state.point), state.value, gap, True, n_products, curve, unique)
            return LeastSquares(fit, spectrum.collinear)
    return None
