"""The penalty on a model's weights."""

from typing import NamedTuple

import numpy as np

from oddsmith.support.types import Array

_RIGID = 1e100


class Penalty(NamedTuple):
    """Σ l2 · w² / 2 + l1 · |w|, with a strength for each term. It is added to the sum of the rows' losses.

    `nonnegative` marks the terms whose weights may not be below 0. It is for models that have one output.
    """

    l2: Array
    l1: Array
    nonnegative: Array | None = None

    @staticmethod
    def uniform(n_terms: int, C: float, l1_ratio: float = 0.0) -> "Penalty":
        return Penalty(np.full(n_terms, (1 - l1_ratio) / C), np.full(n_terms, l1_ratio / C))

    @property
    def constrained(self) -> Array:
        """`nonnegative`, with a flag for each term even if it was left out."""
        return np.zeros(len(self.l2), bool) if self.nonnegative is None else np.asarray(self.nonnegative, bool)

    def l2_at(self, weights: Array) -> Array:
        """L2 strengths that stand in for the constraints near a fit: a weight that is on its bound is held there."""
        return np.where(self.constrained & (weights[:, 0] == 0), _RIGID, self.l2)

    def value(self, weights: Array) -> float:
        """`weights` has a row per term and a column per output."""
        return float((self.l2 @ np.square(weights)).sum() / 2 + (self.l1 @ np.abs(weights)).sum())
