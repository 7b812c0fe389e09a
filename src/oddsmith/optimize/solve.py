"""Minimise a family's loss plus a penalty. `solve` takes the first method that suits, and the fit records it.

1. With an L1 penalty or sign constraints: proximal Newton. A large problem with constraints alone begins with
   projected L-BFGS.
2. For squared error: the normal equations, or their dual if the matrix is wide. Without a penalty, LSQR or conjugate
   gradients stand in where factoring would be slow.
3. For wide rows in memory: dual ascent, or an equivalent problem in the rows' span.
4. For the rest, and whatever those leave unfinished: L-BFGS if the problem is large, and then Newton's method.
"""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

from oddsmith.core.families import Family
from oddsmith.core.penalty import Penalty
from oddsmith.core.shards import Layout, Shard
from oddsmith.optimize import certificate
from oddsmith.optimize import cost_model as costs
from oddsmith.optimize.certificate import Goal
from oddsmith.optimize.driver import Result, minimise
from oddsmith.optimize.existence import Existence, NoOptimum
from oddsmith.optimize.glm import GLM
from oddsmith.optimize.l1.newton import ProximalNewton
from oddsmith.optimize.least_squares.dual_equations import CentredRows, DualEquations
from oddsmith.optimize.least_squares.normal_equations import (
    LARGEST_SYSTEM,
    NormalEquations,
    Solution,
    require_finite_products,
)
from oddsmith.optimize.least_squares.probed import solve_by_probe
from oddsmith.optimize.objective import Objective, SmoothPart, State
from oddsmith.optimize.smooth.dual_ascent import DualAscent
from oddsmith.optimize.smooth.hessian_estimate import HessianEstimate, HessianPlan, plans_for
from oddsmith.optimize.smooth.newton import Newton
from oddsmith.optimize.smooth.projected import MOST_CONSTRAINED, ProjectedQuasiNewton
from oddsmith.optimize.smooth.quasi_newton import QuasiNewton
from oddsmith.optimize.smooth.row_space import RowSpace
from oddsmith.support.errors import DataError, OptionError
from oddsmith.support.threads import serial_blas
from oddsmith.support.types import Array

_FEW_PRODUCTS = 20_000  # BLAS starts no threads for so few, so limiting them would only cost time
_FLOPS_PER_ENTRY = 6000  # about what conjugate gradients cost on a ridge problem
_NEGLIGIBLE_FLOPS = 3e8
_DUAL_ASCENT = "dual ascent"
_NARROW = 100  # so few columns are solved by the normal equations however few the rows


class Fit(NamedTuple):
    weights: Array  # a row per term, a column per output
    intercept: Array
    objective: float = np.inf
    gap: float = np.inf  # bounds (objective − optimum) / objective from above
    converged: bool = False
    n_iter: int = 0
    curve: Sequence[float] = ()
    method: str = ""  # that finished the fit
    unique: bool = True  # False where collinear, unpenalised terms leave many optima
    collinear: Array | None = None  # which terms are, if that is known
    normal: tuple[NormalEquations, Solution] | None = None  # if they were solved; standard errors follow from them
    hessian: HessianEstimate | None = None  # a warm start reuses it
    reached: tuple[Layout, State] | None = None  # while tuning: the last state, less its penalty, and on which rows


def solve(
    glm: GLM,
    penalty: Penalty,
    *,
    tol: float = 1e-6,
    max_iter: int = 1000,
    start: Fit | None = None,
    certified: bool = True,
) -> Fit:
    """Raises `SeparationError` where no optimum exists. Unless `certified`, the gap is only an estimate."""
    goal, layout = Goal(tol, certified, max_iter), glm.shards.layout
    tiny = layout.n_entries * glm.n_outputs + (layout.n_columns * glm.n_outputs) ** 2 < _FEW_PRODUCTS
    with nullcontext() if tiny else serial_blas(), np.errstate(all="ignore"):
        if certified and not (glm.family.has_classes or glm.family.is_quadratic):
            _require_labels(glm)
        if constrained := penalty.constrained.any():
            start = _within_bounds(start, glm, penalty.constrained)
        starts = [start, None] if start and certified else [start]  # a far start can be worse than none
        if penalty.l1.any() or constrained:
            return _by_proximal_newton(glm, penalty, goal, starts)
        objective = Objective(glm, penalty.l2)
        if _suits_least_squares(objective, goal, start) and (fit := _by_least_squares(objective, tol)):
            return fit
        if layout.in_memory and (fit := _by_rows(objective, glm.shards.gather(), goal, start)):
            if fit.converged:
                return fit
            if np.isfinite(fit.objective):
                starts.append(fit)
        return _by_newton(objective, goal, starts)


