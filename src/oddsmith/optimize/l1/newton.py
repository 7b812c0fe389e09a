"""Proximal Newton: minimise the loss's quadratic model plus the exact penalty, on a growing set of weights."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from oddsmith.core.penalty import Penalty
from oddsmith.optimize import cost_model as costs
from oddsmith.optimize.certificate import DualPoint, dual_point, l1_gap
from oddsmith.optimize.l1.columns import Columns
from oddsmith.optimize.l1.subproblem import Subproblem, solve_exactly
from oddsmith.optimize.objective import SmoothPart, State
from oddsmith.optimize.smooth.preconditioners import exact_hessian
from oddsmith.support.types import Array

_MOST_PASSES_PER_HESSIAN = 60
_FEWEST_ENTRANTS = 300
_MOST_STEPPED = 2000  # weights in a certificate's step, where the whole Hessian is too large
_LOOSE, _TIGHT = 0.3, 0.1  # a subproblem's accuracy while the working set grows, and afterwards
_PATIENCE = 4  # steps that improve neither the objective nor its gap
_NOISE = 4e-15  # of the objective


class ProximalNewton:
    """The states' values include the L1 penalty; their gradients are of the `SmoothPart`."""

    def __init__(self, objective: SmoothPart, penalty: Penalty, tol: float) -> None:
        self._objective, self._tol = objective, tol
        self._l1, self._nonnegative = (
            np.pad(array, (0, int(objective.intercept)))[:, None] for array in (penalty.l1, penalty.constrained)
        )
        self._free = np.flatnonzero(penalty.l1 + penalty.l2 == 0)
        layout, n_outputs = objective.layout, objective.n_outputs
        budget = costs.NEGLIGIBLE + _MOST_PASSES_PER_HESSIAN * costs.of_pass(layout, n_outputs)
        # The other way, by columns, needs the rows in memory.
        self._stores_hessian = costs.of_exact_hessian(layout, n_outputs) < (budget if layout.in_memory else np.inf)
        self._stored_hessian: Array | None = None

    def states(self, firsts: list[State], exact_fit: float) -> Iterator[State]:
        """From the best of `firsts`, which are states of the smooth part, until no step helps."""
        state: State | None = min(map(self._with_l1, firsts), key=lambda first: first.value)
        best_value = best_estimate = np.inf
        idle = 0
        while state is not None and idle < _PATIENCE:
            if state.value <= exact_fit:
                yield state._replace(gap=0.0)
                return
            estimate, gain = self._estimate_gap(state), (best_value - state.value) / state.value
            converging_fast = estimate <= best_estimate / 10 and best_estimate <= 0.5
            if not converging_fast:
                self._forget_hessian()
            stalled = gain <= max(self._tol / 100, _NOISE) and estimate > best_estimate / 2
            yield state._replace(gap=self.certify(state) if estimate <= self._tol or stalled else np.inf)
            idle = 0 if gain > _NOISE or estimate < 0.9 * best_estimate else idle + 1
            best_value, best_estimate = min(best_value, state.value), min(best_estimate, estimate)
            state = self._step(state, estimate)

    def certify(self, state: State) -> float:
        """The gap at the rows' own slopes or, failing that, at those after an exact step."""
        gap = self._gap(state, dual_point(self._objective, state))
        return gap if gap <= self._tol else min(gap, self._gap_after_step(state))

    def _estimate_gap(self, state: State) -> float:
        """An estimate that costs no pass. It is no bound, as it takes the unpenalised terms to be at their best."""
        residual = state.gradient.copy()
        residual[self._free] = 0.0
        return self._gap(state, DualPoint(0.0, residual))

    def _gap(self, state: State, dual: DualPoint, diagonal: Array | None = None) -> float:
        return l1_gap(self._objective, state, dual, self._l1, self._nonnegative, diagonal)

    def _gap_after_step(self, state: State) -> float:
        """The gap at the slopes after an exact step.

        It is needed where no float64 weights have a gradient within the L1 strength, as beside a column in huge units.
        """
        problem = self._subproblem(state, entry=0.5)  # the step may take gradients that are near their strength past it
        if not self._stores_hessian:
            misses = np.where(problem.l1 > 0, np.abs(problem.unmet(problem.start, 0.0)) / problem.l1, np.inf)
            problem = problem.take(np.argsort(-misses, kind="stable")[: _MOST_STEPPED // self._objective.n_outputs])
        step, diagonal = np.zeros((2, *state.point.shape))
        if len(problem.terms):
            self._forget_hessian()
            hessian = self._hessian(state, problem)
            step[problem.terms, problem.outputs] = problem.exact_move(hessian, np.zeros(len(hessian)))
            diagonal[problem.terms, problem.outputs] = hessian.diagonal()
        return self._gap(state, dual_point(self._objective, state, step, exact=True), diagonal)

    def _forget_hessian(self) -> None:
        if not self._objective.family.is_quadratic:
            self._stored_hessian = None

    def _hessian(self, state: State, problem: Subproblem) -> Array:
        """On the problem's coordinates. A stored one may date from an earlier state."""
        if not self._stores_hessian:
            return self._columns.hessian(state, problem)
        if self._stored_hessian is None:
            self._stored_hessian = exact_hessian(self._objective, state)
        coordinates = problem.outputs * len(state.point) + problem.terms
        return self._stored_hessian[np.ix_(coordinates, coordinates)]

    def _with_l1(self, state: State) -> State:
        return state._replace(value=state.value + float((self._l1[:, 0] @ np.abs(state.point)).sum()))

    @cached_property
    def _columns(self) -> Columns:
        return Columns(self._objective, self._objective.shards.gather())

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

    def _subproblem(self, state: State, entry: float = 1.0) -> Subproblem:
        """The weights that are non-zero or free of L1, and as many zeros again, whose gradient is over `entry` × L1."""
        staying = (state.point != 0) | (self._l1 == 0)
        pull = np.where(self._nonnegative, -state.gradient, np.abs(state.gradient))
        entrants = np.flatnonzero((pull > entry * self._l1) & ~staying)
        if len(entrants) > (room := max(int(np.count_nonzero(staying)), _FEWEST_ENTRANTS)):
            ratios = pull.ravel()[entrants] / self._l1[entrants // staying.shape[1], 0]
            entrants = entrants[np.argpartition(ratios, -room)[-room:]]
        staying.ravel()[entrants] = True
        terms, outputs = map(np.ascontiguousarray, np.nonzero(staying))
        penalty = self._l1[terms, 0], self._objective.l2[terms, 0], self._nonnegative[terms, 0]
        return Subproblem(terms, outputs, state.point[staying], state.gradient[staying], *penalty, state.value)

    def _solve(self, state: State, problem: Subproblem, gap: float) -> Array:
        if self._stores_hessian:
            return solve_exactly(problem, self._hessian(state, problem))
        growing = len(problem.start) > 1.5 * np.count_nonzero(problem.start)
        accuracy = _LOOSE if growing else min(max(gap, 0.3 * self._tol / gap), _TIGHT)  # no tighter than needed
        return self._columns.solve(state, problem, accuracy)
