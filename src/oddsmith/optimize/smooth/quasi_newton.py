"""L-BFGS, preconditioned by an estimate of the Hessian: the fewest passes over a matrix that is not very wide."""

from collections import deque
from collections.abc import Iterator

import numpy as np

from oddsmith.optimize import cost_model as costs
from oddsmith.optimize.certificate import DualPoint, Goal, dual_point, smooth_gap
from oddsmith.optimize.existence import VANISHING
from oddsmith.optimize.objective import Objective, State
from oddsmith.optimize.smooth.hessian_estimate import HessianEstimate, HessianPlan
from oddsmith.optimize.smooth.line_search import ROUNDING, LineSearch
from oddsmith.optimize.smooth.preconditioners import Exact, Preconditioner
from oddsmith.optimize.smooth.sampling import SampledShards
from oddsmith.support.types import Array

_DRIFT, _HEAD_DRIFT = 0.03, 0.1  # the relative fall of the objective after which an estimate is out of date
_RECENT_STEPS = 4


class InverseHessian:
    """L-BFGS's two-loop recursion: a preconditioner, corrected by how the gradient changed over the latest steps."""

    def __init__(self, preconditioner: Preconditioner, memory: int) -> None:
        self._preconditioner, self.scale = preconditioner, 1.0
        self._pairs: deque[tuple[Array, Array, float]] = deque(maxlen=memory)

    def learn(self, step: Array, change: Array) -> None:
        if (curvature := float(np.vdot(step, change))) > 0:
            self._pairs.append((step, change, 1 / curvature))

    def __call__(self, gradient: Array) -> Array:
        vector, shares = gradient.copy(), []
        for step, change, inverse_curvature in reversed(self._pairs):
            shares.append(inverse_curvature * np.vdot(step, vector))
            vector -= shares[-1] * change
        vector = self._preconditioner(vector) * self.scale
        for step, change, inverse_curvature in self._pairs:
            vector += (shares.pop() - inverse_curvature * np.vdot(change, vector)) * step
        return vector

    def step(self, state: State) -> Array:
        """To the lowest point of the quadratic model."""
        return -self(state.gradient)


