"""The weights under descent, and the epochs that move them."""

from collections.abc import Sequence

import numpy as np

from oddsmith.core.shards.shards import Shard
from oddsmith.optimize.descent.batches import Scratch, run_batches, step_eager
from oddsmith.optimize.descent.examples import Examples, short_calls, visits
from oddsmith.optimize.descent.lazy import History
from oddsmith.optimize.descent.objective import Coefficients, MeanObjective
from oddsmith.optimize.descent.scaling import Scaling
from oddsmith.optimize.descent.step import AVERAGE, FULL_BATCH, LAYERS, WEIGHTS, Plan, State, pace_at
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
        """Stand at `at`, with no momentum."""
        eager, centre, gain, lazy_gain, intercept_gain = self.scaling
        n_outputs, n_columns = at.weights.shape
        self.state = State.zeros(n_outputs, n_columns, len(eager), LAYERS if self.needs_history else 1)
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

    def epoch(self, shards: Sequence[Shard], plan: Plan, sampling: str, seed: int) -> Coefficients:
        """Visit every shard once, and return the model that results."""
        if plan.batch_size == FULL_BATCH:
            self._step_on_all(shards, plan)
        else:
            for shard, order in visits(shards, seed, self.epochs, sampling):
                self._step_through(shard, order, plan)
        self.epochs += 1
        return self.coefficients(averaged=self.steps > plan.average_from)

    def _step_on_all(self, shards: Sequence[Shard], plan: Plan) -> None:
        gradient, totals = self.objective.loss_gradient(shards, self.coefficients(averaged=False))
        step_eager(plan, pace_at(plan, self.steps, 0), self.scaling, self.state, gradient, totals.reshape(-1, 1))
        self.steps += 1

    def _step_through(self, shard: Shard, order: Array, plan: Plan) -> None:
        objective, scaling, state = self.objective, self.scaling, self.state
        examples, table = Examples.of(shard), state.lazy[WEIGHTS]
        size = min(plan.batch_size, len(order))
        scratch = Scratch.of(state, size, objective.against_rest, plan.l1 > 0)
        for stretch in short_calls(order, examples, objective.n_outputs, shard.matrix.n_terms, size):
            n_steps = -(-len(stretch) // size)
            history = History.blank(state.lazy, scaling, n_steps) if self.needs_history else None
            run_batches(objective.loss, examples, stretch, table, plan, scaling, state, history, scratch, self.steps)
            self.steps += n_steps
