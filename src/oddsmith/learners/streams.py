"""Check the rows given to a linear model that learns epoch by epoch, whether they come whole or in chunks."""

from typing import Any

import numpy as np

from oddsmith.core.errors import DataError
from oddsmith.core.inputs import as_classes, as_weights, require_two_classes, weigh_classes
from oddsmith.core.matrix import Matrix
from oddsmith.core.probabilities import outputs_for
from oddsmith.core.shards import Shard
from oddsmith.core.types import CSR, Array
from oddsmith.learners.linear import LinearClassifier, LinearModel
from oddsmith.learners.resuming import codes_among, stream_classes
from oddsmith.optimize.descent.objective import Coefficients


def shard_of(X: Array | CSR, targets: Array, weights: Array) -> Shard:
    """Rows of weight 0 are dropped, so that they take no place in a batch."""
    if not weights.all():
        if len(kept := np.flatnonzero(weights)) == 0:
            raise DataError("There is nothing to learn from: every row's weight, times its class's, is zero.")
        X, targets, weights = X[kept], targets[kept], weights[kept]
    return Shard(Matrix.of(X), targets.astype(np.float64, copy=False), weights)


class StreamModel(LinearModel):
    @property
    def _has_run(self) -> bool:
        return hasattr(self, "_run_") and hasattr(self, "coef_")

    def _matrix(self, X: Any, resume: bool) -> Array | CSR:
        return self._fitted_matrix(X) if resume else self._training_matrix(X)

    def _edits(self, published: Coefficients) -> Coefficients | None:
        """`coef_` and `intercept_`, if the user has changed them from the values `published`."""
        public = Coefficients(np.array(self.coef_, np.float64, ndmin=2), np.array(self.intercept_, np.float64, ndmin=1))
        if all(map(np.array_equal, public, published)):
            return None
        for name, now, before in zip(("coef_", "intercept_"), public, published, strict=True):
            if now.shape != before.shape or not np.isfinite(now).all():
                raise DataError(f"To train on from it, {name} must hold finite numbers in the shape {before.shape}.")
        return public


class StreamClassifier(StreamModel, LinearClassifier):
    class_weight: Any

    @property
    def _n_outputs(self) -> int:
        return outputs_for(len(self.classes_))

    def _all_rows(self, X: Any, y: Any, sample_weight: Any, resume: bool) -> Shard:
        """For `fit`."""
        X = self._matrix(X, resume)
        if resume:
            return self._weighted(X, codes_among(self.classes_, y, X.shape[0]), sample_weight)
        self.classes_, codes = as_classes(y, X.shape[0])
        shard = self._weighted(X, codes, sample_weight)
        require_two_classes(self.classes_, shard.targets.astype(np.intp), shard.weights)
        return shard

    def _chunk(self, X: Any, y: Any, classes: Any, sample_weight: Any, resume: bool) -> Shard:
        """For `partial_fit`."""
        X = self._matrix(X, resume)
        self.classes_ = stream_classes(classes, self.classes_ if resume else None, self.class_weight)
        return self._weighted(X, codes_among(self.classes_, y, X.shape[0]), sample_weight)

    def _weighted(self, X: Array | CSR, codes: Array, sample_weight: Any) -> Shard:
        weights = weigh_classes(as_weights(sample_weight, len(codes)), self.class_weight, self.classes_, codes)
        return shard_of(X, codes, weights)