class QuasiNewton:
    """Yields states until Newton's method would do better. `estimate` can serve a later, similar fit."""

    _handover_share = 1e-4  # Newton's method takes over once a step promises less than this share of `tol`

    def __init__(
        self,
        objective: Objective,
        state: State,
        goal: Goal,
        plans: list[HessianPlan],
        estimate: HessianEstimate | None = None,
    ) -> None:
        self._objective, self._goal, self.state = objective, goal, state
        self._plan, *self._later_plans = plans
        self._pass_cost = costs.of_pass(objective.layout, objective.n_outputs)
        self._unit_steps = False
        self._refresh(estimate)

    def __iter__(self) -> Iterator[State]:
        objective, values = self._objective, [self.state.value]
        floor = max(self._goal.tol * (1.0 if len(objective.unpenalised) else self._handover_share), ROUNDING)
        passes_per_hessian = costs.of_exact_hessian(objective.layout, objective.n_outputs) / self._pass_cost
        for _ in range(30 + int(min(3 * passes_per_hessian, 500))):
            state = self.state
            direction = objective.sum_to_zero(self.inverse.step(state))
            slope = float(np.vdot(state.gradient, direction))
            expected = -slope / 2 / state.value
            gap = self._certify(expected) if self._goal.certified else _estimate_gap(expected, values)
            if not (gap <= self._goal.tol or expected > floor):
                return
            yield state._replace(gap=gap)

            moved = self._step(direction, slope)
            if not VANISHING * values[0] < moved.value < state.value:  # stuck, or the classes may be separable
                return
            self.state = moved
            self._age += 1
            values.append(moved.value)
            if self._later_plans and self._repays(self._later_plans[0], len(values), expected):
                self._plan = self._later_plans.pop()
                self._refresh()
            elif self._is_stale():
                self._refresh()
            else:
                self.inverse.learn(moved.point - state.point, moved.gradient - state.gradient)

    def _refresh(self, estimate: HessianEstimate | None = None) -> None:
        vars(self).pop("inverse", None)  # frees the old factors before the new ones are made
        self.estimate = estimate or HessianEstimate.at(self._objective, self.state, self._plan)
        numbers = min(self._pass_cost / 4, 1.5 * self._objective.layout.most_numbers)
        memory = int(min(max(numbers / self.state.point.size, 4), 20))
        self.inverse = self._inverse_from(self.estimate.inverse(self._objective), memory)
        self._refreshed_at, self._age = self.state.value, 0

    def _inverse_from(self, preconditioner: Preconditioner, memory: int) -> InverseHessian:
        return InverseHessian(preconditioner, memory)

    def _gap(self, dual: DualPoint) -> float:
        return smooth_gap(self._objective, self.state, dual)

    def _repays(self, plan: HessianPlan, n_steps: int, expected: float) -> bool:
        """Whether the steps so far, and those still needed at the same rate, both cost enough to try a better plan."""
        digits_won = max(-np.log(expected), 1.0)
        digits_left = np.log(10 * expected / max(self._goal.tol, ROUNDING))
        return bool(n_steps * min(2.0, digits_left / digits_won) * self._pass_cost > plan.cost)

    def _is_stale(self) -> bool:
        """Whether the objective has moved on, and the steps since the last estimate would have paid for a new one."""
        whole = self._plan.n_terms == self._objective.n_terms
        paid_for = self._age * self._pass_cost * (2 if whole else 1) >= self._plan.cost
        return paid_for and self.state.value < self._refreshed_at * (1 - (_DRIFT if whole else _HEAD_DRIFT))

    def _step(self, direction: Array, slope: float) -> State:
        """The next state. The line search is skipped for as long as a length of 1 keeps proving about right."""
        objective, state = self._objective, self.state
        if self._unit_steps:
            trial = objective.at(state.point + direction)
            if trial.value <= state.value + 0.01 * slope:
                self._unit_steps = float(np.vdot(trial.gradient, direction)) > 0.7 * slope
                return trial
        length = LineSearch(objective, state, direction).length(slope)
        self._unit_steps = 0.6 < length < 1.5
        if not self._unit_steps:
            self.inverse.scale *= min(max(length, 0.1), 10.0) ** 0.5
            self._age += 1  # a search costs about as much as a pass
        return objective.at(state.point + length * direction)

    def _certify(self, expected: float) -> float:
        """Try a dual point that differs from the model on a sample alone, if that looks likely to succeed."""
        objective, state, tol, share = self._objective, self.state, self._goal.tol, self._plan.share
        if expected > tol or len(objective.unpenalised):
            return np.inf
        if self._gap(DualPoint(0.0, state.gradient)) <= tol:
            few = max(2000 / objective.layout.n_rows, 0.02)  # these rows only correct for the intercept
            return self._gap(dual_point(self._on_sample(min(few, 1.0)), state))
        if (
            expected <= tol * share
            and costs.of_exact_hessian(objective.layout, objective.n_outputs, share) < 4 * self._pass_cost
        ):
            sampled = self._on_sample(share)
            return self._gap(dual_point(sampled, state, self._inverse_from(Exact(sampled, state), 0).step(state)))
        return np.inf

    def _on_sample(self, share: float) -> Objective:
        objective = self._objective
        return objective.over(SampledShards(objective.shards, objective.family, self.state.model, share))


def _estimate_gap(expected: float, values: list[float]) -> float:
    """An uncertified gap: the next step's expected gain or, in a slow fit, the latest steps' gain if that is more."""
    slow = len(values) > 2 * _RECENT_STEPS + 2
    return max(expected, values[-1 - _RECENT_STEPS] / values[-1] - 1) if slow else expected