def smaller_system(layout: Layout, n_terms: int) -> type[NormalEquations | DualEquations] | None:
    """For least squares: the system of columns × columns or of rows × rows, if solving it is quicker than iterating."""
    wide = _is_wide(layout, n_terms)
    size = layout.n_rows if wide else layout.n_columns
    if size > LARGEST_SYSTEM or size**3 > _FLOPS_PER_ENTRY * layout.n_entries + _NEGLIGIBLE_FLOPS:
        return None
    return DualEquations if wide else NormalEquations


def _is_wide(layout: Layout, n_terms: int) -> bool:
    return layout.in_memory and n_terms > max(layout.n_rows, _NARROW)


def _suits_least_squares(objective: Objective, goal: Goal, start: Fit | None) -> bool:
    """Whether the direct methods apply: to squared error with no penalty, or with a uniform one and no start."""
    l2 = objective.term_l2
    is_cold_ridge = start is None and objective.layout.in_memory and (l2 == l2[:1]).all()
    return bool(objective.family.is_quadratic and goal.certified and (is_cold_ridge or not l2.any()))


def _by_least_squares(objective: Objective, tol: float) -> Fit | None:
    """A direct fit, or None to leave it to Newton's method, whose unpenalised weights may not be the shortest."""
    shards, layout, n_terms = objective.shards, objective.layout, objective.n_terms
    l2, wide = objective.term_l2.max(initial=0.0), _is_wide(layout, n_terms)
    if smaller_system(layout, n_terms) is None:
        if l2:
            return None
        if wide and (solution := CentredRows(objective, shards.gather()).iterate(tol)).gap <= tol:
            return _from_solution(objective, solution, tol, "LSQR")
        if not wide and (probed := solve_by_probe(objective, tol)):
            return _from_solution(objective, probed, tol, "conjugate gradients")
    if wide and layout.n_rows <= LARGEST_SYSTEM:
        if dual := DualEquations(objective, shards.gather()).solve(l2, tol):
            return _from_solution(objective, dual, tol, "dual equations")
        if l2:
            return None
    if layout.n_columns > LARGEST_SYSTEM:
        return None
    equations = NormalEquations(shards, objective.term_l2, objective.intercept)
    solution = equations.solve(tol)
    return _from_solution(objective, solution, tol, "normal equations")._replace(normal=(equations, solution))


def _from_solution(objective: Objective, solution: Solution, tol: float, method: str) -> Fit:
    weights, intercept, value = solution.coefficients[:-1], solution.coefficients[-1:], solution.objective
    gap = certificate.quadratic_gap_with_rounding(objective, weights, value, solution.gap)
    unique = not (_is_underdetermined(objective) if solution.collinear is None else solution.collinear.any())
    fit = Fit(weights[:, None], intercept, objective=value, gap=gap, converged=gap <= tol, method=method)
    return fit._replace(n_iter=solution.n_iter, curve=[value], unique=unique, collinear=solution.collinear)


def _is_underdetermined(objective: Objective) -> bool:
    return len(objective.unpenalised) > objective.layout.n_rows


def _by_rows(objective: Objective, whole: Shard, goal: Goal, start: Fit | None) -> Fit | None:
    """The methods that have unknowns for each row, if one suits. What they leave is a start for Newton's."""
    is_warm = start is not None and start.method != _DUAL_ASCENT
    if ascent := DualAscent.if_suited(objective, whole, is_warm=is_warm):
        swept = minimise(ascent.states(goal.tol, goal.certified), tol=goal.tol, max_iter=goal.max_iter, unit="sweep")
        weights, intercept = ascent.model()
        fit = Fit(weights, intercept, objective=swept.state.value, gap=swept.state.gap, converged=swept.converged)
        return fit._replace(n_iter=len(swept.curve), curve=swept.curve, method=_DUAL_ASCENT)
    return _in_row_space(objective, whole, goal, start) if RowSpace.suits(objective) else None


