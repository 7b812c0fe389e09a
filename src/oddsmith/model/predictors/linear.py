"""The stored form of a linear model."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from oddsmith.data.notes import Notes
from oddsmith.data.schema.schema import Schema
from oddsmith.features.encoder import Encoder, InputRows
from oddsmith.features.features import Features
from oddsmith.features.formulas import Formula
from oddsmith.support.types import Array

if TYPE_CHECKING:
    from oddsmith.model.explain.explainer import Explainer
    from oddsmith.model.export.onnx.tensors import Tensor
    from oddsmith.model.export.onnx.tile import Tile
    from oddsmith.model.summary import Findings


@dataclass(frozen=True)
class LinearPredictor:
    features: Features
    weights: Array  # (terms, outputs)
    intercept: Array

    def __post_init__(self) -> None:
        if self.intercept.ndim != 1 or self.weights.shape != (self.features.n_terms, len(self.intercept)):
            raise ValueError("the weights do not match the terms")

    @property
    def n_outputs(self) -> int:
        return len(self.intercept)

    @cached_property
    def _parts(self) -> list[tuple[Encoder, Array]]:
        return [(encoder, encoder.stored_weights(self.weights[span])) for encoder, span in self.features.parts()]

    def explainer(self, schema: Schema, findings: "Findings") -> "Explainer":
        from oddsmith.model.explain.linear import LinearExplainer

        return LinearExplainer(self, schema, findings)

    def scores(self, rows: InputRows, notes: Notes) -> Array:
        total = np.zeros((rows.shape[0], self.n_outputs))
        for encoder, weights in self._parts:
            total += encoder.scores(rows, notes, weights)
        return total + self.intercept

    def formula(self) -> Formula:
        return self.features.formula(self.weights) + self.intercept

    def traced(self, tile: "Tile") -> "Tensor":
        return tile.scores(self.formula(), self.n_outputs)
