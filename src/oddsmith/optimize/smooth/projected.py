"""L-BFGS under sign constraints. Each step is the best that the quadratic model allows, so few more are needed.

With B the model's Hessian and E the constrained terms' unit vectors, that step is −B⁻¹(gradient − E μ). The multipliers
μ ≥ 0 solve a small problem whose Hessian is EᵀB⁻¹E, so B is never factored again when a weight meets its bound.
"""

import numpy as np

from oddsmith.optimize.certificate import DualPoint, Goal, l1_gap
from oddsmith.optimize.l1.subproblem import Subproblem, solve_exactly
from oddsmith.optimize.objective import Objective, State
from oddsmith.optimize.smooth.hessian_estimate import HessianEstimate, HessianPlan
from oddsmith.optimize.smooth.line_search import LineSearch
from oddsmith.optimize.smooth.preconditioners import Preconditioner
from oddsmith.optimize.smooth.quasi_newton import InverseHessian, QuasiNewton
from oddsmith.support.types import Array

MOST_CONSTRAINED = 2000
_ENTRIES_AT_ONCE = 2**21


class ProjectedInverse(InverseHessian):
    """B⁻¹, and its block EᵀB⁻¹E on the constrained `terms`. A point has `size` rows."""

    def __init__(self, preconditioner: Preconditioner, memory: int, terms: Array, size: int) -> None:
        super().__init__(preconditioner, memory)
        self._terms, self._multipliers = terms, np.zeros(len(terms))
        batches = np.array_split(terms, len(terms) * size // _ENTRIES_AT_ONCE + 1)
        block = np.hstack([preconditioner(1.0 * (np.arange(size)[:, None] == batch))[terms] for batch in batches])
        self._block = self._first_block = (block + block.T) / 2

    def learn(self, step: Array, change: Array) -> None:
        if len(self._pairs) == self._pairs.maxlen:  # the block cannot forget only the oldest
            self._pairs.clear()
            self._block = self._first_block
        if (curvature := float(np.vdot(step, change))) > 0:
            expected = self(change)
            miss = (1 + np.vdot(change, expected) / curvature) / 2 * step - expected
            half = step[self._terms] * miss[self._terms].T / curvature
            self._block = self._block + (half + half.T)
            super().learn(step, change)

    def step(self, state: State) -> Array:
        terms, step = self._terms, -self(state.gradient)
        room = state.point[terms, 0]
        if ((reached := room + step[terms, 0]) >= 0).all():
            return step
        zeros, start = np.zeros(len(terms)), self._multipliers
        slope, signed = reached + self._block @ start, np.ones(len(terms), bool)
        dual = Subproblem(terms, np.zeros_like(terms), start, slope, zeros, zeros, signed, np.inf)
        self._multipliers = solve_exactly(dual, self._block)
        gradient = state.gradient.copy()
        gradient[terms, 0] -= self._multipliers
        step = -self(gradient)
        step[terms, 0] = np.where(self._multipliers > 0, -room, np.maximum(step[terms, 0], -room))
        return step


class ProjectedQuasiNewton(QuasiNewton):
    """For one output, from a state in which none of the `nonnegative` terms is below 0."""

    _handover_share = 1e-6  # later than usual, since proximal Newton is dearer to finish with

    def __init__(
        self,
        objective: Objective,
        state: State,
        goal: Goal,
        plans: list[HessianPlan],
        estimate: HessianEstimate | None,
        nonnegative: Array,
    ) -> None:
        self._nonnegative = np.append(nonnegative, np.zeros(int(objective.intercept), bool))[:, None]
        super().__init__(objective, state, goal, plans, estimate)

    def _inverse_from(self, preconditioner: Preconditioner, memory: int) -> InverseHessian:
        return ProjectedInverse(preconditioner, memory, np.flatnonzero(self._nonnegative), len(self._nonnegative))

    def _gap(self, dual: DualPoint) -> float:
        return l1_gap(self._objective, self.state, dual, np.zeros(self._nonnegative.shape), self._nonnegative)

    def _step(self, direction: Array, slope: float) -> State:
        """The next state. The length is at most 1, as that is where weights meet their bounds."""
        objective, state = self._objective, self.state
        trial = objective.at(state.point + direction)
        if trial.value <= state.value + 0.01 * slope:
            return trial
        return objective.at(state.point + min(LineSearch(objective, state, direction).length(slope), 1.0) * direction)
