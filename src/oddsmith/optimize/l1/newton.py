"""Proximal Newton: minimise the loss's quadratic model plus the exact penalty, on a growing set of weights."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from oddsmith.optimize import cost_model as costs
from oddsmith.optimize.l1.columns import Columns
from oddsmith.optimize.l1.gap import Gap
from oddsmith.optimize.l1.subproblem import EXACT, StoredHessian, Subproblem, solve_subproblem
from oddsmith.optimize.objective import Objective, State
from oddsmith.optimize.smooth.preconditioners import exact_hessian
from oddsmith.support.types import Array

_MOST_PASSES_PER_HESSIAN = 60
_FEWEST_ENTRANTS = 300
_LOOSE, _TIGHT = 0.3, 0.1  # a subproblem's accuracy while the working set grows, and afterwards
_PATIENCE = 4  # steps that improve neither the objective nor its gap
_NOISE = 4e-15  # of the objective


class ProximalNewton:
    """`l1` is each term's L1 strength. The states' values include it; their gradients are of the `SmoothPart`."""

    def __init__(self, objective: Objective, l1: Array, tol: float) -> None:
        self._objective, self._tol = objective, tol
        self._l1 = np.append(l1, [0.0] * objective.intercept)[:, None]
        self.gap = Gap(objective, self._l1)
        budget = costs.NEGLIGIBLE + _MOST_PASSES_PER_HESSIAN * costs.of_pass(objective.layout, objective.n_outputs)
        in_hand = objective.layout.in_memory  # as the other method needs the rows to be
        self._has_hessian = costs.of_exact_hessian(objective.layout, objective.n_outputs) < (
            budget if in_hand else np.inf
        )
        self._hessian: Array | None = None

    def states(self, firsts: list[State]) -> Iterator[State]:
        """From the best of `firsts`, which are states of the smooth part, until no step helps."""
        state: State | None = min(map(self._with_l1, firsts), key=lambda first: first.value)
        best_value = best_estimate = np.inf
        idle = 0
        while state is not None and idle < _PATIENCE:
            if state.value == 0:
                yield state._replace(gap=0.0)
                return
            estimate = self.gap.estimate(state)
            yield state._replace(gap=self.gap.certify(state) if estimate <= self._tol else np.inf)
            still_works = estimate <= best_estimate / 10 and best_estimate <= 0.5
            if not (still_works or self._objective.family.is_quadratic):
                self._hessian = None
            improved = state.value < best_value * (1 - _NOISE) or estimate < 0.9 * best_estimate
            idle = 0 if improved else idle + 1
            best_value, best_estimate = min(best_value, state.value), min(best_estimate, estimate)
            state = self._step(state, estimate)

    def _with_l1(self, state: State) -> State:
        return state._replace(value=state.value + float((self._l1[:, 0] @ np.abs(state.point)).sum()))

    @cached_property
    def _columns(self) -> Columns:
        return Columns(self._objective)

    def _step(self, state: State, gap: float) -> State | None:
        problem = self._subproblem(state)
        weights = self._solve(state, problem, gap)
        promised = problem.change(weights, 0.0)
        point = state.point.copy()
        for length in 0.5 ** np.arange(50):
            point[problem.terms, problem.outputs] = length * weights + (1 - length) * problem.start
            reached = self._with_l1(self._objective.at(point))
            if reached.value <= state.value * (1 + _NOISE) + 1e-3 * length * min(promised, 0.0):
                return reached
        return None

    def _subproblem(self, state: State) -> Subproblem:
        """The weights that are non-zero or free of L1, and as many again of the zeros that pull hardest."""
        staying = (state.point != 0) | (self._l1 == 0)
        entrants = np.flatnonzero((np.abs(state.gradient) > self._l1) & ~staying)
        if len(entrants) > (room := max(int(np.count_nonzero(staying)), _FEWEST_ENTRANTS)):
            pulls = np.abs(state.gradient.ravel()[entrants]) / self._l1[entrants // staying.shape[1], 0]
            entrants = entrants[np.argpartition(pulls, -room)[-room:]]
        staying.ravel()[entrants] = True
        terms, outputs = map(np.ascontiguousarray, np.nonzero(staying))
        l1, l2 = self._l1[terms, 0], self._objective.l2[terms, 0]
        return Subproblem(terms, outputs, state.point[staying], state.gradient[staying], l1, l2, state.value)

    def _solve(self, state: State, problem: Subproblem, gap: float) -> Array:
        if not self._has_hessian:
            growing = len(problem.start) > 1.5 * np.count_nonzero(problem.start)
            accuracy = _LOOSE if growing else min(max(gap, 0.3 * self._tol / gap), _TIGHT)  # no tighter than needed
            return self._columns.solve(state, problem, accuracy)
        if self._hessian is None:
            self._hessian = exact_hessian(self._objective, state)
        coordinates = problem.outputs * len(state.point) + problem.terms
        return solve_subproblem(problem, StoredHessian(self._hessian, coordinates), EXACT)
