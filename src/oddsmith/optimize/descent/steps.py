"""One step of descent on a group of columns, given their gradient, and the catching up of columns that missed steps.

A group's state has the shape (layers, outputs, columns), and is in scaled units: a weight times its column's gain
is the model's coefficient.

A step skips the lazy columns that its rows lack. Without a gradient, plain descent only shrinks the weights, and one
shared factor does that. With momentum or averaging a skipped step is a linear map of (weight, velocity, average), the
same for all columns, so catching up applies the product of the missed maps. Both are exact. Adam is not linear, so its
catching up is approximate.
"""

from typing import NamedTuple

import numpy as np

from oddsmith.native.jit import kernel
from oddsmith.optimize.descent.rows import RowView, Subscript, column, span
from oddsmith.optimize.descent.scaling import Scaling
from oddsmith.optimize.descent.schedules import Schedule, rate_at
from oddsmith.optimize.descent.updates import ADAM, PLAIN, Rule, blend, soft_threshold, update
from oddsmith.support.types import Array

WEIGHTS, FIRST, SECOND, AVERAGE = range(4)
LAYERS = 4
NEVER = 2**62
FULL_BATCH = 0
_LINEAR = (WEIGHTS, FIRST, AVERAGE)
_EAGER = -1


class EpochPlan(NamedTuple):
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


class StepParams(NamedTuple):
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
def params_at(plan: EpochPlan, step: int, n_rows: int) -> StepParams:
    rate = max(rate_at(plan.schedule, step), 1e-150)  # halving must not reach zero, as kernels divide by it
    damping = rate * plan.l2 * step if plan.damped else 0.0
    if plan.prorated:
        rate *= n_rows / plan.batch_size
    share = (plan.average_bias + 1) / (plan.average_bias + 1 + step - plan.average_from)
    share = share if step >= plan.average_from else 0.0
    return StepParams(plan.rule, step, rate, plan.l2, plan.l1, plan.weight_decay, damping, share)


@kernel(inline=True)
def unpenalised(params: StepParams) -> StepParams:
    return StepParams(params.rule, params.number, params.rate, 0.0, 0.0, 0.0, 0.0, params.share)


@kernel(inline=True)
def damped_gain(params: StepParams, gain: float) -> float:
    return gain / (1 + params.damping * gain * gain)


@kernel(borrow=True)
def step_group(params: StepParams, state: Array, gain: Array, gradient: Array, count: int) -> None:
    """Step the first `count` columns. `gradient` is of the mean loss by the coefficients, and is overwritten."""
    for output in range(state.shape[1]):
        weights, slopes = state[WEIGHTS, output, :count], gradient[output, :count]
        for j in range(count):
            slopes[j] = damped_gain(params, gain[j]) * (slopes[j] + params.l2 * gain[j] * weights[j])
        first, second = state[FIRST, output, :count], state[SECOND, output, :count]
        update(params.rule, weights, slopes, first, second, params.rate, params.number, 0.0, params.weight_decay)
        if params.l1:
            for j in range(count):
                weights[j] = soft_threshold(weights[j], params.rate * params.l1 * damped_gain(params, gain[j]))
        if params.share:
            blend(state[AVERAGE, output, :count], weights, params.share)


class Buffers(NamedTuple):
    """The state of each group of columns."""

    intercept: Array
    eager: Array
    lazy: Array  # a cell for every column; its weights alone, unless lazy columns have moments or an average

    @staticmethod
    def zeros(n_outputs: int, n_columns: int, n_eager: int, lazy_layers: int) -> "Buffers":
        """Sparse rows reach for columns at random, so all of a lazy column's cells lie together."""
        lazy = np.zeros((lazy_layers, n_outputs, n_columns), order="F" if n_eager < n_columns else "C")
        return Buffers(np.zeros((LAYERS, n_outputs, 1)), np.zeros((LAYERS, n_outputs, n_eager)), lazy)


@kernel(borrow=True)
def apply_missed_l1(table: Array, j: Subscript, owed: float, paid: Array) -> None:
    """Apply the L1 thresholds that a column has missed. `owed` is their total over all steps so far."""
    for output in range(len(table)):
        table[output, j] = soft_threshold(table[output, j], owed - paid[j])
    paid[j] = owed


class MissedSteps(NamedTuple):
    """The maps of one kernel call's steps, and room for the columns that its current batch holds."""

    seen: Array  # the step that each column has reached
    maps: Array  # maps[t] leads from step t to step ends[t]
    ends: Array
    touched: Array
    missed: Array
    state: Array
    gain: Array
    gradient: Array

    @staticmethod
    def blank(lazy: Array, scaling: Scaling, n_steps: int) -> "MissedSteps":
        _, n_outputs, n_columns = lazy.shape
        seen, room = np.zeros(n_columns, np.int32), max(n_columns, len(_LINEAR))  # pages left unused cost nothing
        seen[scaling.eager] = _EAGER
        maps, ends = np.empty((n_steps, 3, 3)), np.arange(1, n_steps + 1)
        state, gradient = np.empty((LAYERS, n_outputs, room)), np.empty((n_outputs, room))
        touched, missed = np.empty(room, np.uint64), np.empty(room, np.int64)
        return MissedSteps(seen, maps, ends, touched, missed, state, np.full(room, scaling.lazy_gain), gradient)