def _in_row_space(wide: Objective, whole: Shard, goal: Goal, start: Fit | None) -> Fit | None:
    """Fit the equivalent square problem. Its rounding is unknown, so only the wide one can certify the fit."""
    space = whole.recall("row space", wide.n_outputs, lambda: RowSpace(whole, wide.n_outputs))  # for every penalty
    if not space.usable:
        return None
    square = Objective(GLM(space.shards, wide.family, wide.n_outputs, wide.intercept), wide.term_l2[: space.n_terms])
    last = start and whole.peek("square fit", wide.n_outputs)
    fit = _by_newton(square, goal._replace(tol=goal.tol / 2), [last])
    whole.remember("square fit", wide.n_outputs, fit)
    point = space.widen(fit.weights)
    weights, intercept = wide.weights_of(np.vstack([point, fit.intercept]) if wide.intercept else point)
    converged = fit.converged and not goal.certified
    return fit._replace(
        weights=weights, intercept=intercept, converged=converged, method="row space", hessian=None, reached=None
    )


def _by_newton(objective: Objective, goal: Goal, starts: list[Fit | None]) -> Fit:
    """Fit from the best of `starts`. The first is the caller's own, whose estimate of the Hessian is reused."""
    firsts = _first_states(objective, starts, goal)
    run = _NewtonRun(objective, goal, starts[0] and starts[0].hessian)
    best, exact_fit = min(firsts, key=lambda state: state.value), _exact_fit(objective, firsts, starts)
    result = minimise(run.states(best, exact_fit), tol=goal.tol, max_iter=goal.max_iter)
    state, gap = result.state, result.state.gap
    if not result.converged:
        run.existence.require()
        gap = min(gap, certificate.smooth_gap(objective, state, certificate.dual_point(objective, state)))
    return _from_result(objective, result, gap, goal, run.method)._replace(
        unique=run.existence.unique and not _is_underdetermined(objective),
        hessian=run.hessian,
        reached=_reached(objective, result, goal),
    )


class _NewtonRun:
    """L-BFGS on a sampled Hessian if the problem is large, and then Newton's method for whatever that leaves."""

    def __init__(self, objective: Objective, goal: Goal, hessian: HessianEstimate | None) -> None:
        self._objective, self._goal = objective, goal
        self.existence, self.method = Existence(objective), "Newton"
        self.hessian = hessian if hessian and hessian.suits(objective) else None

    def states(self, first: State, exact_fit: float) -> Iterator[State]:
        """A state whose value is at most `exact_fit` has a gap of 0."""
        for state in [first] if first.value <= exact_fit else self._steps(first):
            if state.value <= exact_fit:
                self.existence.require()  # the loss of separated labels can underflow
                yield state._replace(gap=0.0)
            else:
                yield state

    def _steps(self, state: State) -> Iterator[State]:
        objective, inherited = self._objective, None
        worth_memory = costs.of_pass(objective.layout, objective.n_outputs) > 16 * state.point.size
        if worth_memory and (plans := _plans(objective, self._goal, self.hessian)):
            self.method, quasi_newton = "L-BFGS", QuasiNewton(objective, state, self._goal, plans, self.hessian)
            for state in quasi_newton:
                self.hessian = quasi_newton.estimate
                yield state
            self.method, state, inherited = "Newton", quasi_newton.state, quasi_newton.inverse
        yield from Newton(objective, self._goal, self.existence, inherited).states(state)


def _plans(objective: Objective, goal: Goal, hessian: HessianEstimate | None) -> list[HessianPlan]:
    """Plans for L-BFGS's estimate of the Hessian. There are none where the exact one costs next to nothing."""
    layout, n_outputs = objective.layout, objective.n_outputs
    small = costs.of_exact_hessian(layout, n_outputs) <= costs.NEGLIGIBLE + costs.of_pass(layout, n_outputs)
    return [] if small else plans_for(objective, in_series=hessian is not None or not goal.certified)


def _within_bounds(start: Fit | None, glm: GLM, nonnegative: Array) -> Fit | None:
    if glm.n_outputs > 1:
        raise OptionError("A weight's sign can be constrained only in a regression, or with two classes.")
    if start is None or not (outside := nonnegative[:, None] & (start.weights < 0)).any():
        return start
    return start._replace(weights=np.where(outside, 0.0, start.weights), reached=None)


def _by_proximal_newton(glm: GLM, penalty: Penalty, goal: Goal, starts: list[Fit | None]) -> Fit:
    objective = SmoothPart(glm, penalty.l2)
    firsts = _first_states(objective, starts, goal)
    _require_optimum(glm, penalty, goal)
    run = _ProximalRun(objective, penalty, goal, starts[0] and starts[0].hessian)
    result = minimise(run.states(firsts, _exact_fit(objective, firsts, starts)), tol=goal.tol, max_iter=goal.max_iter)
    gap = result.state.gap if result.converged else run.newton.certify(result.state)
    fit = _from_result(objective, result, gap, goal, run.method)
    return fit if penalty.l1.any() else fit._replace(hessian=run.hessian, reached=_reached(objective, result, goal))


