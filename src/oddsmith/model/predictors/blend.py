"""The stored form of a blend of models."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import TYPE_CHECKING, Any

import numpy as np

from oddsmith.core.probabilities import log_probabilities
from oddsmith.data.notes import Notes
from oddsmith.data.schema.schema import Schema
from oddsmith.features.features import Features
from oddsmith.features.formulas import Formula
from oddsmith.model.predictors.predictor import Predictor, scores_of
from oddsmith.model.response import Response
from oddsmith.support.errors import ExportError
from oddsmith.support.types import Array

if TYPE_CHECKING:
    from oddsmith.model.explain.explainer import Explainer
    from oddsmith.model.export.onnx.tensors import Tensor
    from oddsmith.model.export.onnx.tile import Tile
    from oddsmith.model.summary import Findings


@dataclass(frozen=True)
class Mixture:
    """How the members' scores become one: their probabilities, or their estimates, are averaged."""

    weights: Array  # which sum to 1
    response: Response | None  # a regression's
    factor: float = 1.0  # on the scores: the inverse of the temperature

    def __post_init__(self) -> None:
        if self.weights.ndim != 1 or (self.weights < 0).any() or not np.isclose(self.weights.sum(), 1):
            raise ValueError("a blend's weights must be shares")

    def scores(self, of_members: Sequence[Array]) -> Array:
        used = [(weight, own) for weight, own in zip(self.weights, of_members, strict=True) if weight]
        if self.response:
            return np.asarray(self.response.family.link(sum(weight * self.response(own) for weight, own in used)))
        logs = np.array([np.log(weight) + log_probabilities(own) for weight, own in used])
        largest = logs.max(axis=0)
        return self.factor * scores_of(largest + np.log(np.exp(logs - largest).sum(axis=0)))

    def traced(self, of_members: Sequence["Tensor"], n_outputs: int) -> "Tensor":
        """`scores`, as nodes of an ONNX graph."""
        used = [(weight, own) for weight, own in zip(self.weights, of_members, strict=True) if weight]
        if self.response:
            return self.response.traced_link(reduce(add, [self.response.traced(own) * weight for weight, own in used]))
        logs = [own.class_scores(n_outputs).apply("LogSoftmax") + np.log(weight) for weight, own in used]
        largest = logs[0].apply("Max", *logs[1:])
        mixed = (largest + reduce(add, [(own - largest).apply("Exp") for own in logs]).apply("Log")) * self.factor
        return mixed if n_outputs > 1 else mixed @ np.array([[-1.0], [1.0]])


@dataclass(frozen=True)
class BlendPredictor:
    members: tuple[Predictor, ...]
    mixture: Mixture

    def __post_init__(self) -> None:
        if len(self.members) != len(self.mixture.weights) or len({own.n_outputs for own in self.members}) != 1:
            raise ValueError("the members of the blend do not match")

    @property
    def features(self) -> Features:
        return self.members[0].features

    @property
    def n_outputs(self) -> int:
        return self.members[0].n_outputs

    def explainer(self, schema: Schema, findings: "Findings") -> "Explainer":
        from oddsmith.model.explain.explainer import Explainer

        return Explainer(self, schema, findings)

    def scores(self, rows: Any, notes: Notes) -> Array:
        """The members' notes on the rows would all be the same, so only the first one's are kept."""
        first, *others = self.members
        return self.mixture.scores([first.scores(rows, notes), *(member.scores(rows, Notes()) for member in others)])

    def formula(self) -> Formula:
        raise ExportError("As SQL, a blend of models", "Train with --model linear; export one without k-NN to .onnx")

    def traced(self, tile: "Tile") -> "Tensor":
        return self.mixture.traced([member.traced(tile) for member in self.members], self.n_outputs)
