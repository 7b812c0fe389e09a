"""What the trainer of tags is given, and what it hands back."""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
import polars as pl

from oddsmith.analysis.evaluation.tags import TagEvaluation, tag_losses
from oddsmith.core.families import Logistic
from oddsmith.data.schema.schema import Schema, TypedRows
from oddsmith.data.schema.tags import Tags, number_sets
from oddsmith.model.model import HeldOutRows
from oddsmith.model.predictors.predictor import labels_of
from oddsmith.model.spread import Spread
from oddsmith.model.summary import Summary
from oddsmith.model.tags import TagModel
from oddsmith.support.types import Array
from oddsmith.training.options import Options
from oddsmith.training.problem import Problem, Trained
from oddsmith.training.splitting import problem_of


@dataclass(frozen=True, kw_only=True)
class TagProblem(Problem):
    """Its `targets` number the distinct sets of tags, which is all that the checks for copies and leaks need."""

    truth: Array  # (rows, tags): whether the row has the tag

    @classmethod
    def of(cls, rows: TypedRows, schema: Schema, options: Options, places: pl.DataFrame | None) -> "TagProblem":
        options.require_suited_to_tags()
        targets = labels_of(rows)[0]
        problem = problem_of(replace(rows, targets=number_sets(targets)), schema, options, places=places)
        problem = replace(problem, family=Logistic())
        shared = {field.name: getattr(problem, field.name) for field in fields(problem)}
        return cls(**shared, truth=targets[problem.positions, :-1] > 0)

    @property
    def trainer(self) -> str:
        return "tags"

    @property
    def n_outputs(self) -> int:
        return len(self.classes)

    @cached_property
    def base_rates(self) -> Array:
        """The share of the weight that has each tag."""
        return np.average(self.truth, axis=0, weights=self.weights)

    def row_losses(self, rows: Array, scores: Array) -> Array:
        return tag_losses(scores, self.truth[rows])

    def label_column(self, rows: Array) -> pl.Series:
        assert isinstance(self.schema.label, Tags)
        return self.schema.label.lists(self.truth[rows]).alias("label")


@dataclass(frozen=True, kw_only=True)
class TrainedTags(Trained):
    thresholds: Array
    validation: TagEvaluation | None  # measured by the trainer, since each row needs thresholds that it did not shape

    def evaluation(self, costs: Array | None) -> TagEvaluation | None:
        return self.validation

    def model(
        self, summary: Summary, costs: Array | None, spread: Spread | None, worst: HeldOutRows | None
    ) -> TagModel:
        schema = self.problem.schema
        return TagModel(schema, self.predictor, costs, summary, worst_held_out=worst, thresholds=self.thresholds)
