"""A model that gives each row any number of tags."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from oddsmith.analysis.evaluation.tags import TagOutcomes, TagTally, tag_probabilities
from oddsmith.data.schema.tags import Tags, number_sets
from oddsmith.model.costs import cost_rules
from oddsmith.model.model import Batch, Model
from oddsmith.model.outcomes import with_dependence
from oddsmith.model.predictors.predictor import inputs_of, labels_of
from oddsmith.support.errors import OptionError
from oddsmith.support.types import Array

if TYPE_CHECKING:
    from oddsmith.model.explain.reasons import NeighborBatch, ReasonBatch

_SUBJECT = "which, with the base, sum to the log odds of each predicted tag, or else of the likeliest"


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class TagModel(Model):
    """Its `classes` are the tags. Each has a probability of its own, so a row's need not sum to 1."""

    thresholds: Array  # the probability from which each tag is predicted

    def __post_init__(self) -> None:
        shape = (len(self.schema.label.classes),)
        if not self.thresholds.shape == self.summary.base_rates.shape == (self.predictor.n_outputs,) == shape:
            raise ValueError("the weights or the thresholds do not match the tags")
        if not isinstance(self.schema.label, Tags) or self.costs is not None:
            raise ValueError("a model of tags has another kind of label")
        self._require_profiles()

    @cached_property
    def _label(self) -> Tags:
        assert isinstance(self.schema.label, Tags)
        return self.schema.label

    @property
    def link(self) -> str:
        return "logit"

    @property
    def joiner(self) -> str:
        return self._label.joiner

    def predict(self, data: Any, *, cost: Any = None, top: int | None = None, **reading: Any) -> Any:
        """A list of tags for each row: those that reach their thresholds or, with `top`, that many of the likeliest."""
        if top is not None:
            return super().predict(data, cost=cost, top=top, **reading).tolist()
        self.costs_for(cost)
        return [
            self.classes[own].tolist() for batch in self._scored(data, reading) for own in self.chosen(batch.scores)
        ]

    def probabilities(self, scores: Array) -> Array:
        return tag_probabilities(scores)

    def chosen(self, scores: Array) -> Array:
        """(rows, tags): whether the tag is predicted."""
        return tag_probabilities(scores) >= self.thresholds

    def prediction_column(self, scores: Array, costs: Array | None) -> pl.Series:
        return self._label.lists(self.chosen(scores)).alias("prediction")

    def costs_for(self, cost: Any) -> None:
        if cost is not None and cost_rules(cost):
            raise OptionError("--cost does not go with tags. For other thresholds, apply them to the probabilities.")

    def running_outcomes(self, costs: Array | None, most_rows: int | None = None) -> TagTally:
        return TagTally(tuple(self._label.classes), self.summary.base_rates, self.thresholds)

    def outcomes(self, batch: Batch, costs: Array | None) -> Any:
        targets, weights = labels_of(batch.rows)
        found = TagOutcomes.of(batch.scores, targets, weights, self.thresholds)
        return with_dependence(found, self.schema, batch.table, replace(batch.rows, targets=number_sets(targets)))

    def _explain_batch(self, batch: Batch, numbers: Array, step: int) -> Iterator["ReasonBatch | NeighborBatch"]:
        """A line for each tag that is predicted. A row that gets none has its likeliest explained."""
        explained = (chosen := self.chosen(batch.scores)).copy()
        untagged = np.flatnonzero(~chosen.any(axis=1))
        explained[untagged, batch.scores[untagged].argmax(axis=1)] = True
        all_rows, all_tags = np.nonzero(explained)
        for start in range(0, len(all_rows), step):
            rows, tags = all_rows[start : start + step], all_tags[start : start + step]
            names = pl.Series(self._label.classes).gather(tags)
            heads = pl.DataFrame(
                {"row": numbers[rows], "prediction": names.zip_with(pl.Series(chosen[rows, tags]), "not " + names)}
            )
            alone = np.where(tags[:, None] == np.arange(len(self.classes)), batch.scores[rows], -np.inf)
            found: Any = self.explainer.rows(heads, inputs_of(batch.rows)[rows], alone, None)  # of the highest score
            yield replace(found, heading=("Reasons", _SUBJECT))
