"""What a trainer is given, and what it hands back."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from oddsmith.analysis.evaluation.metrics import Evaluation, Outcomes, evaluate
from oddsmith.core.families import Family, Gamma, Poisson, Squared, Tweedie, family_for, family_named
from oddsmith.core.probabilities import outputs_for
from oddsmith.data.schema.schema import Schema
from oddsmith.features.encoder import Encoder, as_repeats
from oddsmith.features.table.choosing import ColumnSummary, summarise
from oddsmith.features.table.sources import Source
from oddsmith.features.table.summaries import NumberSummary
from oddsmith.model.model import HeldOutRows, Model
from oddsmith.model.predictors.predictor import Predictor
from oddsmith.model.response import Response
from oddsmith.model.spread import Spread
from oddsmith.model.summary import Findings, Fitting, Summary
from oddsmith.support.types import Array
from oddsmith.training.columns import with_levels_in_order
from oddsmith.training.options import Options
from oddsmith.training.population import Population

_HEADROOM, _HEADROOM_IN_TIME = 2.0, 20.0  # the largest estimate under a log link, as a multiple of the largest label
# The largest label is a ceiling if it has this many rows, this share of all, and this many times the next value's.
_PILE_ROWS, _PILE_SHARE, _PILE_RATIO = 20, 0.02, 3.0


class Origins(NamedTuple):
    """Where each row that was read came from, and which row of the problem stands for it."""

    places: pl.DataFrame  # its file and line
    stand_ins: Array  # the problem's row that it is, or is a copy of


@dataclass(frozen=True)
class Problem:
    """The training rows, dealt into validation folds, with the options to train them by."""

    rows: Any  # as for `Predictor.scores`; every row has a label and a weight above 0
    schema: Schema
    targets: Array  # the class's position, or the measurement
    weights: Array
    offsets: Array | None  # what each row's exposure adds to its score, as a column
    family: Family
    folds: Array  # each row's validation fold; -1 always trains
    options: Options
    groups: Array  # these two say which rows are independent, as for `Sample`. A group shares a fold
    counts: Array
    positions: Array  # of each row among those that were read: copies are left out, and counts written out
    as_read: Any  # the inputs that `positions` index
    stranded: Array  # see `Split`
    population: Population  # all the training rows, of which these may be a sample
    clusters: Array | None  # each row's `--group`, as a code
    repeats_note: str = ""  # what was found about repeated rows
    family_is_settled: bool = False  # whether it has been chosen on the validation rows
    origins: Origins | None = None  # only with `--held-out`
    meanings: tuple[Encoder, ...] = ()  # what `--embed` adds beside the texts' words

    @property
    def trainer(self) -> str:
        """The name of the trainer that fits it."""
        return self.options.trainer

    @cached_property
    def classes(self) -> tuple[str, ...]:
        """Empty for a regression."""
        return tuple(self.schema.label.classes)

    @cached_property
    def summaries(self) -> list[ColumnSummary]:
        """A summary of each number and category, over all the training rows."""
        kinds = {column.name: column.kind for column in self.schema.columns}
        found = summarise(self.rows, kinds, self.weights)
        return with_levels_in_order(self.population.summaries(found), self.options, self.schema)

    @cached_property
    def label_summary(self) -> NumberSummary:
        found = NumberSummary.of_numbers(Source(self.schema.label.name), self.targets, as_repeats(self.weights))
        return self.population.label_summary(found)

    @cached_property
    def response(self) -> Response:
        """The inverse link, and the bounds on a regression's estimates.

        Labels that are never negative are taken for amounts, and those that also never pass 1 for shares.
        """
        if self.classes or (span := self.label_summary.span)[0] < 0:
            return Response()
        high = 1.0 if span[1] <= 1 and (self.family.link_name != "log" or self.options.family == "auto") else math.inf
        if self.offsets is not None:
            high = math.inf
        elif self._has_ceiling:
            high = span[1]
        elif self.family.link_name == "log" and high > 1 and not self.options.is_plain:  # an exponential can run wild
            high = span[1] * (_HEADROOM_IN_TIME if self._runs_in_time else _HEADROOM) or high
        return Response(0.0, high, self.family.name, self.family.settings)

    @property
    def _runs_in_time(self) -> bool:
        return bool(self.options.time or self.schema.names("date"))

    @property
    def _has_ceiling(self) -> bool:
        """Whether the labels pile up at their greatest value, as scores out of 100 or capped amounts do."""
        counts = self.label_summary.counts
        if self.options.is_plain or self._runs_in_time or len(counts) < 3:
            return False
        return bool(counts[-1] >= max(_PILE_ROWS, _PILE_SHARE * counts.sum(), _PILE_RATIO * counts[-2]))

    @property
    def n_outputs(self) -> int:
        return outputs_for(len(self.classes))

    @cached_property
    def base_rates(self) -> Array:
        """Each class's share of the weight; for a regression, the mean label alone, for each unit of any exposure."""
        if self.classes:
            found = np.bincount(self.targets.astype(np.intp), self.weights, len(self.classes)) / self.weights.sum()
        else:
            found = np.average(self.targets, weights=self.weights, keepdims=True)
        found = self.population.base_rates(found)
        return found if self.offsets is None else found / np.average(np.exp(self.offsets[:, 0]), weights=self.weights)

    def with_family(self, family: Family) -> "Problem":
        """The problem with its family settled. It keeps the cached summaries, which may be costly."""
        changed = replace(self, family=family, family_is_settled=True)
        vars(changed).update({name: vars(self)[name] for name in vars(self).keys() & {"summaries", "label_summary"}})
        return changed

    def offsets_at(self, rows: Array) -> Array | float:
        return 0.0 if self.offsets is None else self.offsets[rows]

    def outcomes(self, rows: Array, scores: Array, costs: Array | None = None) -> Outcomes:
        """How these scores of these rows fare. The scores include any offsets."""
        offsets = None if self.offsets is None else self.offsets[rows]
        found = self.response.outcomes(scores, offsets, self.targets[rows], self.weights[rows], self.base_rates, costs)
        return found._replace(groups=self.groups[rows], counts=self.counts[rows])

    def row_losses(self, rows: Array, scores: Array) -> Array:
        """The log loss or deviance of these scores of these rows. The scores include any offsets."""
        if self.classes:
            return self.family.deviance(scores, self.targets[rows]) / 2
        return self.response.deviances(self.response(scores)[:, 0], self.targets[rows])

    def label_column(self, rows: Array) -> pl.Series:
        if not self.classes:
            return pl.Series("label", self.targets[rows])
        return pl.Series("label", self.schema.label.values().tolist()).gather(self.targets[rows].astype(np.intp))


