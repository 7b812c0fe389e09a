"""Newton's method with conjugate gradients: the solver that finishes whatever the others cannot."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from oddsmith.core.types import Array
from oddsmith.core.vectors import add_scaled
from oddsmith.optimize import costs
from oddsmith.optimize.certificate import Goal, certify
from oddsmith.optimize.existence import Existence
from oddsmith.optimize.line_search import ROUNDING, Line, is_level
from oddsmith.optimize.objective import Objective, State
from oddsmith.optimize.preconditioners import Diagonal, Exact, Preconditioner

_MOST_PRODUCTS = 500
_NEAR = 0.03  # a step that promises less than this share of the objective seldom needs a search
_IDLE_STEPS = 30  # in a row that gain nothing but rounding


class Step(NamedTuple):
    """An approximate solution of H step = −gradient."""

    step: Array
    residual: Array  # −gradient − H step
    gain: float  # the fall in the objective that the quadratic model expects
    unsolved: float  # the share of the gradient's squared, preconditioned norm that is left
    n_products: int


def conjugate_gradients(
    multiply: Callable[[Array], Array], precondition: Preconditioner, gradient: Array
) -> Iterator[Step]:
    """Ever better steps, starting from none. Each reuses the arrays of the last."""
    step, residual = np.zeros(gradient.shape), np.negative(gradient, order="C")
    direction = precondition(residual)
    size = first_size = np.vdot(residual, direction)
    gain = 0.0
    for n_products in range(_MOST_PRODUCTS):
        yield Step(step, residual, gain, size / first_size if first_size > 0 else 0.0, n_products)
        product = multiply(direction)
        if not (size > 0 and 0 < (bend := np.vdot(direction, product)) < np.inf):
            return
        length = size / bend
        add_scaled(step, length, direction)
        add_scaled(residual, -length, product)
        gain += length * size / 2
        preconditioned = precondition(residual)
        size, last_size = np.vdot(residual, preconditioned), size
        direction *= size / last_size
        direction += preconditioned


def _newton_step(
    objective: Objective, state: State, preconditioner: Preconditioner, goal: Goal, thorough: bool
) -> tuple[Step, float]:
    """A step that is as exact as is worth while, and the gap that it promises."""
    target, exact = goal.tol * state.value, isinstance(preconditioner, Exact)
    if exact and not thorough:  # conjugate gradients would only mend its rounding
        step = -preconditioner(state.gradient)
        gain = -float(np.vdot(state.gradient, step)) / 2
        return Step(step, np.zeros(step.shape), gain, 0.0, 1), gain / state.value if gain <= target else np.inf
    negligible = goal.negligible(state.value) / 4 * exact
    for found in conjugate_gradients(partial(objective.hessian_product, state), preconditioner, state.gradient):
        if found.gain > target:
            if found.unsolved <= min(max(np.sqrt(found.gain / state.value), 0.1 * target / found.gain), 0.1) / 4:
                break
        elif not goal.certified and found.unsolved < 0.01:
            return found, found.gain / state.value
        elif not thorough or found.unsolved < 1e-9 or 0 < found.unsolved * found.gain < negligible:
            if (promise := 1.05 * found.gain + objective.residual_cost(found.residual)) <= target:
                return found, promise / state.value
            if found.unsolved < 1e-28:
                break
    return found, np.inf


def _polished(objective: Objective, state: State, exact: Exact) -> State:
    """The Hessian is paid for, and one more step doubles the correct digits. A lower point keeps the certificate."""
    closer = objective.at(state.point - exact(state.gradient))
    return closer if closer.value <= state.value else state


def _descend(objective: Objective, state: State, step: Array) -> State | None:
    slope = float(np.vdot(state.gradient, step))
    if not slope < 0:
        return None
    moved = objective.at(state.point + step) if -slope < _NEAR * state.value else None
    if moved is None or (
        -slope > ROUNDING * state.value and not is_level(state, slope, moved.value, np.vdot(moved.gradient, step))
    ):
        moved = objective.at(state.point + Line(objective, state, step).search(slope) * step)
    return moved if moved.value <= state.value * (1 + ROUNDING) else None


def newton(
    objective: Objective, state: State, goal: Goal, existence: Existence, inherited: Preconditioner | None = None
) -> Iterator[State]:
    """Uses a cheap preconditioner until that has cost as much as the exact Hessian would."""
    exact_cost, pass_cost = costs.of_exact_hessian(objective), costs.of_pass(objective)
    needs_exact = len(objective.unpenalised) > 0 and exact_cost < np.inf
    thorough = len(objective.unpenalised) > 0 and not needs_exact
    spent, idle, first_value = costs.NEGLIGIBLE + pass_cost, 0, state.value
    while idle < _IDLE_STEPS:
        blunt = needs_exact and idle % 3 == 2  # what is left of the gradient may be rounding along collinear columns
        exact = Exact(objective, state, 1e-8 if blunt else 1e-14) if needs_exact or exact_cost <= spent else None
        preconditioner = exact or inherited or Diagonal.at(objective, state).inverse(objective)
        found, gap = _newton_step(objective, state, preconditioner, goal, thorough and not blunt)
        was_fresh = preconditioner is not inherited
        spent += found.n_products * pass_cost
        if goal.certified and gap <= goal.tol:
            keep, negligible = 0.0 if existence.proven else 0.1, goal.negligible(state.value)
            gap = certify(objective, state, found.step, preconditioner, keep, negligible)
            if gap <= goal.tol:
                existence.confirm(exact.hessian if exact else None)
                state = _polished(objective, state, exact) if exact else state
            thorough, inherited = True, None  # a broken promise means that the step was too rough
        if (gap == np.inf and found.gain <= min(goal.tol, 1e-8) * state.value) or state.value < 1e-6 * first_value:
            existence.require()
        yield state._replace(gap=gap)

        step = found.step if found.n_products else -preconditioner(state.gradient)
        moved = _descend(objective, state, step)
        if moved is None and was_fresh and thorough and (blunt or not needs_exact):
            return
        if moved is None or moved.value < 0.9 * first_value:
            inherited = None  # it no longer fits
        last, state = state, moved or state
        idle = idle + 1 if state.value >= last.value * (1 - ROUNDING) else 0
        thorough |= bool(exact and idle)
