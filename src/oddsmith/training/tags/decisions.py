"""From held-out scores to each tag's calibration and threshold."""

from typing import NamedTuple

import numpy as np

from oddsmith.analysis.evaluation.tags import tag_probabilities
from oddsmith.support.types import Array

# The precisions of Gaussian priors on a factor and a shift: of those that all tags share, and of a tag's own.
_FAINT, _TOWARDS_SHARED = (1.0, 0.1), (20.0, 0.3)
_MOST_STEPS, _SETTLED, _LEAST_FACTOR = 12, 0.03, 0.05
_ROUNDS, _PRIOR_MENTIONS, _LEAST_THRESHOLD = 3, 5.0, 0.05


class HeldOut(NamedTuple):
    scores: Array  # (rows, tags)
    truth: Array
    weights: Array  # about 1 a row


class Calibration(NamedTuple):
    """Platt's scaling of each tag's score, or of all alike."""

    factor: Array = np.ones(1, np.float32)
    shift: Array = np.zeros(1, np.float32)

    def __call__(self, scores: Array) -> Array:
        return self.factor * scores + self.shift

    @classmethod
    def shared(cls, held: HeldOut) -> "Calibration":
        return cls()._refitted(held, _FAINT, pooled=True)

    def for_each_tag(self, held: HeldOut) -> "Calibration":
        """A tag departs from this one only as far as its rows can show that it should."""
        return self._refitted(held, _TOWARDS_SHARED, pooled=False)

    def _refitted(self, held: HeldOut, precisions: tuple[float, float], *, pooled: bool) -> "Calibration":
        """By Newton's method, in steps of limited length, under a prior that is centred on this calibration."""

        def total(values: Array) -> Array:
            sums = held.weights @ values
            return (sums.sum(keepdims=True) if pooled else sums).astype(np.float64)

        found, scores = self, held.scores
        for _ in range(_MOST_STEPS):
            chances = tag_probabilities(found(scores))
            residuals, curvatures = held.truth - chances, chances * (1 - chances)
            on_factor = total(residuals * scores) - precisions[0] * (found.factor - self.factor)
            on_shift = total(residuals) - precisions[1] * (found.shift - self.shift)
            a, b = total((moments := curvatures * scores) * scores) + precisions[0], total(moments)
            c = total(curvatures) + precisions[1]
            steps = np.array([c * on_factor - b * on_shift, a * on_shift - b * on_factor]) / (a * c - b * b)
            steps /= np.maximum(np.maximum(3 * np.abs(steps[0]) / found.factor, np.abs(steps[1]) / 2), 1.0)
            factor, shift = np.maximum(found.factor + steps[0], _LEAST_FACTOR), found.shift + steps[1]
            found = Calibration(factor.astype(np.float32), shift.astype(np.float32))
            if np.abs(steps).max() < _SETTLED:
                break
        return found


def tune_thresholds(held: HeldOut) -> Array:
    """The probabilities from which to predict each tag, for the best sum of micro and macro F1.

    Calibrated probabilities reach their best F1 from half of that F1 on (Lipton, Elkan and Naryanaswamy, 2014), which
    is far steadier than a search among the rows' own scores. A common tag weighs on the micro F1 and a rare one on its
    own, so each threshold lies between those two halves.
    """
    chances, actual = tag_probabilities(held.scores), held.weights @ held.truth
    thresholds = np.full(chances.shape[1], 0.3)
    for _ in range(_ROUNDS):
        called = chances >= thresholds
        hits, mentions = held.weights @ (called & held.truth), held.weights @ called + actual + _PRIOR_MENTIONS
        micro = (2 * hits.sum() + 1) / (mentions.sum() - _PRIOR_MENTIONS * len(hits) + 1)
        own, share = (2 * hits + _PRIOR_MENTIONS * micro) / mentions, mentions.mean() / (mentions.mean() + mentions)
        thresholds = np.maximum((share * own + (1 - share) * micro) / 2, _LEAST_THRESHOLD)
    return thresholds.astype(np.float64).round(4)
