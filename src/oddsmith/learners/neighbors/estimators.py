"""The nearest-neighbour classifier and regressor."""

import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from oddsmith.core.inputs import as_classes, as_measurements
from oddsmith.learners.neighbors.index import Index, Neighborhoods
from oddsmith.learners.neighbors.votes import elect, shares_of, tally
from oddsmith.learners.protocol import BaseClassifier, BaseRegressor, Estimator, unchanged_on_error
from oddsmith.support.errors import OptionError, not_fitted
from oddsmith.support.types import CSR, Array


class _KNeighbors(Estimator):
    """Rows that tie for the last place share it.

    `algorithm`, `leaf_size`, `n_jobs` and an empty `metric_params` are accepted and do nothing.

    Args:
        n_neighbors: A number, or "auto" for the one with the lowest leave-one-out error.
        weights: "uniform", "distance" for 1 / distance, or a function of the distances.
        metric: "minkowski", "euclidean", "manhattan", "chebyshev", "cosine" or "hamming".
        p: The power of "minkowski".

    Attributes:
        n_neighbors_: The number that was used.
        loo_errors_: After "auto", the error rate or the mean squared error of each k, at `k - 1`.
    """

    _targets: Array

    def __init__(
        self,
        n_neighbors: int | str = 5,
        *,
        weights: str | Callable[[Array], Array] | None = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float = 2,
        metric: str = "minkowski",
        metric_params: None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.metric = metric
        self.metric_params = metric_params
        self.n_jobs = n_jobs

    def _decide(self, found: Neighborhoods, shares: Array) -> Array:
        """The neighbours' winning class, or their mean."""
        raise NotImplementedError

    def _errors(self, decided: Array, targets: Array) -> Array:
        raise NotImplementedError

    def _fit(self, X: Array | CSR, targets: Array) -> Self:
        if self.n_neighbors != "auto":
            self._require_number("n_neighbors", 1, whole=True)
        if not callable(self.weights):
            self._require_choice("weights", ("uniform", "distance", None))
        if self.metric == "minkowski":
            self._require_number("p", 0, above=True)
        if self.metric_params:
            raise OptionError("metric_params is not supported. Pass p on its own, and scale columns to weigh them.")
        self._index, self._targets = Index(X, self.metric, self.p), targets
        named = {1: "manhattan", 2: "euclidean", math.inf: "chebyshev"}.get(self._index.p, "minkowski")
        self.effective_metric_ = named if self.metric == "minkowski" else self.metric
        self.effective_metric_params_ = {"p": self.p} if self.effective_metric_ == "minkowski" else {}
        self.n_samples_fit_, self.outputs_2d_ = len(targets), False
        self.n_neighbors_ = self._choose_k() if self.n_neighbors == "auto" else int(self.n_neighbors)
        return self

    def _choose_k(self) -> int:
        """Score every k by leave-one-out, from one search for the largest."""
        n_rows = self.n_samples_fit_
        most = min(max(math.isqrt(n_rows), 32), 100, n_rows - 1)
        if most == 0:
            return 1
        totals: dict[int, list[float]] = {}

        def score(found: Neighborhoods) -> None:
            decided = (self._decide(found, self._shares(found, k)) for k in range(1, most + 1))
            totals[found.queries[0]] = [self._errors(each, self._targets[found.queries]).sum() for each in decided]

        self._index.visit(None, most, score)
        self.loo_errors_ = np.sum([totals[first] for first in sorted(totals)], axis=0) / n_rows
        return int(np.argmax(self.loo_errors_ <= self.loo_errors_.min() * (1 + 1e-12))) + 1

    def _shares(self, found: Neighborhoods, k: int) -> Array:
        shares = shares_of(found.distances, k, self.weights == "distance")
        if callable(self.weights):
            shares *= self.weights(np.minimum(found.distances, found.distances[:, k - 1 : k]))
            totals = shares.sum(axis=1, keepdims=True)
            if not (np.isfinite(totals) & (totals > 0)).all():
                raise OptionError("The weights function must give each query's neighbours a finite, positive total.")
            shares /= totals
        return shares

    def _queries(self, X: Any) -> Array | CSR | None:
        if not hasattr(self, "n_neighbors_"):
            raise not_fitted(self)
        return None if X is None else self._fitted_matrix(X)

    def _k(self) -> int:
        """As in scikit-learn, a number that is set after `fit` counts."""
        if self.n_neighbors == "auto":
            return self.n_neighbors_
        self._require_number("n_neighbors", 1, whole=True)
        return int(self.n_neighbors)

    def _answers(
        self, queries: Array | CSR | None, combine: Callable[[Neighborhoods, Array], Array], *shape: int
    ) -> Array:
        k = self._k()
        return self._index.answers(queries, k, lambda found: combine(found, self._shares(found, k)), *shape)

    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """The distances and row numbers of each query's neighbours, nearest first.

        Without X, each training row's neighbours other than itself.
        """
        queries = self._queries(X)
        if n_neighbors is not None and not (isinstance(n_neighbors, int | np.integer) and n_neighbors >= 1):
            raise OptionError(f"n_neighbors must be a whole number at least 1, not {n_neighbors!r}.")
        distances, rows = self._index.nearest(queries, int(n_neighbors or self._k()))
        return (distances, rows) if return_distance else rows

    def kneighbors_graph(self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity") -> CSR:
        """A sparse matrix of queries by training rows, holding 1, or the distance, for each neighbour."""
        from scipy.sparse import csr_array

        if mode not in ("connectivity", "distance"):
            raise OptionError(f"mode must be 'connectivity' or 'distance', not {mode!r}.")
        distances, rows = self.kneighbors(X, n_neighbors)
        values = distances.ravel() if mode == "distance" else np.ones(rows.size)
        starts = np.arange(0, rows.size + 1, rows.shape[1])
        return csr_array((values, rows.ravel(), starts), shape=(len(rows), self.n_samples_fit_))


class KNeighborsClassifier(_KNeighbors, BaseClassifier):
    __doc__ = f"""Predict by a vote of the nearest training rows, found exactly.

    A drawn vote goes to the class with the nearer row. {_KNeighbors.__doc__}"""

    @unchanged_on_error
    def fit(self, X: Any, y: Any) -> Self:
        X = self._training_matrix(X)
        self.classes_, codes = as_classes(y, X.shape[0])
        return self._fit(X, codes)

    def predict_proba(self, X: Any) -> Array:
        """Each class's share of the vote. With X = None, for each training row when it is left out."""
        return self._answers(self._queries(X), self._tally, len(self.classes_))

    def predict(self, X: Any) -> Array:
        winners = self._answers(self._queries(X), self._decide).astype(np.intp)
        return self.classes_[winners]

    def _decide(self, found: Neighborhoods, shares: Array) -> Array:
        return elect(found.distances, self._targets[found.rows], shares, len(self.classes_))

    def _tally(self, found: Neighborhoods, shares: Array) -> Array:
        return tally(found.distances, self._targets[found.rows], shares, len(self.classes_))

    def _errors(self, decided: Array, targets: Array) -> Array:
        return decided != targets


class KNeighborsRegressor(_KNeighbors, BaseRegressor):
    __doc__ = f"Predict the mean of the nearest training rows, found exactly. {_KNeighbors.__doc__}"

    @unchanged_on_error
    def fit(self, X: Any, y: Any) -> Self:
        X = self._training_matrix(X)
        return self._fit(X, as_measurements(y, X.shape[0]))

    def predict(self, X: Any) -> Array:
        """With X = None, for each training row when it is left out."""
        return self._answers(self._queries(X), self._decide)

    def _decide(self, found: Neighborhoods, shares: Array) -> Array:
        return np.einsum("ij,ij->i", shares, self._targets[found.rows])

    def _errors(self, decided: Array, targets: Array) -> Array:
        return (decided - targets) ** 2
