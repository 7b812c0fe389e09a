"""A linear model that learns epoch by epoch, from rows that come whole, in chunks or in shards."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from oddsmith.core.inputs import as_classes, as_weights, require_two_classes, weigh_classes
from oddsmith.core.matrix.matrix import Matrix
from oddsmith.core.probabilities import outputs_for
from oddsmith.core.shards.shards import Shard
from oddsmith.learners.linear import LinearClassifier, LinearModel
from oddsmith.learners.protocol import unchanged_on_error
from oddsmith.optimize.descent.objective import Coefficients
from oddsmith.support.errors import DataError, OptionError
from oddsmith.support.types import CSR, Array


def shard_of(X: Array | CSR, targets: Array, weights: Array) -> Shard:
    """Rows of weight 0 are dropped, so that they take no place in a batch."""
    if not weights.all():
        if len(kept := np.flatnonzero(weights)) == 0:
            raise DataError("There is nothing to learn from: every row's weight, times its class's, is zero.")
        X, targets, weights = X[kept], targets[kept], weights[kept]
    return Shard(Matrix.of(X), targets.astype(np.float64, copy=False), weights)


class StreamModel(LinearModel):
    """The ways to fit. A subclass checks the rows in `_all_rows`, and takes its epochs in `_learn`."""

    max_iter: int
    warm_start: bool
    n_iter_: int
    _run_: Any  # all that is needed to go on

    @unchanged_on_error
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        resume = self.warm_start and self._has_run
        shard = self._all_rows(self._matrix(X, resume), y, sample_weight, resume)
        self._learn([shard], self._n_outputs, resume, self.max_iter)
        self._warn_if_unfinished()
        return self

    def fit_shards(self, shards: Sequence[Shard], n_outputs: int) -> Self:
        """Fit to rows that are checked and encoded already. An unfinished run goes on for its remaining epochs."""
        done = self._run_.n_epochs if self._has_run else 0
        self._learn(shards, n_outputs, self._has_run, self.max_iter - done)
        self.n_iter_ += done
        return self

    def _all_rows(self, X: Array | CSR, y: Any, sample_weight: Any, resume: bool) -> Shard:
        raise NotImplementedError

    def _learn(self, shards: Sequence[Shard], n_outputs: int, resume: bool, max_iter: int) -> None:
        raise NotImplementedError

    def _warn_if_unfinished(self) -> None:
        pass

    @property
    def _n_outputs(self) -> int:
        return outputs_for(len(getattr(self, "classes_", ())))

    @property
    def _has_run(self) -> bool:
        return hasattr(self, "_run_")

    def _matrix(self, X: Any, resume: bool) -> Array | CSR:
        return self._fitted_matrix(X) if resume else self._training_matrix(X)

    def _edits(self, published: Coefficients) -> Coefficients | None:
        """`coef_` and `intercept_`, if the user has changed them from the values `published`."""
        weights = np.array(self._dense_coef(), np.float64, ndmin=2)
        public = Coefficients(weights, np.array(self.intercept_, np.float64, ndmin=1))
        if all(map(np.array_equal, public, published)):
            return None
        for name, now, before in zip(("coef_", "intercept_"), public, published, strict=True):
            if now.shape != before.shape or not np.isfinite(now).all():
                raise DataError(f"To train on from it, {name} must hold finite numbers in the shape {before.shape}.")
        return public


class StreamClassifier(StreamModel, LinearClassifier):
    class_weight: Any

    @unchanged_on_error
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """One more epoch, on these rows. The first call must list all the `classes`."""
        resume = self._has_run
        X = self._matrix(X, resume)
        self.classes_ = stream_classes(classes, self.classes_ if resume else None, self.class_weight)
        self._learn([self._all_rows(X, y, sample_weight, resume=True)], self._n_outputs, resume, max_iter=1)
        return self

    def _all_rows(self, X: Array | CSR, y: Any, sample_weight: Any, resume: bool) -> Shard:
        if resume:
            return self._weighted(X, codes_among(self.classes_, y, X.shape[0]), sample_weight)
        self.classes_, codes = as_classes(y, X.shape[0])
        shard = self._weighted(X, codes, sample_weight)
        require_two_classes(self.classes_, shard.targets.astype(np.intp), shard.weights)
        return shard

    def _weighted(self, X: Array | CSR, codes: Array, sample_weight: Any) -> Shard:
        weights = weigh_classes(as_weights(sample_weight, len(codes)), self.class_weight, self.classes_, codes)
        return shard_of(X, codes, weights)


def stream_classes(named: Any, known: Array | None, class_weight: Any) -> Array:
    """The classes that `partial_fit` is given, or those `known` from an earlier call."""
    if isinstance(class_weight, str):
        raise OptionError(
            f"class_weight={class_weight!r} does not go with partial_fit, as a chunk's balance is not the "
            "stream's. Pass a dict of weights."
        )
    classes = known if named is None else as_classes(named, len(named))[0]
    if classes is None or len(classes) < 2:
        raise DataError("classes must be passed on the first call to partial_fit: every label, two or more.")
    if known is not None and not np.array_equal(classes, known):
        raise DataError(f"classes is {classes.tolist()}, but at first it was {known.tolist()}. Pass those, or None.")
    return classes if known is None else known


def codes_among(classes: Array, y: Any, n_rows: int) -> Array:
    """Each row's position among classes that are already fixed."""
    present, codes = as_classes(y, n_rows)
    places = {label: place for place, label in enumerate(classes.tolist())}
    if strangers := [label for label in present.tolist() if label not in places]:
        raise DataError(
            f"y holds {strangers}, but the classes were fixed as {list(places)} when training began. "
            "Start again with every class."
        )
    return np.array([places[label] for label in present.tolist()])[codes]
