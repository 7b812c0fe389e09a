"""The network as a classifier and as a regressor."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from oddsmith.core.inputs import as_classes, as_measurements, as_weights, require_two_classes, weigh_classes
from oddsmith.learners.incremental import codes_among, stream_classes
from oddsmith.learners.mlp.base import MLP
from oddsmith.learners.mlp.batches import Rows
from oddsmith.learners.protocol import ProbabilisticClassifier, Regressor, unchanged_on_error, with_settings_of
from oddsmith.support.errors import DataError
from oddsmith.support.types import Array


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
        X = self._begin(X, resume=True)
        self.classes_ = stream_classes(classes, getattr(self, "classes_", None), self.class_weight)
        return self._train(self._rows(X, y, sample_weight), None, once=True)

    def _first_rows(self, X: Any, y: Any, sample_weight: Any) -> Rows:
        self.classes_ = as_classes(y, X.shape[0])[0]
        rows = self._rows(X, y, sample_weight)
        require_two_classes(self.classes_, rows.targets.astype(np.intp), rows.weights)
        return rows

    def _rows(self, X: Any, y: Any, sample_weight: Any) -> Rows:
        codes = codes_among(self.classes_, y, X.shape[0])
        weights = weigh_classes(as_weights(sample_weight, len(codes)), self.class_weight, self.classes_, codes)
        return Rows(X, codes.astype(np.float64), as_weights(weights, len(codes)))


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
        return self._train(self._rows(self._begin(X, resume=True), y, sample_weight), None, once=True)

    def predict(self, X: Any) -> Array:
        return self._scores(X)[:, 0]

    def _rows(self, X: Any, y: Any, sample_weight: Any) -> Rows:
        return Rows(X, as_measurements(y, X.shape[0]), as_weights(sample_weight, X.shape[0]))
