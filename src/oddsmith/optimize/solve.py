"""Minimise a convex loss plus a penalty, by the method that suits the matrix, and certify the answer."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

from oddsmith.core.losses import Logistic, Loss, Softmax, Squared
from oddsmith.core.penalty import Penalty
from oddsmith.core.shards.shards import Layout, LocalShards, Shards
from oddsmith.optimize import cost_model as costs
from oddsmith.optimize import passes
from oddsmith.optimize.certificate import Goal, certify, intercept_rounding
from oddsmith.optimize.driver import Result, minimise
from oddsmith.optimize.existence import Existence
from oddsmith.optimize.l1.newton import ProximalNewton, SmoothPart
from oddsmith.optimize.objective import Objective, State
from oddsmith.optimize.smooth.dual_ascent import DualAscent
from oddsmith.optimize.smooth.hessian_estimate import HessianEstimate, plans_for
from oddsmith.optimize.smooth.newton import Newton
from oddsmith.optimize.smooth.quasi_newton import QuasiNewton
from oddsmith.optimize.smooth.row_space import RowSpace
from oddsmith.support.errors import DataError
from oddsmith.support.threads import serial_blas
from oddsmith.support.types import Array

_ABSENT = -1000.0  # an intercept that makes a class's probability exactly 0
_FEW_PRODUCTS = 20_000  # BLAS wakes no threads for so few, and holding it takes longer
_EXACT_FIT = 1e-26  # of the objective at the start: what rounding leaves where the optimum is 0


class Fit(NamedTuple):
    weights: Array  # a row per term, a column per output
    intercept: Array
    objective: float = np.inf
    gap: float = np.inf  # bounds (objective − optimum) / objective from above
    converged: bool = False
    n_iter: int = 0
    curve: Sequence[float] = ()
    unique: bool = True  # False where collinear, unpenalised terms leave many optima
    hessian: HessianEstimate | None = None  # a warm start reuses it
    reached: tuple[Layout, State] | None = None  # while tuning: the last state, less its penalty, and on which rows


def solve(
    shards: Shards,
    loss: Loss,
    penalty: Penalty,
    *,
    n_outputs: int = 1,
    intercept: bool = True,
    tol: float = 1e-6,
    max_iter: int = 1000,
    start: Fit | None = None,
    certified: bool = True,
) -> Fit:
    """Raises `SeparationError` where no optimum exists. Unless `certified`, the gap is only an estimate."""
    goal = Goal(tol, certified, max_iter)
    tiny = shards.layout.n_entries * n_outputs + (shards.layout.n_columns * n_outputs) ** 2 < _FEW_PRODUCTS
    with nullcontext() if tiny else serial_blas(), np.errstate(all="ignore"):
        starts = [start, None] if start and certified else [start]  # far out, no curvature is left to steer by
        if penalty.l1.any():
            return _solve_with_l1(SmoothPart(shards, loss, penalty.l2, n_outputs, intercept), starts, penalty, goal)
        objective = Objective(shards, loss, penalty.l2, n_outputs, intercept)
        if fit := _by_dual_ascent(objective, goal) or _in_row_space(objective, goal, start):
            if fit.converged:
                return fit
            if np.isfinite(fit.objective):
                starts.append(fit)
        first = min((_first_state(objective, each, goal) for each in starts), key=lambda state: state.value)
        return _solve_smooth(objective, first, goal, start and start.hessian)


def _by_dual_ascent(objective: Objective, goal: Goal) -> Fit | None:
    problem = objective.shards, objective.loss, objective.term_l2, objective.n_outputs, objective.intercept
    if not (ascent := DualAscent.if_suited(*problem)):
        return None
    swept = minimise(ascent.states(goal.tol, goal.certified), tol=goal.tol, max_iter=goal.max_iter, unit="sweep")
    return Fit(*ascent.model(), *swept.state, swept.converged, swept.n_iter + 1, swept.curve)


def _in_row_space(wide: Objective, goal: Goal, start: Fit | None) -> Fit | None:
    """The square problem's rounding is unknown, so only the wide one can certify the fit."""
    if not (isinstance(wide.shards, LocalShards) and RowSpace.suits(wide.shards.layout, wide.term_l2, wide.intercept)):
        return None
    whole = wide.shards.gather()
    space = whole.recall("row space", wide.n_outputs, lambda: RowSpace(whole, wide.n_outputs))  # for every penalty
    if not space.usable:
        return None
    square = Objective(space.shards, wide.loss, wide.term_l2[: space.n_terms], wide.n_outputs, wide.intercept)
    last = start and whole.peek("square fit", wide.n_outputs)
    finer = goal._replace(tol=goal.tol / 2)
    fit = _solve_smooth(square, _first_state(square, last, goal), finer, last and last.hessian)
    whole.remember("square fit", wide.n_outputs, fit)
    point = space.widen(fit.weights)
    weights, intercept = wide.weights_of(np.vstack([point, fit.intercept]) if wide.intercept else point)
    return Fit(weights, intercept, fit.objective, fit.gap, fit.converged and not goal.certified, fit.n_iter, fit.curve)


