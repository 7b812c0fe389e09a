"""What a trainer is given, and what it hands back."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from oddsmith.analysis.evaluation.metrics import Outcomes
from oddsmith.core.families import Family, Squared, family_for
from oddsmith.core.probabilities import outputs_for
from oddsmith.data.schema.schema import Schema
from oddsmith.features.encoder import as_repeats
from oddsmith.features.table.choosing import Summary, summarise
from oddsmith.features.table.sources import Source
from oddsmith.features.table.summaries import NumberSummary
from oddsmith.model.predictors.predictor import Predictor
from oddsmith.model.response import Response
from oddsmith.model.summary import Findings, Fitting
from oddsmith.support.types import Array
from oddsmith.training.options import Options
from oddsmith.training.population import Population


@dataclass(frozen=True)
class Problem:
    rows: Any  # as for `Predictor.scores`; every row has a label and a weight above 0
    schema: Schema
    targets: Array  # the class's position, or the measurement
    weights: Array
    folds: Array  # each row's validation fold; -1 always trains
    options: Options
    groups: Array  # these two say which rows are independent, as for `Sample`. A group shares a fold
    counts: Array
    positions: Array  # of each row among those that were read: copies are left out, and counts written out
    stranded: Array  # see `Split`
    as_read: Any  # the inputs before that
    population: Population  # all the training rows, of which these may be a sample
    repeats: str = ""  # what was found about repeated rows, as a note

    @cached_property
    def classes(self) -> tuple[str, ...]:
        """Empty for a regression."""
        return tuple(self.schema.label.classes)

    @cached_property
    def summaries(self) -> list[Summary]:
        """Of each number and category, over all rows."""
        kinds = {column.name: column.kind for column in self.schema.columns}
        found = summarise(self.rows, kinds, self.weights)
        return self.population.summaries(found)

    @cached_property
    def label_summary(self) -> NumberSummary:
        found = NumberSummary.of_numbers(Source(self.schema.label.name), self.targets, as_repeats(self.weights))
        return self.population.label_summary(found)

    @cached_property
    def response(self) -> Response:
        return Response() if self.classes else Response.of_labels(*self.label_summary.span)

    @property
    def n_outputs(self) -> int:
        return outputs_for(len(self.classes))

    @property
    def family(self) -> Family:
        return family_for(len(self.classes)) if self.classes else Squared()

    @cached_property
    def base_rates(self) -> Array:
        """Each class's share of the weight; for a regression, the mean label alone."""
        if self.classes:
            found = np.bincount(self.targets.astype(np.intp), self.weights, len(self.classes)) / self.weights.sum()
        else:
            found = np.average(self.targets, weights=self.weights, keepdims=True)
        return self.population.base_rates(found)

    def outcomes(self, rows: Array, scores: Array, costs: Array | None = None) -> Outcomes:
        """How these scores of these rows fare."""
        found = Outcomes.of(self.response(scores), self.targets[rows], self.weights[rows], self.base_rates, costs)
        return found._replace(groups=self.groups[rows], counts=self.counts[rows])


@dataclass(frozen=True)
class Trained:
    predictor: Predictor
    held_out: Array  # each row's scores from a fit that did not see it; NaN where the row was not validated
    tuned: bool  # whether those rows also chose a setting, a temperature or when to stop
    fit: Fitting
    notes: tuple[str, ...] = ()
    findings: Findings = field(default_factory=Findings)  # standard errors, if the trainer has any
