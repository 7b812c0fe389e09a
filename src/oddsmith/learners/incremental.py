"""A linear model that learns epoch by epoch, from rows that come whole, in chunks or in shards."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from oddsmith.core.inputs import WeightedRows, as_classes, classification_rows, rows_among
from oddsmith.core.matrix.matrix import Matrix
from oddsmith.core.probabilities import outputs_for
from oddsmith.core.shards import Shard
from oddsmith.learners.linear import LinearClassifier, LinearModel
from oddsmith.learners.protocol import unchanged_on_error
from oddsmith.optimize.descent.objective import Coefficients
from oddsmith.support.errors import DataError, OptionError
from oddsmith.support.types import CSR, Array


def shard_of(X: Array | CSR, targets: Array, weights: Array) -> Shard:
    """Rows of weight 0 are dropped, so that they take no place in a batch."""
    X, targets, weights = WeightedRows(X, targets, weights).present()
    return Shard(Matrix.of(X), targets.astype(np.float64, copy=False), weights)


class IncrementalModel(LinearModel):
    """A subclass checks the rows in `_shard`, and takes its epochs in `_learn`."""

    max_iter: int
    warm_start: bool
    n_iter_: int
    _run_: Any  # all that is needed to go on

    @unchanged_on_error
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        resume = self.warm_start and self._has_run
        shard = self._shard(self._matrix(X, resume), y, sample_weight, resume)
        self._learn([shard], self._n_outputs, resume, self.max_iter)
        self._check_convergence([shard])
        return self

    def fit_shards(self, shards: Sequence[Shard], n_outputs: int) -> Self:
        """Fit to rows that are checked and encoded already. An unfinished run goes on for its remaining epochs."""
        done = self._run_.n_epochs if self._has_run else 0
        self._learn(shards, n_outputs, self._has_run, self.max_iter - done)
        self.n_iter_ += done
        self._check_convergence(shards)
        return self

    def _shard(self, X: Array | CSR, y: Any, sample_weight: Any, resume: bool) -> Shard:
        raise NotImplementedError

    def _learn(self, shards: Sequence[Shard], n_outputs: int, resume: bool, max_iter: int) -> None:
        raise NotImplementedError

    def _check_convergence(self, shards: Sequence[Shard]) -> None:
        """Warn if `fit` has ended short of its goal."""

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


class IncrementalClassifier(IncrementalModel, LinearClassifier):
    class_weight: Any

    @unchanged_on_error
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """One more epoch, on these rows. The first call must list all the `classes`."""
        resume = self._has_run
        X = self._matrix(X, resume)
        self.classes_ = stream_classes(classes, self.classes_ if resume else None, self.class_weight)
        self._learn([self._shard(X, y, sample_weight, resume=True)], self._n_outputs, resume, max_iter=1)
        return self

    def _shard(self, X: Array | CSR, y: Any, sample_weight: Any, resume: bool) -> Shard:
        if resume:
            return shard_of(*rows_among(self.classes_, X, y, sample_weight, self.class_weight))
        self.classes_, rows = classification_rows(X, y, sample_weight, self.class_weight)
        return shard_of(*rows)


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
