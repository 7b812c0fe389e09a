"""The perceptron's epochs: on each mistake, add the row to the right class and take it from the one that won."""

from collections.abc import Iterator, Sequence

import numpy as np

from oddsmith.core.matrix.matrix import Matrix
from oddsmith.core.shards import Shard
from oddsmith.native.jit import kernel
from oddsmith.optimize.descent.curves import has_stalled
from oddsmith.optimize.descent.objective import Coefficients, Epoch
from oddsmith.optimize.descent.rows import (
    TARGET,
    WEIGHT,
    Examples,
    RowView,
    add,
    dots,
    fetch_ahead,
    short_calls,
    visits,
)
from oddsmith.support.types import Array

_NONE = -1


class PerceptronRun:
    """The perceptron's state. It holds no rows, so it can be saved and resumed exactly."""

    def __init__(self, n_outputs: int, first: Matrix, *, average: bool, intercept: bool, seed: int) -> None:
        self.average, self.intercept, self.seed = average, intercept, seed
        # The last column is the intercept. Sparse rows reach for columns at random, so a column lies in one place.
        self._weights = np.zeros((n_outputs, first.n_terms + 1), order="C" if first.is_dense else "F")
        self._lags = np.zeros_like(self._weights)  # to average: the sum of each change times the rows seen before it
        self.rows_seen = 0
        self.mistakes: list[int] = []

    @property
    def n_epochs(self) -> int:
        return len(self.mistakes)

    def epochs(
        self, shards: Sequence[Shard], rate: float, sampling: str, tol: float | None, patience: int
    ) -> Iterator[Epoch]:
        """The start, then each epoch's mistakes. The run is over when there are none, or they have stopped falling."""
        curve = [np.inf]
        while True:
            done = curve[-1] == 0 or (tol is not None and has_stalled(curve, tol, patience))
            yield Epoch(curve[-1], 0.0 if done else np.inf)
            self.mistakes.append(self._epoch(shards, rate, sampling))
            curve.append(self.mistakes[-1])

    def move_to(self, coefficients: Coefficients) -> None:
        """Go on as if the weights had always been these."""
        self._weights[:], self._lags[:] = np.column_stack(coefficients), 0.0

    def coefficients(self, shards: Sequence[Shard]) -> Coefficients:
        """The weights, or their mean over all the rows seen.

        Once an epoch is clean, more would only add copies of the same weights to the mean. So enough are counted in,
        without being run, for the mean to separate `shards` too.
        """
        if not self.average:
            return Coefficients(self._weights[:, :-1].copy("K"), self._weights[:, -1].copy())
        for doublings in range(64):
            mean = self._weights - self._lags / (self.rows_seen * 2.0**doublings)
            result = Coefficients(mean[:, :-1], mean[:, -1])
            if self.mistakes[-1] or all((result.classes(shard) == shard.targets).all() for shard in shards):
                break
        return result

    def _epoch(self, shards: Sequence[Shard], rate: float, sampling: str) -> int:
        mistakes = 0
        for shard, order in visits(shards, self.seed, self.n_epochs, sampling):
            examples = Examples.of(shard)
            for stretch in short_calls(order, examples, len(self._weights), 0):
                lag = self.rows_seen if self.average else _NONE
                mistakes += _correct(examples, stretch, self._weights, self._lags, lag, rate, self.intercept)
                self.rows_seen += len(stretch)
        return mistakes


@kernel
def _correct(
    examples: Examples, order: Array, weights: Array, lags: Array, lag: int, rate: float, intercept: bool
) -> int:
    """Correct the weights on each mistake, and count those. `lag` is the rows seen before, if weights are averaged."""
    rows, labels = examples
    scores, mistakes = np.empty(len(weights)), 0
    for position, row in enumerate(order):
        fetch_ahead(rows, labels, order, position)
        dots(rows, row, weights, scores)
        label, rival, margin = _contest(scores, weights, int(labels[row, TARGET]))
        if margin > 0 or labels[row, WEIGHT] == 0:
            continue
        mistakes += 1
        for output, change in ((label, rate * labels[row, WEIGHT]), (rival, -rate * labels[row, WEIGHT])):
            if output != _NONE:
                _move(rows, row, change, weights, output, intercept)
                if lag != _NONE:
                    _move(rows, row, change * (lag + position), lags, output, intercept)
    return mistakes


@kernel(inline=True, borrow=True)
def _move(rows: RowView, row: int, change: float, table: Array, output: int, intercept: bool) -> None:
    add(rows, row, change, table, output)
    table[output, -1] += change * intercept


@kernel(inline=True, borrow=True)
def _contest(sums: Array, weights: Array, label: int) -> tuple[int, int, float]:
    """The output of the row's class, that of its strongest rival, and how far the first leads."""
    own, rival, rival_score = 0.0, _NONE, -np.inf
    for output in range(len(weights)):
        score = sums[output] + weights[output, -1]
        if len(weights) == 1:  # the negative class has no output, and scores 0
            return (0, _NONE, score) if label else (_NONE, 0, -score)
        if output == label:
            own = score
        elif score > rival_score:
            rival, rival_score = output, score
    return label, rival, own - rival_score