def _solve_smooth(objective: Objective, first: State, goal: Goal, hessian: HessianEstimate | None) -> Fit:
    run = _Run(objective, goal, hessian)
    result = minimise(run.states(first), tol=goal.tol, max_iter=goal.max_iter)
    state, gap = result.state, result.state.gap
    if not result.converged:
        run.existence.require()
        gap = min(gap, certify(objective, state))
    reached = None if goal.certified else (objective.shards.layout, objective.penalised(state, undo=True))
    fit = _fit(objective, result, gap, goal)
    return fit._replace(unique=run.existence.unique, hessian=run.hessian, reached=reached)


def _solve_with_l1(objective: Objective, starts: list[Fit | None], penalty: Penalty, goal: Goal) -> Fit:
    firsts = [_first_state(objective, start, goal) for start in starts]
    either = penalty.l1 + penalty.l2  # keeps a term from running off
    Existence(Objective(objective.shards, objective.loss, either, objective.n_outputs, objective.intercept)).require()
    method = ProximalNewton(objective, penalty.l1, goal.tol)
    result = minimise(method.states(firsts), tol=goal.tol, max_iter=goal.max_iter)
    return _fit(objective, result, result.state.gap if result.converged else method.gap.certify(result.state), goal)


def _fit(objective: Objective, result: Result[State], gap: float, goal: Goal) -> Fit:
    state = result.state
    if gap > 0:  # 0 marks an exact fit
        gap = min(gap + intercept_rounding(objective, state), 1.0)  # as no optimum is negative
    return Fit(*objective.weights_of(state.point), state.value, gap, gap <= goal.tol, result.n_iter, result.curve)


def _first_state(objective: Objective, start: Fit | None, goal: Goal) -> State:
    if start is None:
        point = np.zeros((len(objective.l2), objective.n_outputs))
        if objective.intercept:
            point[-1] = _best_constant(objective)
        state = objective.at(point)
    elif start.reached and start.reached[0] is objective.shards.layout and not goal.certified:
        state = objective.penalised(start.reached[1])
    else:
        state = objective.at(objective.point_of(start.weights, start.intercept))
    if not np.isfinite(state.value + np.vdot(state.gradient, state.gradient)):
        raise DataError("The data holds NaN or infinity, or values too large to square. Mend or rescale them.")
    return state


def _best_constant(objective: Objective) -> Array:
    logistic = isinstance(objective.loss, Logistic)
    totals, whole = objective.shards.sum(passes.target_totals, 2 if logistic else objective.n_outputs)
    if isinstance(objective.loss, Softmax):
        return np.maximum(np.log(totals / whole), _ABSENT)
    if logistic:
        return np.array([min(max(np.log(totals[1] / totals[0]), _ABSENT), -_ABSENT)])
    return totals / whole


class _Run:
    """Chains the methods, each taking over where the last stops."""

    def __init__(self, objective: Objective, goal: Goal, hessian: HessianEstimate | None) -> None:
        self._objective, self._goal = objective, goal
        self.existence = Existence(objective)
        self.hessian = hessian if hessian and hessian.suits(objective) else None

    def states(self, first: State) -> Iterator[State]:
        if first.value == 0:
            self.existence.require()  # the loss of separable classes can underflow
            yield first._replace(gap=0.0)
        for state in self._methods(first):
            exact_fit = isinstance(self._objective.loss, Squared) and state.value <= _EXACT_FIT * first.value
            yield state._replace(gap=0.0) if exact_fit else state

    def _methods(self, state: State) -> Iterator[State]:
        objective, inherited = self._objective, None
        pass_cost = costs.of_pass(objective)
        small = costs.of_exact_hessian(objective) <= costs.NEGLIGIBLE + pass_cost
        in_series = self.hessian is not None or not self._goal.certified
        if not small and pass_cost > 16 * state.point.size and (plans := plans_for(objective, in_series)):
            method = QuasiNewton(objective, state, self._goal, plans, self.hessian)
            for state in method:
                self.hessian = method.estimate
                yield state
            state, inherited = method.state, method.inverse
        yield from Newton(objective, self._goal, self.existence, inherited).states(state)
