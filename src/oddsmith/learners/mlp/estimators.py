"""The network as a classifier and as a regressor."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from oddsmith.core.inputs import (
    WeightedRows,
    classification_rows,
    regression_rows,
    rows_among,
)
from oddsmith.learners.incremental import stream_classes
from oddsmith.learners.mlp.base import MLP
from oddsmith.learners.protocol import ProbabilisticClassifier, Regressor, unchanged_on_error, with_settings_of
from oddsmith.support.errors import DataError
from oddsmith.support.types import Array

_JUST_POSITIVE = 1e-15  # a score that moves a probability off ½


class MLPClassifier(MLP, ProbabilisticClassifier):
    """A network whose output is a sigmoid for two classes and a softmax for more, trained on the log loss."""

    @with_settings_of(MLP)
    def __init__(self, *layers: Any, class_weight: Any = None, **settings: Any) -> None:
        super().__init__(*layers, **settings)
        self.class_weight = class_weight

    @classmethod
    def from_weights(cls, coefs: Sequence[Any], intercepts: Sequence[Any], activation: str = "threshold") -> Self:
        """A network set by hand. One output gives the classes 0 and 1; more give a class each."""
        model = super().from_weights(coefs, intercepts, activation)
        if model.n_outputs_ == 2:
            raise DataError("Two classes take one output: the second class's lead. Subtract one column from the other.")
        model.classes_ = np.arange(max(model.n_outputs_, 2))
        return model

    @unchanged_on_error
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Train for one more epoch. The first call needs `classes`: every label that will occur."""
        X = self._begin(X, sample_weight, resume=True)
        self.classes_ = stream_classes(classes, getattr(self, "classes_", None), self.class_weight)
        return self._train(self._rows(X, y, sample_weight), None, once=True)

    def _first_rows(self, X: Any, y: Any, sample_weight: Any) -> WeightedRows:
        self.classes_, rows = classification_rows(X, y, sample_weight, self.class_weight)
        return rows

    def _rows(self, X: Any, y: Any, sample_weight: Any) -> WeightedRows:
        return rows_among(self.classes_, X, y, sample_weight, self.class_weight)

    def _scores(self, X: Any) -> Array:
        """A threshold unit fires at 0, and so does the output of a network of them."""
        scores = super()._scores(X)
        if self.activation == "threshold" and scores.shape[1] == 1:
            scores[scores == 0] = _JUST_POSITIVE
        return scores


class MLPRegressor(MLP, Regressor):
    """A network with a linear output, trained on half the squared error of the standardised targets."""

    @classmethod
    def from_weights(cls, coefs: Sequence[Any], intercepts: Sequence[Any], activation: str = "threshold") -> Self:
        model = super().from_weights(coefs, intercepts, activation)
        if model.n_outputs_ != 1:
            raise DataError(f"A regressor has one output, but the last layer has {model.n_outputs_}.")
        return model

    @unchanged_on_error
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train for one more epoch."""
        return self._train(self._rows(self._begin(X, sample_weight, resume=True), y, sample_weight), None, once=True)

    def predict(self, X: Any) -> Array:
        return self._scores(X)[:, 0]

    def _rows(self, X: Any, y: Any, sample_weight: Any) -> WeightedRows:
        return regression_rows(X, y, sample_weight)
