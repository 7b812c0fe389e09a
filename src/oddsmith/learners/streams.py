"""Check the rows given to a linear model that learns epoch by epoch, whether they come whole or in chunks."""

from typing import Any

import numpy as np

from oddsmith.core.errors import DataError, OptionError
from oddsmith.core.inputs import as_classes, as_weights, require_two_classes, weigh_classes
from oddsmith.core.matrix import Matrix
from oddsmith.core.shards import Shard
from oddsmith.core.types import CSR, Array
from oddsmith.learners.linear import LinearClassifier


def shard_of(X: Array | CSR, targets: Array, weights: Array) -> Shard:
    """Rows of weight 0 are dropped, so that they take no place in a batch."""
    if not weights.all():
        if len(kept := np.flatnonzero(weights)) == 0:
            raise DataError("There is nothing to learn from: every row's weight, times its class's, is zero.")
        X, targets, weights = X[kept], targets[kept], weights[kept]
    return Shard(Matrix.of(X), targets.astype(np.float64, copy=False), weights)


class StreamClassifier(LinearClassifier):
    class_weight: Any

    @property
    def _n_outputs(self) -> int:
        return len(self.classes_) if len(self.classes_) > 2 else 1

    def _all_rows(self, X: Any, y: Any, sample_weight: Any, resume: bool) -> Shard:
        """For `fit`."""
        if resume:
            return self._labelled(self._fitted_matrix(X), y, sample_weight)
        X = self._training_matrix(X)
        self.classes_, codes = as_classes(y, X.shape[0])
        shard = self._weighted(X, codes, sample_weight)
        require_two_classes(self.classes_, shard.targets.astype(np.intp), shard.weights)
        return shard

    def _chunk(self, X: Any, y: Any, classes: Any, sample_weight: Any, resume: bool) -> Shard:
        """For `partial_fit`."""
        if isinstance(self.class_weight, str):
            raise OptionError(
                f"class_weight={self.class_weight!r} does not go with partial_fit, as a chunk's balance is not the "
                "stream's. Pass a dict of weights."
            )
        named = None if classes is None else as_classes(classes, len(classes))[0]
        if resume:
            if named is not None and not np.array_equal(named, self.classes_):
                raise DataError(f"classes is {named.tolist()}, but at first it was {self.classes_.tolist()}.")
            return self._labelled(self._fitted_matrix(X), y, sample_weight)
        if named is None or len(named) < 2:
            raise DataError("classes must be passed on the first call to partial_fit: every label, two or more.")
        self.classes_ = named
        return self._labelled(self._training_matrix(X), y, sample_weight)

    def _labelled(self, X: Array | CSR, y: Any, sample_weight: Any) -> Shard:
        present, codes = as_classes(y, X.shape[0])
        places = {label: place for place, label in enumerate(self.classes_.tolist())}
        if strangers := [label for label in present.tolist() if label not in places]:
            raise DataError(
                f"y holds {strangers}, but the classes were fixed as {list(places)} when training began. "
                "Start again with every class."
            )
        return self._weighted(X, np.array([places[label] for label in present.tolist()])[codes], sample_weight)

    def _weighted(self, X: Array | CSR, codes: Array, sample_weight: Any) -> Shard:
        weights = weigh_classes(as_weights(sample_weight, len(codes)), self.class_weight, self.classes_, codes)
        return shard_of(X, codes, weights)