def _require_optimum(glm: GLM, penalty: Penalty, goal: Goal) -> None:
    """Raise `NoOptimum` if unpenalised terms separate the labels. A smooth fit is the quickest proof that none do."""
    smooth = Objective(glm, penalty.l1 + penalty.l2)
    if not (existence := Existence(smooth, penalty.constrained)).proven:
        try:
            _by_newton(smooth, goal._replace(certified=True), [None])
        except NoOptimum:
            if not penalty.constrained.any():
                raise
            existence.require()  # the constraints may bar the way


class _ProximalRun:
    """Projected L-BFGS if the problem is large and has no L1 penalty, and then proximal Newton for what that leaves."""

    def __init__(self, objective: SmoothPart, penalty: Penalty, goal: Goal, hessian: HessianEstimate | None) -> None:
        self._objective, self._penalty, self._goal = objective, penalty, goal
        self.newton, self.method = ProximalNewton(objective, penalty, goal.tol), "proximal Newton"
        self.hessian = hessian if hessian and hessian.suits(objective) else None

    def states(self, firsts: list[State], exact_fit: float) -> Iterator[State]:
        objective, goal, nonnegative = self._objective, self._goal, self._penalty.constrained
        best = min(firsts, key=lambda state: state.value)
        suited = not self._penalty.l1.any() and nonnegative.sum() <= MOST_CONSTRAINED and best.value > exact_fit
        if suited and (plans := _plans(objective, goal, self.hessian)):
            self.method = "projected L-BFGS"
            quasi_newton = ProjectedQuasiNewton(objective, best, goal, plans, self.hessian, nonnegative)
            for state in quasi_newton:
                self.hessian = quasi_newton.estimate
                yield state
            self.method, firsts = "proximal Newton", [quasi_newton.state]
        yield from self.newton.states(firsts, exact_fit)


def _reached(objective: Objective, result: Result[State], goal: Goal) -> tuple[Layout, State] | None:
    return None if goal.certified else (objective.layout, objective.penalised(result.state, undo=True))


def _from_result(objective: Objective, result: Result[State], gap: float, goal: Goal, method: str) -> Fit:
    state = result.state
    gap = certificate.with_intercept_rounding(objective, state, gap)
    weights, intercept = objective.weights_of(state.point)
    fit = Fit(weights, intercept, objective=state.value, gap=gap, converged=gap <= goal.tol, method=method)
    return fit._replace(n_iter=result.n_iter, curve=result.curve)


def _first_states(objective: Objective, starts: list[Fit | None], goal: Goal) -> list[State]:
    """The state at each of `starts`, of which None stands for the best constant."""

    def state_of(start: Fit | None) -> State:
        if start is None:
            return objective.at(objective.best_constant())
        if start.reached and start.reached[0] is objective.layout and not goal.certified:
            return objective.penalised(start.reached[1])
        return objective.at(objective.point_of(start.weights, start.intercept))

    states = [state_of(start) for start in starts]
    best = min(states, key=lambda state: state.value)
    require_finite_products(best.value + np.vdot(best.gradient, best.gradient))
    return states


def _exact_fit(objective: Objective, firsts: list[State], starts: list[Fit | None]) -> float:
    """The objective at which only rounding is left."""
    constants = (first for first, start in zip(firsts, starts, strict=True) if start is None)
    return max((certificate.rounding_floor(objective, constant) for constant in constants), default=0.0)


def _require_labels(glm: GLM) -> None:
    family = glm.family
    n_outside, n_rows, n_low, n_high = glm.shards.sum(_count_labels, family)
    if n_outside:
        raise DataError(
            f"The {family.name} family needs labels that are {family.domain}, and {n_outside:,} are not. "
            "Mend them, or choose another family."
        )
    if glm.intercept and n_rows in (n_low, n_high):
        raise DataError(f"Every label is {int(n_high > 0)}, so the {family.name} family has nothing to learn from.")


def _count_labels(shard: Shard, family: Family) -> Array:
    """Of the rows that have weight: those outside the domain, all, and those at its lower and its upper edge."""
    present, edges = shard.weights > 0, family.edges(shard.targets)
    kinds = ~family.allows(shard.targets), present, edges < 0, edges > 0
    return np.array([np.count_nonzero(kind & present) for kind in kinds])
