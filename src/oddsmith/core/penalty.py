"""The penalty on a model's weights."""

from typing import NamedTuple

import numpy as np

from oddsmith.support.types import Array


class Penalty(NamedTuple):
    """Σ l2 · w² / 2 + l1 · |w|, with a strength for each term. It is added to the sum of the rows' losses."""

    l2: Array
    l1: Array

    @staticmethod
    def uniform(n_terms: int, C: float, l1_ratio: float = 0.0) -> "Penalty":
        return Penalty(np.full(n_terms, (1 - l1_ratio) / C), np.full(n_terms, l1_ratio / C))

    def value(self, weights: Array) -> float:
        """`weights` has a row per term and a column per output."""
        return float((self.l2 @ np.square(weights)).sum() / 2 + (self.l1 @ np.abs(weights)).sum())
