"""Predictions from a linear model's `coef_` and `intercept_`, shared by every way of fitting one."""

from typing import Any

import numpy as np

from oddsmith.core.errors import DataError
from oddsmith.core.estimator import Classifier, Estimator, Regressor
from oddsmith.core.inputs import require_finite
from oddsmith.core.losses import probabilities
from oddsmith.core.matrix import Matrix
from oddsmith.core.types import Array

_FEW_ENTRIES = 2**14


class LinearModel(Estimator):
    coef_: Array
    intercept_: Any

    def _scores(self, X: Any) -> Array:
        """A column of scores per row of `coef_`."""
        X = self._fitted_matrix(X, check_finite=False)
        weights = self.coef_.T if self.coef_.ndim == 2 else self.coef_[:, None]
        if len(weights) != X.shape[1]:  # as when set by hand; the sparse kernels check no bounds
            raise DataError(f"coef_ has {len(weights)} weights per output, but X has {X.shape[1]} columns. Fit again.")
        few = type(X) is np.ndarray and X.size <= _FEW_ENTRIES
        scores = np.dot(X, weights) if few else Matrix.of(X).product(weights)
        if not all_finite(scores):
            require_finite(X)
        scores += self.intercept_
        return scores


def all_finite(values: Array) -> bool:
    flat = values.ravel()
    return bool(flat.dot(flat) < np.inf or np.isfinite(flat).all())


class LinearClassifier(LinearModel, Classifier):
    def decision_function(self, X: Any) -> Array:
        """The raw scores: one per row for two classes, else one per class."""
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> Array:
        """The class with the highest score. With two classes, a score of exactly 0 is positive."""
        scores = self._scores(X)
        return self.classes_[(scores[:, 0] >= 0).astype(np.intp) if scores.shape[1] == 1 else scores.argmax(axis=1)]


class ProbabilisticClassifier(LinearClassifier):
    """A linear classifier whose scores are log odds."""

    def predict_proba(self, X: Any) -> Array:
        return probabilities(self._scores(X))

    def predict_log_proba(self, X: Any) -> Array:
        from scipy.special import log_softmax

        scores = self._scores(X)
        return log_softmax(np.c_[np.zeros_like(scores), scores] if scores.shape[1] == 1 else scores, axis=1)


class LinearRegressor(LinearModel, Regressor):
    def predict(self, X: Any) -> Array:
        return self._scores(X)[:, 0]