@kernel(inline=True, borrow=True)
def _apply(maps: Array, t: int, a: float, b: float, c: float) -> tuple[float, float, float]:
    """The average affects nothing but itself."""
    weight = maps[t, 0, 0] * a + maps[t, 0, 1] * b
    velocity = maps[t, 1, 0] * a + maps[t, 1, 1] * b
    return weight, velocity, maps[t, 2, 0] * a + maps[t, 2, 1] * b + maps[t, 2, 2] * c


@kernel(inline=True, borrow=True)
def _catch_up(maps: Array, ends: Array, lazy: Array, j: int, t: int, now: int) -> None:
    """Each map that is passed absorbs the next, as in union-find, so a long absence takes few hops."""
    while t < now:
        middle = ends[t]
        if middle < now:
            for c in range(3):
                joined = _apply(maps, middle, maps[t, 0, c], maps[t, 1, c], maps[t, 2, c])
                maps[t, 0, c], maps[t, 1, c], maps[t, 2, c] = joined
            ends[t] = ends[middle]
        for k in range(lazy.shape[1]):
            moved = _apply(maps, t, lazy[WEIGHTS, k, j], lazy[FIRST, k, j], lazy[AVERAGE, k, j])
            lazy[WEIGHTS, k, j], lazy[FIRST, k, j], lazy[AVERAGE, k, j] = moved
        t = ends[t]


@kernel(borrow=True)
def _catch_up_adam(params: StepParams, gain: float, lazy: Array, j: int, missed: int) -> None:
    """Adam's missed steps: the first moment plays out, then the penalty pulls, each with the divisor held fixed."""
    if params.rule.kind != ADAM or missed == 0 or missed == params.number:
        return
    _, beta_1, beta_2, epsilon = params.rule
    then = np.float64(params.number - missed)
    fade_1, fade_2 = beta_1 ** np.float64(missed), beta_2 ** np.float64(missed)
    soon = min(1 / (1 - beta_1), (missed + 1) / 2)  # when the typical part of the first moment is spent
    travel = params.rate * beta_1 * (1 - fade_1) / (1 - beta_1) / (1 - beta_1 ** (then + soon))
    early, late = 1 / (1 - beta_2 ** (then + soon)), np.sqrt(fade_2) / (1 - beta_2 ** (then + missed / 2))
    for k in range(lazy.shape[1]):
        lazy[WEIGHTS, k, j] -= travel * lazy[FIRST, k, j] / (np.sqrt(early * lazy[SECOND, k, j]) + epsilon)
        decay = missed * params.rate * params.l2 * gain * gain / (np.sqrt(late * lazy[SECOND, k, j]) + epsilon)
        lazy[WEIGHTS, k, j] *= np.exp(-decay)
        lazy[FIRST, k, j] *= fade_1
        lazy[SECOND, k, j] *= fade_2


@kernel(borrow=True)
def catch_up_all(params: StepParams, history: MissedSteps, lazy: Array, now: int) -> None:
    seen, maps, ends, _, _, _, gain, _ = history
    for j, t in enumerate(seen):
        if t != _EAGER:
            _catch_up(maps, ends, lazy, j, t, now)
            _catch_up_adam(params, gain[0], lazy, j, now - t)


@kernel(borrow=True)
def gather_touched(params: StepParams, rows: RowView, batch: Array, history: MissedSteps, lazy: Array, now: int) -> int:
    """Bring the batch's lazy columns up to date, copy them into `history`, and count them."""
    seen, maps, ends, touched, missed, state, gain, _ = history
    count = 0
    for row in batch:
        start, stop = span(rows, row)
        for entry in range(start, stop):
            j = column(rows, start, entry)
            if _EAGER < seen[j] <= now and rows.values[entry] != 0:
                touched[count], missed[count], seen[j] = j, now - seen[j], now + 1
                count += 1
    for slot in range(count):
        _catch_up(maps, ends, lazy, touched[slot], now - missed[slot], now)
        _catch_up_adam(params, gain[0], lazy, touched[slot], missed[slot])
        for output in range(lazy.shape[1]):
            for layer in range(LAYERS):
                state[layer, output, slot] = lazy[layer, output, touched[slot]]
    return count


@kernel(borrow=True)
def step_touched(params: StepParams, history: MissedSteps, lazy: Array, count: int, now: int) -> None:
    """Step the gathered columns, by `history.gradient`, and note what the step would have done to the others."""
    _, _, _, touched, _, state, gain, gradient = history
    step_group(params, state, gain, gradient, count)
    for slot in range(count):
        for output in range(lazy.shape[1]):
            for layer in range(LAYERS):
                lazy[layer, output, touched[slot]] = state[layer, output, slot]
    _record_map(params, history, now)


@kernel(borrow=True)
def _record_map(params: StepParams, history: MissedSteps, now: int) -> None:
    """Learn the map by stepping three unit states that have no gradient."""
    if params.rule.kind == ADAM:
        idle = Rule(PLAIN, 0.0, 0.0, 0.0)
        params = StepParams(idle, params.number, params.rate, 0.0, 0.0, params.weight_decay, 0.0, params.share)
    for c in range(3):
        history.gradient[0, c] = 0.0
        for r in range(3):
            history.state[_LINEAR[r], 0, c] = r == c
    step_group(params, history.state, history.gain, history.gradient, len(history.maps[now]))
    for r in range(3):
        for c in range(3):
            history.maps[now, r, c] = history.state[_LINEAR[r], 0, c]
