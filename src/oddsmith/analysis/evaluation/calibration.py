"""Making probabilities mean what they say, and measuring whether they do."""

from dataclasses import dataclass, replace

import numpy as np

from oddsmith.core.probabilities import probabilities
from oddsmith.support.types import Array

MIN_ROWS = 200  # a temperature fitted to fewer does more harm than good
N_BINS = 15
RESIDUAL_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
_MOST_RESIDUALS = 30_000
_FLATTEST = 1e-6
_MAX_STEPS = 60
_STANDARD_ERRORS, _SHIFT_ROUNDS = 4, 5


def fit_temperature(
    scores: Array, targets: Array, weights: Array, *, min_rows: int = MIN_ROWS, by_class: bool = True
) -> float:
    """The positive factor on held-out `scores` that minimises log loss. Rows of NaN scores are skipped.

    Platt's smoothed targets keep it finite when every row is classed correctly. They add about one mistake for each
    class or, if not `by_class`, one in all, which flattens the scores of many small classes far less.
    """
    known = ~np.isnan(scores[:, 0])
    if known.sum() < min_rows:
        return 1.0
    scores, classes, weights = scores[known], targets[known].astype(np.intp), weights[known]
    if scores.shape[1] == 1:
        scores = np.hstack([np.zeros_like(scores), scores])
    scores = scores - scores.max(axis=1, keepdims=True)
    own = np.take_along_axis(scores, classes[:, None], axis=1)[:, 0]
    others = (scores.sum(axis=1) - own) / (scores.shape[1] - 1)
    doubt = 1 / ((np.bincount(classes)[classes] if by_class else len(classes)) + 2)
    aim = np.sum(weights * (own + doubt * (others - own)))

    factor, low, high = 1.0, 0.0, np.inf
    for _ in range(_MAX_STEPS):  # Newton's method on a convex function, kept inside a shrinking bracket
        weighted = probabilities(factor * scores) * scores
        mean = weighted.sum(axis=1)
        slope = np.sum(weights * mean) - aim
        curvature = np.sum(weights * (np.einsum("ij,ij->i", weighted, scores) - mean**2))
        if abs(slope) <= 1e-9 * factor * curvature or factor < _FLATTEST:
            break
        low, high = (factor, high) if slope < 0 else (low, factor)
        guess = factor - slope / curvature if curvature > 0 else np.nan
        factor = guess if low < guess < min(high, 10 * factor) else min((low + high) / 2, 10 * factor)
    return float(factor)


def fit_temperature_and_shift(scores: Array, targets: Array, weights: Array) -> tuple[float, Array]:
    """A factor and a shift for each output. The shift is 0 unless the classes' totals are off by more than chance.

    They can be far off on a few long texts, whose rare terms serve the training rows and no others.
    """
    factor, shift = fit_temperature(scores, targets, weights, by_class=False), np.zeros(scores.shape[1])
    if len(scores) < MIN_ROWS:
        return factor, shift
    weights = weights / weights.mean()
    n_classes = max(scores.shape[1], 2)
    totals, freedom = np.bincount(targets.astype(np.intp), weights, n_classes), n_classes - 1

    def newton_step() -> tuple[Array, float]:
        """For the shift, under a faint prior; and the score test's statistic."""
        chances = probabilities(factor * scores + shift)
        missed = totals - weights @ chances
        step = missed / (weights @ (chances * (1 - chances)) + 1) * freedom / n_classes
        return (np.diff(step) if len(shift) == 1 else step), float(step @ missed)

    if newton_step()[1] > freedom + _STANDARD_ERRORS * np.sqrt(2 * freedom):
        for _ in range(_SHIFT_ROUNDS):
            shift += np.clip(newton_step()[0], -1.0, 1.0)
            change = fit_temperature(factor * scores + shift, targets, weights, by_class=False)
            factor, shift = factor * change, shift * change
    return factor, shift


@dataclass(frozen=True)
class Reliability:
    """Mean prediction against mean outcome in bins of rising prediction, with the weight of the rows in each."""

    predicted: Array
    observed: Array
    weight: Array
    residuals: Array | None = None  # of a regression: in each bin, the `RESIDUAL_QUANTILES` of outcome less prediction

    def __post_init__(self) -> None:
        if not self.predicted.shape == self.observed.shape == self.weight.shape == (self.weight.size,):
            raise ValueError("the calibration bins differ in shape")
        if self.residuals is not None and self.residuals.shape != (self.weight.size, len(RESIDUAL_QUANTILES)):
            raise ValueError("the residuals do not match the calibration bins")

    @classmethod
    def of_probabilities(cls, predicted: Array, happened: Array, weights: Array) -> "Reliability":
        """Bins of equal width."""
        return cls._of(np.minimum(predicted * N_BINS, N_BINS - 1).astype(np.intp), predicted, happened, weights)

    @classmethod
    def of_measurements(cls, predicted: Array, measured: Array, weights: Array) -> "Reliability":
        """Bins of equal count."""
        edges = np.sort(predicted)[len(predicted) * np.arange(1, N_BINS) // N_BINS]
        bins = np.searchsorted(edges, predicted, "right")
        found, quantiles = cls._of(bins, predicted, measured, weights), []
        for place in np.flatnonzero(np.bincount(bins, weights)):
            rows = np.flatnonzero((bins == place) & (weights > 0))
            rows = rows[:: 1 + len(rows) * N_BINS // _MOST_RESIDUALS]
            quantiles.append(_weighted_quantiles(measured[rows] - predicted[rows], weights[rows]))
        return replace(found, residuals=np.array(quantiles))

    @classmethod
    def _of(cls, bins: Array, predicted: Array, observed: Array, weights: Array) -> "Reliability":
        weight = np.bincount(bins, weights)
        used = weight > 0
        means = [np.bincount(bins, weights * values)[used] / weight[used] for values in (predicted, observed)]
        return cls(means[0], means[1], weight[used])

    @property
    def error(self) -> float:
        """The expected calibration error."""
        return float(np.average(np.abs(self.predicted - self.observed), weights=self.weight))


def _weighted_quantiles(values: Array, weights: Array) -> Array:
    order = np.argsort(values)
    totals = np.cumsum(weights[order])
    return values[order][totals.searchsorted(totals[-1] * np.array(RESIDUAL_QUANTILES))]
