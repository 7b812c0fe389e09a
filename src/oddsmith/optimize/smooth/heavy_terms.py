"""A proximal penalty that lets dual ascent converge where many rows share a few terms, as raw counts share "the".

Such a term couples the rows, and so slows their sweeps, as far as its penalty λ is weak beside its curvature H. So it
gets a second penalty, κλ (w − anchor)² / 2, and after each sweep its anchor catches up with its weight. That penalty is
0 at the optimum (the proximal point method). A large κ speeds the sweeps and slows the anchors, and about √(H / λ)
balances the two, as in ADMM.
"""

from typing import Self

import numpy as np

from oddsmith.core.matrix.sparse import Sparse
from oddsmith.support.types import Array

_BALANCE = 0.15  # κ / √(H / λ)
_LEAST_KAPPA = 0.5
_LEAST_RELIEF = 0.2  # the share of a row's squared norm that must go, to repay a copy of the values
_SAMPLED_ROWS, _WIDEST_STRIDE = 1000, 16
_SURE_SCORE = 8.0  # under a weak penalty, a row's curvature falls until it moves its own score by about this much


class HeavyTerms:
    """The sweeps see these `terms` multiplied by `shrinkage`, and their weights divided by it."""

    def __init__(self, terms: Array, kappa: Array) -> None:
        self.terms, self.shrinkage = terms, 1 / np.sqrt(1 + kappa[:, None])
        self._kappa, self._anchors = kappa[:, None], np.zeros((len(terms), 1), np.float32)

    @classmethod
    def find(cls, block: Sparse, first: int, curvatures: Array, n_outputs: int) -> Self:
        """Among a block's columns, which are the terms from `first` on. `curvatures` are the rows' first, / λ."""
        stride = min(block.n_rows // _SAMPLED_ROWS + 1, _WIDEST_STRIDE)
        sample, curvatures = block.take(np.arange(0, block.n_rows, stride)), curvatures[::stride]
        squares, columns = np.square(sample.values, dtype=np.float64), sample.columns.view(np.int32)
        rows = np.arange(sample.n_rows).repeat(np.diff(sample.starts.view(np.int64)))
        norms = np.bincount(rows, squares, sample.n_rows)
        entries = squares * (curvatures / (1 + curvatures * norms * n_outputs / _SURE_SCORE))[rows]
        sums = np.bincount(columns, entries)
        heavy = np.flatnonzero(sums > (_LEAST_KAPPA / _BALANCE) ** 2 / stride)
        kappa = _BALANCE * np.sqrt(stride * sums[heavy])
        kept = slice(None if sums[heavy] @ (kappa / (1 + kappa)) > _LEAST_RELIEF * entries.sum() else 0)
        return cls(first + heavy[kept], kappa[kept])

    def excess_penalty(self, weights: Array) -> float:
        """By how much the sweeps' |weights|² / 2 overstates the penalty / λ."""
        return float((np.square(weights[self.terms]) * (1 - self.shrinkage**2)).sum()) / 2

    def gap(self, weights: Array) -> float:
        """These terms' share of the duality gap / λ."""
        return float(np.square(self._kappa * self.shrinkage * (weights[self.terms] - self._anchors)).sum()) / 2

    def catch_up(self, weights: Array) -> None:
        """Move the anchors to the weights, which pulls those on in turn."""
        reached = weights[self.terms]
        weights[self.terms] += (reached - self._anchors) * (1 - self.shrinkage**2)
        self._anchors = reached
