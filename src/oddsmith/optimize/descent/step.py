"""One step of descent on a group of columns, given their gradient.

A group's state has the shape (layers, outputs, columns), and is in scaled units: a weight times its column's gain
is the model's coefficient.
"""

from typing import NamedTuple

import numpy as np

from oddsmith.native.jit import kernel
from oddsmith.optimize.descent.schedules import Schedule, rate_at
from oddsmith.optimize.descent.updates import Rule, blend, soft_threshold, update
from oddsmith.support.types import Array

WEIGHTS, FIRST, SECOND, AVERAGE = range(4)
LAYERS = 4
NEVER = 2**62
FULL_BATCH = 0


class Plan(NamedTuple):
    """What is the same for every step."""

    rule: Rule
    schedule: Schedule
    batch_size: int
    l2: float
    l1: float
    weight_decay: float
    intercept: bool
    row_scale: float  # brings the rows' mean weight to 1
    average_from: int = NEVER  # the first step whose result is averaged
    average_bias: float = 0.0  # step t counts about t^bias times; 0 gives the plain mean
    prorated: bool = False  # a short batch takes a short step, so that its rows count no more than others
    damped: bool = False  # each column's rate also falls as 1 / (l2 · t), which is best where the penalty dominates


class Pace(NamedTuple):
    """What one step does."""

    rule: Rule
    number: int
    rate: float
    l2: float
    l1: float
    weight_decay: float
    damping: float
    share: float  # of the average


@kernel(inline=True)
def pace_at(plan: Plan, step: int, n_rows: int) -> Pace:
    rate = max(rate_at(plan.schedule, step), 1e-150)  # halving must not reach zero, as kernels divide by it
    damping = rate * plan.l2 * step if plan.damped else 0.0
    if plan.prorated:
        rate *= n_rows / plan.batch_size
    share = (plan.average_bias + 1) / (plan.average_bias + 1 + step - plan.average_from)
    share = share if step >= plan.average_from else 0.0
    return Pace(plan.rule, step, rate, plan.l2, plan.l1, plan.weight_decay, damping, share)


@kernel(inline=True)
def unpenalised(pace: Pace) -> Pace:
    return Pace(pace.rule, pace.number, pace.rate, 0.0, 0.0, 0.0, 0.0, pace.share)


@kernel(inline=True)
def damped_gain(pace: Pace, gain: float) -> float:
    return gain / (1 + pace.damping * gain * gain)


@kernel(borrow=True)
def step_group(pace: Pace, state: Array, gain: Array, gradient: Array, count: int) -> None:
    """Step the first `count` columns. `gradient` is of the mean loss by the coefficients, and is overwritten."""
    for output in range(state.shape[1]):
        weights, slopes = state[WEIGHTS, output, :count], gradient[output, :count]
        for j in range(count):
            slopes[j] = damped_gain(pace, gain[j]) * (slopes[j] + pace.l2 * gain[j] * weights[j])
        first, second = state[FIRST, output, :count], state[SECOND, output, :count]
        update(pace.rule, weights, slopes, first, second, pace.rate, pace.number, 0.0, pace.weight_decay)
        if pace.l1:
            for j in range(count):
                weights[j] = soft_threshold(weights[j], pace.rate * pace.l1 * damped_gain(pace, gain[j]))
        if pace.share:
            blend(state[AVERAGE, output, :count], weights, pace.share)


class State(NamedTuple):
    intercept: Array
    eager: Array
    lazy: Array  # a cell for every column; its weights alone, unless lazy columns have moments or an average

    @staticmethod
    def zeros(n_outputs: int, n_columns: int, n_eager: int, lazy_layers: int) -> "State":
        """Sparse rows reach for columns at random, so all of a lazy column's cells lie together."""
        lazy = np.zeros((lazy_layers, n_outputs, n_columns), order="F" if n_eager < n_columns else "C")
        return State(np.zeros((LAYERS, n_outputs, 1)), np.zeros((LAYERS, n_outputs, n_eager)), lazy)
