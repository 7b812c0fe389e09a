"""The weights under descent, and the kernel that takes them through an epoch's batches.

A batch costs its entries and the eager columns. Rows are multiplied by, and added into, one table with a cell for
every column. Lazy columns live there. Eager ones are copied in before a batch is scored, and then their cells are
cleared to collect their gradient.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from oddsmith.core.losses import Loss, evaluate
from oddsmith.core.shards import Shard
from oddsmith.native.jit import kernel
from oddsmith.optimize.descent.objective import Coefficients, MeanObjective
from oddsmith.optimize.descent.rows import (
    TARGET,
    WEIGHT,
    Examples,
    RowView,
    add_to_each,
    column,
    dots,
    fetch_ahead,
    short_calls,
    span,
    visits,
)
from oddsmith.optimize.descent.scaling import Scaling
from oddsmith.optimize.descent.steps import (
    AVERAGE,
    FULL_BATCH,
    LAYERS,
    WEIGHTS,
    Buffers,
    EpochPlan,
    MissedSteps,
    StepParams,
    apply_missed_l1,
    catch_up_all,
    damped_gain,
    gather_touched,
    params_at,
    step_group,
    step_touched,
    unpenalised,
)
from oddsmith.optimize.descent.updates import PLAIN, Rule
from oddsmith.support.types import Array

_POSITIONS = slice(WEIGHTS, None, AVERAGE - WEIGHTS)  # the layers that hold weights and their average


class Stepper:
    """Holds all that the next step depends on. With `average_lazy` off, only eager columns are ever averaged."""

    def __init__(
        self, objective: MeanObjective, rule: Rule, scaling: Scaling, start: Coefficients, average_lazy: bool
    ) -> None:
        self.objective, self.scaling = objective, scaling
        self.any_lazy = len(scaling.eager) < start.weights.shape[1]
        self.average_lazy = self.any_lazy and average_lazy
        self.needs_history = self.any_lazy and (average_lazy or rule.kind != PLAIN)
        self.steps = self.epochs = 0
        self.place(start)

    def place(self, at: Coefficients) -> None:
        """Set the weights, and clear the momentum."""
        eager, centre, gain, lazy_gain, intercept_gain = self.scaling
        n_outputs, n_columns = at.weights.shape
        self.state = Buffers.zeros(n_outputs, n_columns, len(eager), LAYERS if self.needs_history else 1)
        weights = at.weights[:, eager]
        self.state.intercept[_POSITIONS] = (at.intercept + weights @ centre)[:, None] / intercept_gain
        self.state.eager[_POSITIONS] = weights / np.where(gain > 0, gain, np.inf)
        np.divide(at.weights, lazy_gain, out=self.state.lazy[_POSITIONS])

    def rescale(self, scaling: Scaling) -> None:
        """Adopt lower gains, and keep the coefficients."""
        old, self.scaling = self.scaling, scaling
        self.state.eager[_POSITIONS] *= old.gain / np.where(scaling.gain > 0, scaling.gain, np.inf)
        if scaling.lazy_gain != old.lazy_gain:
            self.state.lazy[_POSITIONS] *= old.lazy_gain / scaling.lazy_gain

    def coefficients(self, averaged: bool) -> Coefficients:
        eager, centre, gain, lazy_gain, intercept_gain = self.scaling
        layer = AVERAGE if averaged else WEIGHTS
        weights = self.state.lazy[layer if self.average_lazy else WEIGHTS] * lazy_gain
        weights[:, eager] = eager_weights = self.state.eager[layer] * gain
        return Coefficients(weights, self.state.intercept[layer, :, 0] * intercept_gain - eager_weights @ centre)

    def epoch(self, shards: Sequence[Shard], plan: EpochPlan, sampling: str, seed: int) -> Coefficients:
        """Visit every shard once, and return the model that results."""
        if plan.batch_size == FULL_BATCH:
            self._step_on_all(shards, plan)
        else:
            for shard, order in visits(shards, seed, self.epochs, sampling):
                self._step_through(shard, order, plan)
        self.epochs += 1
        return self.coefficients(averaged=self.steps > plan.average_from)

    def _step_on_all(self, shards: Sequence[Shard], plan: EpochPlan) -> None:
        gradient, totals = self.objective.loss_gradient(shards, self.coefficients(averaged=False))
        step_eager(plan, params_at(plan, self.steps, 0), self.scaling, self.state, gradient, totals.reshape(-1, 1))
        self.steps += 1

    def _step_through(self, shard: Shard, order: Array, plan: EpochPlan) -> None:
        objective, scaling, state = self.objective, self.scaling, self.state
        examples, table = Examples.of(shard), state.lazy[WEIGHTS]
        size = min(plan.batch_size, len(order))
        scratch = Scratch.of(state, size, objective.against_rest, plan.l1 > 0)
        for stretch in short_calls(order, examples, objective.n_outputs, shard.matrix.n_terms, size):
            n_steps = -(-len(stretch) // size)
            history = MissedSteps.blank(state.lazy, scaling, n_steps) if self.needs_history else None
            run_batches(objective.loss, examples, stretch, table, plan, scaling, state, history, scratch, self.steps)
            self.steps += n_steps


class Scratch(NamedTuple):
    gradient: Array  # of the eager columns
    scores: Array
    slopes: Array
    targets: Array
    weights: Array
    intercepts: Array  # those that go with the uncentred columns
    totals: Array  # the gradient of the intercept
    paid: Array  # of the L1 thresholds, by each lazy column

    @staticmethod
    def of(state: Buffers, batch_size: int, against_rest: bool, has_l1: bool) -> "Scratch":
        _, n_outputs, n_eager = state.eager.shape
        n_columns, n_labels = state.lazy.shape[2], batch_size * (n_outputs if against_rest else 1)
        return Scratch(
            gradient=np.empty((n_outputs, n_eager)) if n_eager < n_columns else state.lazy[WEIGHTS],
            scores=np.empty((batch_size, n_outputs)),
            slopes=np.empty((batch_size, n_outputs)),
            targets=np.empty(n_labels),
            weights=np.empty(n_labels),
            intercepts=np.empty(n_outputs),
            totals=np.empty((n_outputs, 1)),
            paid=np.zeros(n_columns if has_l1 else 0),
        )


@kernel(borrow=True)
def run_batches(
    loss: Loss,
    examples: Examples,
    order: Array,
    table: Array,
    plan: EpochPlan,
    scaling: Scaling,
    state: Buffers,
    history: MissedSteps | None,
    scratch: Scratch,
    first_step: int,
) -> None:
    """Step through the rows. A `history` is needed if lazy columns have more state than their weights."""
    (rows, labels), eager = examples, scaling.eager
    gradient, scores, slopes, targets, weights, intercepts, totals, paid = scratch
    size, any_lazy = len(scores), len(eager) < table.shape[1]
    copies = len(targets) // size
    shrink, owed = 1.0, 0.0  # a lazy weight is `shrink` times its cell, less the L1 thresholds that it still owes
    now = 0

    for start in range(0, len(order), size):
        batch = order[start : start + size]
        params = params_at(plan, first_step + now, len(batch))
        if history is not None:
            n_touched = gather_touched(params, rows, batch, history, state.lazy, now)
        elif any_lazy and len(paid) > 0:
            _apply_missed_l1_to_batch(rows, batch, table, owed, paid)

        unit = shrink * scaling.lazy_gain
        _load_eager(state, scaling, table, 1 / unit, intercepts)
        for i in range(len(batch)):
            fetch_ahead(rows, labels, order, start + i)
            dots(rows, batch[i], table, scores[i])
        _scale_and_shift(scores[: len(batch)], unit, intercepts)
        count = _gather_labels(labels, batch, copies, plan.row_scale / len(batch), targets, weights)
        evaluate(loss, scores[: len(batch)], targets[:count], weights[:count], slopes[: len(batch)])

        factor = 1.0
        if history is not None:
            _clear(table, history.touched, n_touched)
        elif any_lazy:
            reach = params.rate * damped_gain(params, scaling.lazy_gain)
            shrink *= 1 - reach * params.l2 * scaling.lazy_gain - params.rate * params.weight_decay
            if not 1e-100 < abs(shrink) < 1e100:
                _fold(table, shrink, owed, paid)
                shrink, owed = 1.0, 0.0
            factor = -reach / shrink
            owed += abs(factor) * params.l1
        _clear(table, eager, len(eager))
        _total_and_scale(slopes[: len(batch)], factor, totals)
        for i in range(len(batch)):
            add_to_each(rows, batch[i], slopes[i], table)

        if history is not None:
            _collect(table, history.touched, n_touched, 1.0, history.gradient)
            step_touched(params, history, state.lazy, n_touched, now)
        if any_lazy:  # otherwise `gradient` is the table itself
            _collect(table, eager, len(eager), 1 / factor, gradient)
        step_eager(plan, params, scaling, state, gradient, totals)
        now += 1

    if history is not None:
        catch_up_all(params_at(plan, first_step + now, plan.batch_size), history, state.lazy, now)
    elif any_lazy:
        _fold(table, shrink, owed, paid)


@kernel(inline=True, borrow=True)
def _scale_and_shift(scores: Array, unit: float, intercepts: Array) -> None:
    for i in range(len(scores)):
        for output in range(len(intercepts)):
            scores[i, output] = intercepts[output] + unit * scores[i, output]


@kernel(inline=True, borrow=True)
def _gather_labels(labels: Array, batch: Array, copies: int, share: float, targets: Array, weights: Array) -> int:
    """Gather the batch's targets and weights: once, or once for each class that is set against the rest."""
    for i in range(len(batch)):
        target = labels[batch[i], TARGET]
        for copy in range(copies):
            targets[i * copies + copy] = target if copies == 1 else np.float64(target == copy)
            weights[i * copies + copy] = share * labels[batch[i], WEIGHT]
    return len(batch) * copies


