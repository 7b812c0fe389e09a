"""Minimise a convex loss plus a penalty, by the method that suits the matrix, and certify the answer."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from oddsmith.core.errors import DataError
from oddsmith.core.losses import Logistic, Loss, Softmax, Squared
from oddsmith.core.penalty import Penalty
from oddsmith.core.shards import LocalShards, Shards
from oddsmith.core.threads import serial_blas
from oddsmith.core.types import Array
from oddsmith.optimize import costs, passes
from oddsmith.optimize.certificate import Goal, certify, intercept_rounding
from oddsmith.optimize.driver import minimise
from oddsmith.optimize.dual_ascent import DualAscent
from oddsmith.optimize.existence import Existence
from oddsmith.optimize.hessian_estimate import HessianEstimate, Plan
from oddsmith.optimize.newton import newton
from oddsmith.optimize.objective import Objective, State
from oddsmith.optimize.proximal.newton import ProximalNewton, SmoothPart
from oddsmith.optimize.quasi_newton import QuasiNewton
from oddsmith.optimize.row_space import RowSpace

_ABSENT = -1000.0  # an intercept that makes a class's probability exactly 0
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
    goal = Goal(tol, certified)
    with serial_blas(), np.errstate(all="ignore"):
        if penalty.l1.any():
            return _solve_with_l1(
                SmoothPart(shards, loss, penalty.l2, n_outputs, intercept), penalty, tol, max_iter, start
            )
        starts = [start, None] if start and certified else [start]  # far out, no curvature is left to steer by
        if ascent := DualAscent.if_suited(shards, loss, penalty.l2, n_outputs, intercept):
            swept = minimise(ascent.states(tol, certified), tol=tol, max_iter=max_iter, unit="sweep")
            fit = Fit(*ascent.model(), *swept.state, swept.converged, swept.n_iter + 1, swept.curve)
            if fit.converged:
                return fit
            starts += [fit] * bool(np.isfinite(fit.objective))
        objective = Objective(shards, loss, penalty.l2, n_outputs, intercept)
        first = min((_first_state(objective, begun) for begun in starts), key=lambda state: state.value)
        if isinstance(shards, LocalShards) and RowSpace.suits(shards.layout, penalty.l2, intercept):
            first = min(first, _solve_in_row_space(objective, goal, max_iter) or first, key=lambda state: state.value)
        return _solve_smooth(objective, first, goal, max_iter, start and start.hessian)


def _solve_smooth(
    objective: Objective, first: State, goal: Goal, max_iter: int, hessian: HessianEstimate | None
) -> Fit:
    run = _Run(objective, goal, hessian)
    result = minimise(run.states(first), tol=goal.tol, max_iter=max_iter)
    state, gap = result.state, result.state.gap
    if not result.converged:
        run.existence.require()
        gap = min(gap, certify(objective, state), 1.0)  # the optimum is not negative
    gap = gap and min(gap + intercept_rounding(objective, state), 1.0)  # 0 marks an exact fit
    return Fit(
        *objective.weights_of(state.point),
        objective=state.value,
        gap=gap,
        converged=gap <= goal.tol,
        n_iter=result.n_iter,
        curve=result.curve,
        unique=run.existence.unique,
        hessian=run.hessian,
    )


def _solve_in_row_space(wide: Objective, goal: Goal, max_iter: int) -> State | None:
    whole = wide.shards.gather()
    space = whole.recall("row space", wide.n_outputs, lambda: RowSpace(whole, wide.n_outputs))  # for every penalty
    if not space.usable:
        return None
    square = Objective(space.shards, wide.loss, wide.l2[: space.n_terms, 0], wide.n_outputs, wide.intercept)
    fit = _solve_smooth(square, _first_state(square, None), goal._replace(tol=goal.tol / 2), max_iter, None)
    return wide.at(np.vstack([space.widen(fit.weights), *[fit.intercept] * wide.intercept]))


def _solve_with_l1(objective: SmoothPart, penalty: Penalty, tol: float, max_iter: int, start: Fit | None) -> Fit:
    firsts = [_first_state(objective, begun) for begun in ([start, None] if start else [None])]
    either = penalty.l1 + penalty.l2  # keeps a term from running off
    Existence(Objective(objective.shards, objective.loss, either, objective.n_outputs, objective.intercept)).require()
    method = ProximalNewton(objective, penalty.l1, tol)
    result = minimise(method.states(firsts), tol=tol, max_iter=max_iter)
    state = result.state
    gap = min(
        (state.gap if result.converged else method.gap.certify(state)) + intercept_rounding(objective, state), 1.0
    )
    return Fit(*objective.weights_of(state.point), state.value, gap, gap <= tol, result.n_iter, result.curve)


def _first_state(objective: Objective, start: Fit | None) -> State:
    if start is not None:
        state = objective.at(objective.point_of(start.weights, start.intercept))
    else:
        point = np.zeros((len(objective.l2), objective.n_outputs))
        if objective.intercept:
            point[-1] = _best_constant(objective)
        state = objective.at(point)
    if not np.isfinite(state.value + np.vdot(state.gradient, state.gradient)):
        raise DataError("The data holds NaN or infinity, or values too large to square. Mend or rescale them.")
    return state


def _best_constant(objective: Objective) -> Array:
    logistic = isinstance(objective.loss, Logistic)
    totals, whole = objective.shards.sum(passes.target_totals, 2 if logistic else objective.n_outputs)
    if isinstance(objective.loss, Softmax):
        return np.maximum(np.log(totals / whole), _ABSENT)
    if logistic:
        return np.clip(np.log(totals[1:] / totals[0]), _ABSENT, -_ABSENT)
    return totals / whole


class _Run:
    """Chains the methods, each taking over where the last stops."""

    def __init__(self, objective: Objective, goal: Goal, hessian: HessianEstimate | None) -> None:
        self._objective, self._goal = objective, goal
        self.existence = Existence(objective)
        self.hessian = hessian if hessian and hessian.suits(objective) else None

    def states(self, first: State) -> Iterator[State]:
        if first.value == 0:
            yield first._replace(gap=0.0)
        for state in self._methods(first):
            exact_fit = isinstance(self._objective.loss, Squared) and state.value <= _EXACT_FIT * first.value
            yield state._replace(gap=0.0) if exact_fit else state

    def _methods(self, state: State) -> Iterator[State]:
        objective, inherited = self._objective, None
        pass_cost = costs.of_pass(objective)
        small = costs.of_exact_hessian(objective) <= costs.NEGLIGIBLE + pass_cost
        if not small and pass_cost > 16 * state.point.size and (plan := Plan.best(objective)):
            method = QuasiNewton(objective, state, self._goal, plan, self.hessian)
            for state in method:
                self.hessian = method.estimate
                yield state
            state, inherited = method.state, method.inverse
        yield from newton(objective, state, self._goal, self.existence, inherited)
