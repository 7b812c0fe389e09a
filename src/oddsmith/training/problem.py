"""What a trainer is given, and what it hands back."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from oddsmith.analysis.evaluation.metrics import Outcomes
from oddsmith.core.families import Family, Squared, family_for
from oddsmith.core.probabilities import outputs_for
from oddsmith.data.schema.schema import Schema
from oddsmith.model.predictors.predictor import Predictor
from oddsmith.model.summary import Fitting
from oddsmith.support.types import Array
from oddsmith.training.options import Options

if TYPE_CHECKING:
    from oddsmith.training.linear.uncertainty import Inferred
    from oddsmith.training.out_of_core.population import Population


@dataclass(frozen=True)
class Problem:
    rows: Any  # as for `Predictor.scores`; every row has a label and a weight above 0
    schema: Schema
    targets: Array  # the class's position, or the measurement
    weights: Array
    folds: Array  # each row's validation fold; -1 always trains
    options: Options
    groups: Array | None = None  # rows that share a code are not independent, and share a fold
    population: "Population | None" = None  # where the rows are only a sample, all of them

    @cached_property
    def classes(self) -> tuple[str, ...]:
        """Empty for a regression."""
        return tuple(self.schema.label.classes)

    def affordable_folds(self, most_rows: int = 2000) -> Array:
        """For a costly model: every fold on fewer rows than this, or else the first alone."""
        return self.folds if len(self.folds) < most_rows else np.where(self.folds == 0, 0, -1)

    @property
    def n_outputs(self) -> int:
        return outputs_for(len(self.classes))

    @property
    def loss(self) -> Family:
        return family_for(len(self.classes)) if self.classes else Squared()

    @cached_property
    def base_rates(self) -> Array:
        """Each class's share of the weight; for a regression, the mean label alone."""
        if self.population:
            return self.population.base_rates
        if not self.classes:
            return np.average(self.targets, weights=self.weights, keepdims=True)
        return np.bincount(self.targets.astype(np.intp), self.weights, len(self.classes)) / self.weights.sum()

    def outcomes(self, held_out: Array, costs: Array | None = None) -> Outcomes:
        """Of the rows whose scores are not NaN."""
        rows = ~np.isnan(held_out[:, 0])
        return Outcomes.of(held_out[rows], self.targets[rows], self.weights[rows], self.base_rates, costs)

    def validation_loss(self, held_out: Array) -> float:
        """The mean log loss, or squared error."""
        outcomes = self.outcomes(held_out)
        return float(np.average(outcomes.losses, weights=outcomes.weights))


@dataclass(frozen=True)
class Trained:
    predictor: Predictor
    held_out: Array  # each row's scores from a fit that did not see it; NaN where the row was not validated
    tuned: bool  # whether those rows also chose a setting, a temperature or when to stop
    fit: Fitting
    notes: tuple[str, ...] = ()
    inferred: "Inferred | None" = None  # standard errors, if the trainer has any
