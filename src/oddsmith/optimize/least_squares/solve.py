"""Squared error: by a direct method where that is quickest, or else by iterating."""

from functools import partial
from typing import NamedTuple

import numpy as np

from oddsmith.core.penalty import Penalty
from oddsmith.core.shards.shards import Layout
from oddsmith.optimize.certificate import certify
from oddsmith.optimize.factor import Centring, require_squares_kept
from oddsmith.optimize.least_squares.dual_equations import CentredRows, DualEquations
from oddsmith.optimize.least_squares.normal_equations import (
    EPSILON,
    LARGEST_SYSTEM,
    NormalEquations,
    Solution,
    relative_gap,
    require_finite_products,
)
from oddsmith.optimize.least_squares.spectrum import probe
from oddsmith.optimize.objective import Objective
from oddsmith.optimize.passes import target_totals
from oddsmith.optimize.smooth.newton import conjugate_gradients
from oddsmith.optimize.smooth.preconditioners import Diagonal, Exact
from oddsmith.optimize.solve import Fit
from oddsmith.optimize.task import ShardedTask, Task
from oddsmith.support.threads import serial_blas
from oddsmith.support.types import Array

BROAD = 500  # from so many columns, a ridge fit leaves its standard errors until they are asked for
_FLOPS_PER_ENTRY = 6000  # about what conjugate gradients cost on a ridge problem
_NEGLIGIBLE_FLOPS = 3e8
_NARROW = 100  # so few columns are solved directly however few the rows
_TALL = 16  # rows per column, from which the Hessian of a sample is much cheaper than that of all
_AS_IF_DIRECT = 1e-12  # the gap that a broad ridge must reach, to stand in for the normal equations
_FEW_STEPS = 25
_MOST_RESTARTS = 3


class LeastSquares(NamedTuple):
    fit: Fit
    collinear: Array | None = None  # which terms are, if that is known
    normal: tuple[NormalEquations, Solution] | None = None  # what standard errors are made from, if it was found


def _is_wide(layout: Layout, n_terms: int) -> bool:
    return n_terms > max(layout.n_rows, _NARROW)


def direct_method(layout: Layout, n_terms: int) -> type[NormalEquations | DualEquations] | None:
    """The smaller system, if it is quicker than iterating."""
    wide = _is_wide(layout, n_terms)
    size = layout.n_rows if wide else layout.n_columns
    if size > LARGEST_SYSTEM or size**3 > _FLOPS_PER_ENTRY * layout.n_entries + _NEGLIGIBLE_FLOPS:
        return None
    return DualEquations if wide else NormalEquations


@serial_blas()
def least_squares(task: Task | ShardedTask, penalty: Penalty, *, tol: float, max_iter: int = 1000) -> LeastSquares:
    """The penalty must be the same on every term."""
    if penalty.l1.any():
        return LeastSquares(task.solve(penalty, tol=tol, max_iter=max_iter))
    return (_ridge if penalty.l2.any() else _unpenalised)(task, penalty, tol, max_iter)


def _ridge(task: Task | ShardedTask, penalty: Penalty, tol: float, max_iter: int) -> LeastSquares:
    objective, layout = task.objective(penalty.l2), task.shards.layout
    method = direct_method(layout, objective.n_terms)
    if method is NormalEquations and objective.n_terms >= BROAD:
        strict = min(tol, _AS_IF_DIRECT)
        if layout.is_dense and layout.n_rows >= _TALL * objective.n_terms:
            if (fit := task.solve(penalty, tol=strict, max_iter=_FEW_STEPS)).converged:
                return LeastSquares(fit)
        elif (solution := _by_cholesky(objective)).gap <= strict:
            return LeastSquares(_as_fit(objective, solution, tol, unique=True))
    if method is NormalEquations:
        return _by_normal_equations(objective, tol)
    if method is DualEquations and (dual := DualEquations(task.shards, task.intercept).solve(penalty.l2[0], tol)):
        return LeastSquares(_as_fit(objective, dual, tol, unique=True))
    return LeastSquares(task.solve(penalty, tol=tol, max_iter=max_iter))


