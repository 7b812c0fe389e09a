"""What descent minimises: the weighted mean of the rows' losses, plus a penalty."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from oddsmith.core.losses import Loss, evaluate
from oddsmith.core.shards import Shard, add_up
from oddsmith.support.types import Array


class Coefficients(NamedTuple):
    weights: Array  # a row per output
    intercept: Array

    def shifted(self, by: float) -> "Coefficients":
        """A copy whose scores are higher `by` this much."""
        return Coefficients(self.weights.copy("K"), self.intercept + by)

    def scores(self, shard: Shard) -> Array:
        return shard.scores(self.weights.T, self.intercept)

    def classes(self, shard: Shard) -> Array:
        return _predicted(self.scores(shard))


class Epoch(NamedTuple):
    """A state for the driver. There is no certificate, so the gap is 0 once the curve has stalled."""

    value: float
    gap: float


@dataclass(frozen=True)
class MeanObjective:
    loss: Loss
    n_outputs: int
    l2: float
    l1: float

    @property
    def is_cross_entropy(self) -> bool:
        return getattr(self.loss, "has_classes", False)  # only a family says so

    @property
    def is_quadratic(self) -> bool:
        return getattr(self.loss, "is_quadratic", False)

    @property
    def against_rest(self) -> bool:
        """Whether each class has a two-class loss of its own."""
        return self.n_outputs > 1 and not self.is_cross_entropy

    @cached_property
    def curvature(self) -> float:
        """The loss's curvature at a score of 0. That of a piecewise linear loss is 0."""
        return 0.25 if self.is_cross_entropy else float(self.loss.value_and_derivatives(0.0, 1.0)[2])

    @cached_property
    def counts_mistakes(self) -> bool:
        """The perceptron's loss is least at zero weights, so its progress is measured by the 0-1 loss."""
        return not self.curvature and bool(self.loss.value_and_derivatives(0.0, 1.0)[0] == 0)

    def value(self, shards: Sequence[Shard], at: Coefficients) -> float:
        loss = self._mean_loss(shards, at.scores)
        if self.counts_mistakes:
            return loss
        flat = at.weights.ravel("K")
        return float(loss + self.l2 / 2 * flat.dot(flat) + (self.l1 * np.abs(flat).sum() if self.l1 else 0.0))

    def value_without_weights(self, shards: Sequence[Shard], intercept: Array) -> float:
        return self._mean_loss(shards, lambda shard: np.tile(intercept, (len(shard.targets), 1)))

    def loss_gradient(self, shards: Sequence[Shard], at: Coefficients) -> Coefficients:
        """The gradient of the mean loss. The penalty's is added by the step."""

        def sums(shard: Shard) -> tuple[Array, Array, float]:
            _, slopes = self._evaluate(shard, at.scores(shard))
            return shard.matrix.transposed_product(slopes), slopes.sum(axis=0), shard.weights.sum()

        by_weights, by_intercept, weight = add_up(map(sums, shards))
        return Coefficients(np.ascontiguousarray(by_weights.T) / weight, by_intercept / weight)

    def _mean_loss(self, shards: Sequence[Shard], scores: Callable[[Shard], Array]) -> float:
        total, weight = add_up((self._summed_loss(shard, scores(shard)), shard.weights.sum()) for shard in shards)
        return float(total / weight)

    def _summed_loss(self, shard: Shard, scores: Array) -> float:
        if not self.counts_mistakes:
            return self._evaluate(shard, scores)[0]
        return float(shard.weights @ (_predicted(scores) != shard.targets))

    def _evaluate(self, shard: Shard, scores: Array) -> tuple[float, Array]:
        targets, weights, slopes = shard.targets, shard.weights, np.empty_like(scores)
        if self.against_rest:
            targets = np.eye(self.n_outputs)[targets.astype(np.intp)].ravel()
            weights = np.repeat(weights, self.n_outputs)
        return evaluate(self.loss, scores, targets, weights, slopes), slopes


def _predicted(scores: Array) -> Array:
    return scores[:, 0] > 0 if scores.shape[1] == 1 else scores.argmax(axis=1)
