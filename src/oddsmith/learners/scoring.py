"""Predictions from a classifier's raw scores, whatever model makes them."""

from typing import Any

import numpy as np

from oddsmith.core.losses import probabilities
from oddsmith.core.probabilities import log_probabilities
from oddsmith.learners.protocol import Classifier
from oddsmith.support.types import Array


class ScoringClassifier(Classifier):
    def _scores(self, X: Any) -> Array:
        """One column for two classes, else one per class."""
        raise NotImplementedError

    def decision_function(self, X: Any) -> Array:
        """The raw scores: one per row for two classes, else one per class."""
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> Array:
        """The class with the highest score. With two classes, a score of exactly 0 is positive."""
        scores = self._scores(X)
        return self.classes_[(scores[:, 0] >= 0).astype(np.intp) if scores.shape[1] == 1 else scores.argmax(axis=1)]


class ProbabilisticClassifier(ScoringClassifier):
    """Its scores are log odds."""

    def predict_proba(self, X: Any) -> Array:
        return probabilities(self._scores(X))

    def predict_log_proba(self, X: Any) -> Array:
        return log_probabilities(self._scores(X))
