"""The stored form of a linear model."""

from collections.abc import Container
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from oddsmith.data.notes import Notes
from oddsmith.features.encoder import Encoder, Rows
from oddsmith.features.features import Features
from oddsmith.support.types import Array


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

    def scores(self, rows: Rows, notes: Notes) -> Array:
        total = np.zeros((rows.shape[0], self.n_outputs))
        for encoder, weights in self._parts:
            total += encoder.encode(rows, notes) @ weights
        return total + self.intercept

    def contributions(self, rows: Rows, notes: Notes, leave_out: Container[str] = ()) -> dict[str, Array]:
        """Each column's, or pair's, part of the scores. With the intercept, they sum to them."""
        shares: dict[str, Array] = {}
        for encoder, weights in self._parts:
            if encoder.name not in leave_out:
                shares[encoder.name] = shares.get(encoder.name, 0.0) + encoder.encode(rows, notes) @ weights
        return shares