def _unpenalised(task: Task | ShardedTask, penalty: Penalty, tol: float, max_iter: int) -> LeastSquares:
    """The general solver comes last, since it finds any one of the optima and not the shortest."""
    objective, layout = task.objective(penalty.l2), task.shards.layout
    underdetermined, start = objective.n_terms > layout.n_rows, None
    if direct_method(layout, objective.n_terms) is None:
        if underdetermined:
            start = _as_fit(objective, CentredRows(task.shards, task.intercept).iterate(tol), tol, unique=False)
            if start.converged:
                return LeastSquares(start)
        elif found := _by_conjugate_gradients(objective, tol):
            return found
    by_rows = _is_wide(layout, objective.n_terms) and layout.n_rows <= LARGEST_SYSTEM
    if by_rows and (dual := DualEquations(task.shards, task.intercept).solve(0.0, tol)):
        return LeastSquares(_as_fit(objective, dual, tol, unique=False))
    if layout.n_columns <= LARGEST_SYSTEM:
        return _by_normal_equations(objective, tol)
    fit = task.solve(penalty, tol=tol, max_iter=max_iter, start=start)
    return LeastSquares(fit._replace(unique=fit.unique and not underdetermined))


def _as_fit(objective: Objective, solution: Solution, tol: float, *, unique: bool) -> Fit:
    """A solution's gap is that of the centred columns. This adds what rounding the raw ones' intercept can cost."""
    coefficients, value, gap, _ = solution
    if gap > 0 and objective.shards.layout.centre is not None:
        shift = EPSILON * np.abs(Centring.of(objective).centres) @ np.abs(coefficients[:-1])
        rounding = objective.shards.sum(target_totals, 1)[1] * shift**2 / 2
        exact_fit = value <= rounding
        gap = 0.0 if exact_fit else min(float(np.sqrt(gap) + np.sqrt(rounding / value)) ** 2, 1.0)
    return Fit(coefficients[:-1, None], coefficients[-1:], value, gap, gap <= tol, 1, [value], unique)


def _by_normal_equations(objective: Objective, tol: float) -> LeastSquares:
    equations = NormalEquations(objective.shards, objective.term_l2, objective.intercept)
    solution = equations.solve(tol)
    fit = _as_fit(objective, solution, tol, unique=not equations.collinear.any())
    return LeastSquares(fit, equations.collinear, (equations, solution))


@np.errstate(all="ignore")
def _by_cholesky(objective: Objective) -> Solution:
    """Ridge is certified by its gradient, so the factor needs neither pivots nor an inverse."""
    first = objective.at(np.zeros((len(objective.l2), 1)))
    require_finite_products(first.value + np.vdot(first.gradient, first.gradient))
    inverse = Exact(objective, first)
    state = objective.at(-inverse(first.gradient))
    state = objective.at(state.point - inverse(state.gradient))
    gap = certify(objective, state) if state.value else 0.0
    return Solution(Centring.of(objective).undo(state.point)[:, 0], state.value, gap)


@np.errstate(all="ignore")
def _by_conjugate_gradients(objective: Objective, tol: float) -> LeastSquares | None:
    """With no penalty, objective − optimum ≤ ‖gradient‖² / 2μ, where μ is the least positive eigenvalue."""
    first = objective.at(np.zeros((len(objective.l2), 1)))
    diagonal = Diagonal.at(objective, first)
    require_squares_kept(diagonal.squares, first.gradient)
    multiply, precondition = partial(objective.hessian_product, first), diagonal.inverse(objective)
    spectrum = probe(objective, first, precondition, empty=diagonal.squares[: objective.n_terms, 0] == 0)
    if spectrum is None:
        return None

    def gap_at(gradient: Array, value: float) -> float:
        excess = float(np.vdot(gradient, precondition(gradient))) / (2 * spectrum.least)
        scale = np.sqrt(2 * first.value) + np.vdot(np.sqrt(diagonal.squares), np.abs(state.point))
        return relative_gap(min(excess, value), value, scale, tol)

    state, n_products = first, 0
    for _ in range(_MOST_RESTARTS):  # where the fit is nearly exact, rounding hides how much is left
        for found in conjugate_gradients(multiply, precondition, state.gradient):
            if gap_at(found.residual, max(state.value - found.gain, 1e-13 * state.value)) <= tol / 100:
                break
        state = objective.at(spectrum.shortest(state.point + found.step))
        n_products += found.n_products
        if (gap := gap_at(state.gradient, state.value)) <= tol:
            solution = Solution(Centring.of(objective).undo(state.point)[:, 0], state.value, gap)
            fit = _as_fit(objective, solution, tol, unique=not spectrum.collinear.any())
            return LeastSquares(fit._replace(n_iter=n_products), spectrum.collinear)
    return None
