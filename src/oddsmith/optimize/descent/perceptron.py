"""The perceptron's epochs: on each mistake, add the row to the right class and take it from the one that won."""

from collections.abc import Iterator, Sequence

import numpy as np

from oddsmith.core.jit import kernel
from oddsmith.core.shards import Shard
from oddsmith.core.types import Array
from oddsmith.optimize.curves import has_stalled
from oddsmith.optimize.descent.examples import TARGET, WEIGHT, Examples, short_calls, visits
from oddsmith.optimize.descent.objective import Coefficients, Epoch
from oddsmith.optimize.rows import Rows, add, dot, fetch_ahead

_NONE = -1


class PerceptronRun:
    """Holds no rows, so it can be saved and resumed exactly."""

    def __init__(self, n_outputs: int, n_columns: int, *, average: bool, intercept: bool, seed: int) -> None:
        self.average, self.intercept, self.seed = average, intercept, seed
        # The last column is the intercept. To average, a second table sums each change times the rows seen before it.
        self._tables = np.zeros((1 + average, n_outputs, n_columns + 1))
        self.rows_seen = 0
        self.mistakes: list[int] = []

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
        self._tables[:] = 0.0
        self._tables[0] = np.column_stack(coefficients)

    def coefficients(self, shards: Sequence[Shard]) -> Coefficients:
        """The weights, or their mean over all the rows seen.

        Once an epoch is clean, more would only add copies of the same weights to the mean. So enough are counted in,
        without being run, for the mean to separate `shards` too.
        """
        weights, *lags = self._tables
        if not lags:
            return Coefficients(weights[:, :-1].copy(), weights[:, -1].copy())
        for doublings in range(64):
            mean = weights - lags[0] / (self.rows_seen * 2.0**doublings)
            result = Coefficients(np.ascontiguousarray(mean[:, :-1]), mean[:, -1].copy())
            if self.mistakes[-1] or all((result.classes(shard) == shard.targets).all() for shard in shards):
                break
        return result

    def _epoch(self, shards: Sequence[Shard], rate: float, sampling: str) -> int:
        mistakes = 0
        for shard, order in visits(shards, self.seed, len(self.mistakes), sampling):
            examples = Examples.of(shard)
            for stretch in short_calls(order, examples, self._tables.shape[1], 0):
                mistakes += _correct(examples, stretch, self._tables, rate, self.intercept, self.rows_seen)
                self.rows_seen += len(stretch)
        return mistakes


@kernel
def _correct(examples: Examples, order: Array, tables: Array, rate: float, intercept: bool, rows_seen: int) -> int:
    rows, labels = examples
    weights, mistakes = tables[0], 0
    for position in range(len(order)):
        fetch_ahead(rows, labels, order, position)
        row = order[position]
        label, rival, margin = _contest(rows, row, int(labels[row, TARGET]), weights)
        if margin > 0 or labels[row, WEIGHT] == 0:
            continue
        mistakes += 1
        for layer in range(len(tables)):
            change = rate * labels[row, WEIGHT] * (rows_seen + position if layer else 1)
            for output, factor in ((label, change), (rival, -change)):
                if output != _NONE:
                    add(rows, row, factor, tables[layer], output)
                    tables[layer, output, -1] += factor * intercept
    return mistakes


@kernel(inline=True)
def _contest(rows: Rows, row: int, label: int, weights: Array) -> tuple[int, int, float]:
    """The output of the row's class, that of its strongest rival, and how far the first leads."""
    own, rival, rival_score = 0.0, _NONE, -np.inf
    for output in range(len(weights)):
        score = dot(rows, row, weights, output) + weights[output, -1]
        if len(weights) == 1:  # the negative class has no output, and scores 0
            return (0, _NONE, score) if label else (_NONE, 0, -score)
        if output == label:
            own = score
        elif score > rival_score:
            rival, rival_score = output, score
    return label, rival, own - rival_score
