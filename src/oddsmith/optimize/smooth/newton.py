"""Newton's method with conjugate gradients: the solver that finishes whatever the others cannot."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from oddsmith.optimize import cost_model as costs
from oddsmith.optimize.certificate import Goal, dual_point, l2_gaps, smooth_gap
from oddsmith.optimize.existence import VANISHING, Existence
from oddsmith.optimize.objective import Objective, State
from oddsmith.optimize.smooth.line_search import ROUNDING, LineSearch, meets_wolfe
from oddsmith.optimize.smooth.preconditioners import JITTER, Diagonal, Exact, Preconditioner
from oddsmith.support.types import Array

_MOST_PRODUCTS = 500
_NEAR = 0.03  # a step that promises less than this share of the objective seldom needs a search
_MOST_IDLE_STEPS = 30  # consecutive steps that gain no more than rounding
_IDLE_STEPS_PER_DAMPED, _HEAVY_JITTER = 3, 1e-8
_WELL_INSIDE = 0.1  # a dual point that keeps this share of every fitted mean proves that an optimum exists


class NewtonStep(NamedTuple):
    """An approximate solution of H step = −gradient."""

    step: Array
    gain: float  # the fall in the objective that the quadratic model expects
    n_products: int
    residual: Array = np.zeros(1)  # −gradient − H step
    residual_norm: float = 0.0  # squared, and preconditioned
    relative_residual: float = 0.0  # the same, as a share of the gradient's


def conjugate_gradients(
    multiply: Callable[[Array], Array], precondition: Preconditioner, gradient: Array
) -> Iterator[NewtonStep]:
    """Ever better solutions of H step = −gradient, starting from 0. Each reuses the arrays of the last."""
    step, residual = np.zeros(gradient.shape), -gradient
    direction = precondition(residual)
    size = first_size = float(np.vdot(residual, direction))
    gain = 0.0
    for n_products in range(_MOST_PRODUCTS):
        yield NewtonStep(step, gain, n_products, residual, size, size / first_size if first_size > 0 else 0.0)
        product = multiply(direction)
        curvature = float(np.vdot(direction, product))
        if not (size > 0 and 0 < curvature < np.inf):
            return
        length = size / curvature
        step += length * direction
        residual -= length * product
        gain += length * size / 2
        preconditioned = precondition(residual)
        size, last_size = float(np.vdot(residual, preconditioned)), size
        direction *= size / last_size
        direction += preconditioned


class Newton:
    """Steps are as cheap as will do, and become more exact when that fails.

    The preconditioner is the Hessian's diagonal, or one `inherited` from L-BFGS, until the products made with it have
    cost as much as the exact Hessian. From then on that is factored for each step, as it always is for unpenalised
    terms, whose residual must vanish. Its steps are taken directly, unless rounding has been seen to spoil them.
    """

    def __init__(
        self, objective: Objective, goal: Goal, existence: Existence, inherited: Preconditioner | None
    ) -> None:
        self._objective, self._goal, self._existence = objective, goal, existence
        self._exact_cost = costs.of_exact_hessian(objective.layout, objective.n_outputs)
        self._pass_cost = costs.of_pass(objective.layout, objective.n_outputs)
        self._spent = costs.NEGLIGIBLE + self._pass_cost
        self._unpenalised = len(objective.unpenalised) > 0
        self._always_factor = self._unpenalised and self._exact_cost < np.inf
        # Whether conjugate gradients solve a final step down to rounding, not just until its promised gap meets tol.
        self._solve_fully = self._unpenalised and not self._always_factor
        self._inherited = None if self._solve_fully else inherited

    def states(self, state: State) -> Iterator[State]:
        goal, first_value, idle_steps = self._goal, state.value, 0
        while idle_steps < _MOST_IDLE_STEPS:
            # Along collinear columns the gradient is only rounding, which a barely damped factor magnifies.
            damped = self._always_factor and (idle_steps + 1) % _IDLE_STEPS_PER_DAMPED == 0
            inverse = self._preconditioner(state, _HEAVY_JITTER if damped else JITTER)
            direct = isinstance(inverse, Exact) and (damped or not self._solve_fully)
            has_fallback = not damped and (direct or self._always_factor or inverse is self._inherited)
            found, gap = self._direct_step(state, inverse) if direct else self._iterated_step(state, inverse)
            self._spent += found.n_products * self._pass_cost
            if goal.certified and gap <= goal.tol:
                state, gap = self._certified(state, found.step, inverse, direct)
            flat_but_uncertified = gap == np.inf and found.gain <= min(goal.tol, 1e-8) * state.value
            if flat_but_uncertified or state.value < VANISHING * first_value:
                self._existence.require()
            yield state._replace(gap=gap)

            moved = _descend(self._objective, state, found.step if found.n_products else -inverse(state.gradient))
            if moved is None and not has_fallback:
                return
            if moved is None or moved.value < 0.9 * first_value:
                self._inherited = None  # the Hessian has moved on from what it describes
            idle_steps = 0 if moved and moved.value < state.value * (1 - ROUNDING) else idle_steps + 1
            if idle_steps and direct:  # the factor's rounding spoils its steps, so let conjugate gradients refine them
                self._solve_fully = True
            state = moved or state

    def _preconditioner(self, state: State, jitter: float) -> Preconditioner:
        if self._always_factor or self._exact_cost <= self._spent:
            return Exact(self._objective, state, jitter)
        return self._inherited or Diagonal.at(self._objective, state).inverse(self._objective)

    def _direct_step(self, state: State, exact: Preconditioner) -> tuple[NewtonStep, float]:
        """The step of the factored Hessian, and the gap that it promises."""
        step = -exact(state.gradient)
        gain = -float(np.vdot(state.gradient, step)) / 2
        return NewtonStep(step, gain, 1), gain / state.value if gain <= self._goal.tol * state.value else np.inf

    def _iterated_step(self, state: State, inverse: Preconditioner) -> tuple[NewtonStep, float]:
        """A step that is as exact as is worth while, and the gap that it promises."""
        objective, goal = self._objective, self._goal
        target, negligible = goal.tol * state.value, goal.negligible(isinstance(inverse, Exact)) * state.value
        for found in conjugate_gradients(partial(objective.hessian_product, state), inverse, state.gradient):
            if found.gain > target:  # more steps will follow, so stop early, as in any inexact Newton method
                forcing = max(np.sqrt(found.gain / state.value), 0.1 * target / found.gain)
                if found.relative_residual <= min(forcing, 0.1) / 4:
                    break
            elif not goal.certified and found.relative_residual < 0.01:
                return found, found.gain / state.value
            elif not self._solve_fully or (
                found.residual_norm <= negligible / 4 if self._unpenalised else found.relative_residual < 1e-9
            ):
                promise = 1.05 * found.gain + l2_gaps(objective, found.residual)
                if promise <= target:
                    return found, promise / state.value
                if found.relative_residual < 1e-28:
                    break
        return found, np.inf

    def _certified(self, state: State, step: Array, inverse: Preconditioner, direct: bool) -> tuple[State, float]:
        exact = inverse if isinstance(inverse, Exact) else None
        floor = 0.0 if self._existence.proven else _WELL_INSIDE
        negligible = self._goal.negligible(exact is not None)
        dual = dual_point(self._objective, state, step, floor=floor, exact=direct)
        gap = smooth_gap(self._objective, state, dual, inverse, negligible)
        if gap > self._goal.tol:  # the step promised better, so solve later ones more exactly
            self._solve_fully, self._inherited = True, None
            return state, gap
        self._existence.confirm(exact.hessian if exact else None)
        if exact:  # the Hessian is paid for, and one more step doubles the right digits
            closer = self._objective.at(state.point + step)
            if closer.value <= state.value:  # a lower point keeps the certificate
                state = closer
        return state, gap


def _descend(objective: Objective, state: State, step: Array) -> State | None:
    """The state after `step`, with a line search unless the full step will do. None if it does not go downhill."""
    slope = float(np.vdot(state.gradient, step))
    if not slope < 0:
        return None
    if -slope < _NEAR * state.value:
        moved = objective.at(state.point + step)
        new_slope = float(np.vdot(moved.gradient, step))
        if -slope <= ROUNDING * state.value or meets_wolfe(state, slope, moved.value, new_slope):
            return moved if moved.value <= state.value * (1 + ROUNDING) else None
    moved = objective.at(state.point + LineSearch(objective, state, step).length(slope) * step)
    return moved if moved.value <= state.value * (1 + ROUNDING) else None
