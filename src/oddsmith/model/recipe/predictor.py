"""The stored form of a linear model."""

from dataclasses import dataclass
from functools import cached_property

from oddsmith.core.types import Array
from oddsmith.data.notes import Notes
from oddsmith.features.encoder import Rows
from oddsmith.features.features import Features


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
    def _stored_weights(self) -> list[Array]:
        return self.features.stored_weights(self.weights)

    def scores(self, rows: Rows, notes: Notes) -> Array:
        return self.features.scores(rows, self._stored_weights, notes) + self.intercept

    def contributions(self, rows: Rows, notes: Notes) -> dict[str, Array]:
        """Each column's, or pair's, part of the scores. With the intercept, they sum to them."""
        return self.features.contributions(rows, self._stored_weights, notes)