@kernel(inline=True, borrow=True)
def _total_and_scale(slopes: Array, factor: float, totals: Array) -> None:
    totals[:] = 0.0
    for i in range(len(slopes)):
        for output in range(len(totals)):
            totals[output, 0] += slopes[i, output]
            slopes[i, output] *= factor


@kernel(inline=True, borrow=True)
def step_eager(
    plan: EpochPlan, params: StepParams, scaling: Scaling, state: Buffers, gradient: Array, totals: Array
) -> None:
    """Step the intercept and the eager columns. `gradient` is by the uncentred columns, `totals` by the intercept."""
    for output in range(len(gradient)):
        for slot in range(len(scaling.centre)):
            gradient[output, slot] -= scaling.centre[slot] * totals[output, 0]
    step_group(params, state.eager, scaling.gain, gradient, len(scaling.gain))
    if plan.intercept:
        step_group(unpenalised(params), state.intercept, scaling.intercept_gain, totals, totals.shape[1])


@kernel(reorder=True, inline=True, borrow=True)
def _load_eager(state: Buffers, scaling: Scaling, table: Array, factor: float, intercepts: Array) -> None:
    """Write the eager coefficients into the table, and work out the intercept that goes with them."""
    all_eager = len(scaling.eager) == table.shape[1]
    for output in range(len(table)):
        intercept = state.intercept[WEIGHTS, output, 0] * scaling.intercept_gain[0]
        for slot in range(np.uint64(len(scaling.eager))):
            coefficient = state.eager[WEIGHTS, output, slot] * scaling.gain[slot]
            table[output, slot if all_eager else scaling.eager[slot]] = coefficient * factor
            intercept -= coefficient * scaling.centre[slot]
        intercepts[output] = intercept


@kernel(inline=True, borrow=True)
def _clear(table: Array, columns: Array, count: int) -> None:
    if count == table.shape[1]:
        table[:] = 0.0
    else:
        for j in columns[:count]:
            for output in range(len(table)):
                table[output, j] = 0.0


@kernel(inline=True, borrow=True)
def _collect(table: Array, columns: Array, count: int, factor: float, out: Array) -> None:
    for slot in range(count):
        for output in range(len(table)):
            out[output, slot] = factor * table[output, columns[slot]]


@kernel(borrow=True)
def _apply_missed_l1_to_batch(rows: RowView, batch: Array, table: Array, owed: float, paid: Array) -> None:
    for row in batch:
        start, stop = span(rows, row)
        for entry in range(start, stop):
            apply_missed_l1(table, np.uint64(column(rows, start, entry)), owed, paid)


@kernel(borrow=True)
def _fold(table: Array, shrink: float, owed: float, paid: Array) -> None:
    """Apply the shared factor and the missed L1 thresholds, so that each cell is its weight again."""
    for j in range(np.uint64(table.shape[1])):
        if len(paid) > 0:
            apply_missed_l1(table, j, owed, paid)
            paid[j] = 0.0
        for output in range(len(table)):
            table[output, j] *= shrink
