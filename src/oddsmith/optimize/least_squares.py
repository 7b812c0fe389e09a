"""Squared error: by a direct method where that is quickest, or else by the general solver."""

from typing import NamedTuple

from oddsmith.core.losses import Squared
from oddsmith.core.penalty import Penalty
from oddsmith.core.shards import Shards
from oddsmith.core.threads import serial_blas
from oddsmith.core.types import Array
from oddsmith.optimize.dual_equations import CentredRows, DualEquations
from oddsmith.optimize.full_rank import solve_full_rank
from oddsmith.optimize.normal_equations import NormalEquations, Solution
from oddsmith.optimize.solve import Fit, solve

_LARGEST_SYSTEM = 6000
_FLOPS_PER_ENTRY = 6000  # about what conjugate gradients cost on a ridge problem
_NEGLIGIBLE_FLOPS = 3e8
_NARROW = 100  # so few columns are solved directly however few the rows


class LeastSquares(NamedTuple):
    fit: Fit
    normal: tuple[NormalEquations, Solution] | None = None  # what standard errors are made from, if it was found


def direct_method(shards: Shards, n_terms: int, *, needed: bool) -> type[NormalEquations | DualEquations] | None:
    """The smaller system, if it is quicker than iterating or, where it is `needed`, if it fits in memory."""
    layout = shards.layout
    wide = n_terms > max(layout.n_rows, _NARROW)
    size = layout.n_rows if wide else layout.n_columns
    if size > _LARGEST_SYSTEM or not (needed or size**3 <= _FLOPS_PER_ENTRY * layout.n_entries + _NEGLIGIBLE_FLOPS):
        return None
    return DualEquations if wide else NormalEquations


@serial_blas()
def least_squares(
    shards: Shards, penalty: Penalty, *, intercept: bool = True, tol: float = 1e-6, max_iter: int = 1000
) -> LeastSquares:
    l2, start = penalty.l2, None
    unpenalised = not (l2.any() or penalty.l1.any())
    underdetermined = unpenalised and len(l2) > shards.layout.n_rows
    if unpenalised and direct_method(shards, len(l2), needed=False) is None:
        if underdetermined:
            start = _as_fit(CentredRows(shards, intercept).iterate(tol), tol, unique=False)
        else:
            start = solve_full_rank(shards, len(l2), intercept, tol)
        if start and start.converged:
            return LeastSquares(start)
    if not penalty.l1.any() and (found := _directly(shards, l2, intercept, tol)):
        return found
    fit = solve(shards, Squared(), penalty, intercept=intercept, tol=tol, max_iter=max_iter, start=start)
    return LeastSquares(fit._replace(unique=fit.unique and not underdetermined))


def _directly(shards: Shards, l2: Array, intercept: bool, tol: float) -> LeastSquares | None:
    method, uniform = direct_method(shards, len(l2), needed=not l2.all()), (l2 == l2[0]).all()
    if method is DualEquations and uniform and (solution := DualEquations(shards, intercept).solve(l2[0], tol)):
        return LeastSquares(_as_fit(solution, tol, unique=l2[0] > 0))
    if method is NormalEquations or (method and not l2.all() and shards.layout.n_columns <= _LARGEST_SYSTEM):
        equations = NormalEquations(shards, l2, intercept)
        solution = equations.solve(tol)
        return LeastSquares(_as_fit(solution, tol, unique=equations.factor.null.size == 0), (equations, solution))
    return None


def _as_fit(solution: Solution, tol: float, *, unique: bool) -> Fit:
    coefficients, objective, gap, _ = solution
    return Fit(coefficients[:-1, None], coefficients[-1:], objective, gap, gap <= tol, 1, [objective], bool(unique))
