"""Find the pairs of columns that best explain what a model without pairs gets wrong."""

import heapq
from collections.abc import Callable, Sequence
from itertools import combinations

import numpy as np

from oddsmith.features.encoder import Entries
from oddsmith.features.table.pairs import crossed
from oddsmith.native.jit import kernel
from oddsmith.support.threads import parallel_map
from oddsmith.support.types import Array

MAX_PAIRS = 20
MAX_CELLS = 1024
SHRINKAGE = 10.0  # the penalty on a cell while pairs are compared
LEAST_GAIN = 3.0  # in units of log likelihood

Derivatives = Callable[[Array], tuple[Array, Array]]  # scores -> each row's weighted slopes and curvatures


@kernel
def _sum_by_cell(first: Entries, second: Entries, amounts: Array, sums: Array) -> None:
    for a in range(len(first.columns)):
        for b in range(len(second.columns)):
            for row in range(len(amounts)):
                share = first.values[a, row] * second.values[b, row]
                i, j = first.columns[a, row], second.columns[b, row]
                for k in range(amounts.shape[1]):
                    sums[i, j, k] += share * amounts[row, k]


class _Residuals:
    """What the model gets wrong so far, and how much of it a pair would mend."""

    def __init__(self, axes: Sequence[Entries], sizes: Sequence[int], scores: Array, derivatives: Derivatives) -> None:
        self.axes = [Entries(axis.columns.astype(np.uint8), axis.values.astype(np.float32)) for axis in axes]
        self.sizes, self.scores, self.derivatives = sizes, scores.copy(), derivatives
        self._refresh()

    def _refresh(self) -> None:
        slopes, curvatures = self.derivatives(self.scores)
        self.amounts = np.concatenate([slopes, curvatures], axis=1, dtype=np.float32)
        self.dispersion = np.square(slopes).sum() / curvatures.sum() + np.finfo(float).tiny

    def _cells(self, pair: tuple[int, int]) -> list[Array]:
        sums = np.zeros((self.sizes[pair[0]], self.sizes[pair[1]], self.amounts.shape[1]), np.float32)
        _sum_by_cell(self.axes[pair[0]], self.axes[pair[1]], self.amounts, sums)
        return np.split(sums.astype(np.float64), 2, axis=2)

    def gain(self, pair: tuple[int, int]) -> float:
        """The fall in loss on new rows that one step for each cell should bring: its gain here, less its optimism."""
        slopes, curvatures = self._cells(pair)
        overlap = np.prod([2 / 3 if len(self.axes[axis].columns) > 1 else 1.0 for axis in pair])  # mean share of a hat
        signal, damped = np.square(slopes) / self.dispersion, curvatures + SHRINKAGE
        return float(np.sum((signal * (1 - curvatures / damped / 2) - overlap * curvatures) / damped))

    def absorb(self, pair: tuple[int, int]) -> None:
        slopes, curvatures = self._cells(pair)
        cells = crossed(self.axes[pair[0]], self.axes[pair[1]], self.sizes[pair[1]])
        self.scores -= cells @ np.concatenate(slopes / (curvatures + SHRINKAGE))
        self._refresh()


def find_pairs(
    axes: Sequence[Entries], sizes: Sequence[int], scores: Array, derivatives: Derivatives
) -> list[tuple[int, int]]:
    """Pairs of axes, picked greedily. Gains seldom rise, so only the leader's is worked out afresh."""
    residuals = _Residuals(axes, sizes, scores, derivatives)
    candidates = [(a, b) for a, b in combinations(range(len(axes)), 2) if sizes[a] * sizes[b] <= MAX_CELLS]
    gains = parallel_map(residuals.gain, candidates)
    queue = sorted((-gain, pair) for gain, pair in zip(gains, candidates, strict=True))
    found: list[tuple[int, int]] = []
    while queue and -queue[0][0] > LEAST_GAIN and len(found) < MAX_PAIRS:
        pair = heapq.heappop(queue)[1]
        gain = residuals.gain(pair)
        if queue and gain < -queue[0][0]:
            heapq.heappush(queue, (-gain, pair))
        elif gain > LEAST_GAIN:
            found.append(pair)
            residuals.absorb(pair)
    return found