@dataclass(frozen=True)
class Trained:
    """A trainer's result, from which the model is put together."""

    problem: Problem  # with the family that was used
    predictor: Predictor
    held_out: Array  # each row's scores from a fit that did not see it; NaN where the row was not validated
    tuned: bool  # whether those rows also chose a setting, a temperature or when to stop
    fit: Fitting
    notes: tuple[str, ...] = ()
    findings: Findings = field(default_factory=Findings)  # standard errors, if the trainer has any

    def evaluation(self, costs: Array | None) -> Evaluation | None:
        """Measure the held-out scores. None if fewer than two rows were validated.

        A row whose class no other fold could learn is a miss, as a new row of an unseen class would be.
        """
        problem, validated = self.problem, ~np.isnan(self.held_out[:, 0])
        if np.count_nonzero(validated) < 2:
            return None
        missed = np.isin(problem.stranded, problem.folds[validated])
        rows = np.flatnonzero(validated | missed)
        outcomes = problem.outcomes(rows, np.nan_to_num(self.held_out[rows]), costs)
        outcomes = outcomes._replace(targets=np.where(missed[rows], -1, outcomes.targets))
        return evaluate(outcomes, problem.base_rates, costs, crossed=problem.folds[validated].max() > 0)

    def model(self, summary: Summary, costs: Array | None, spread: Spread | None, worst: HeldOutRows | None) -> Model:
        return Model(self.problem.schema, self.predictor, costs, summary, self.problem.response, spread, worst)


def first_family(schema: Schema, options: Options, targets: Array) -> Family:
    """The family that the label and the options imply, before any is tried."""
    if schema.label.classes:
        return family_for(len(schema.label.classes))
    if options.family != "auto":
        return family_named(options.family)
    if not options.exposure:
        return Squared()
    return Poisson() if not (targets % 1).any() else Gamma() if targets.min() > 0 else Tweedie()
