"""What linear models share: predicting from `coef_` and `intercept_`, and reporting a certificate."""

import warnings
from typing import Any, Self

import numpy as np

from oddsmith.core.inputs import as_weights, is_sparse, require_finite
from oddsmith.core.matrix.matrix import Matrix
from oddsmith.learners.protocol import BaseRegressor, Estimator, ScoringClassifier
from oddsmith.optimize.solve import Fit
from oddsmith.support.errors import ConvergenceWarning, DataError, not_fitted
from oddsmith.support.types import CSR, Array

_FEW_ENTRIES = 2**14
_WRITTEN_ENTRIES, _LEAST_ROW_SIZE = 2**21, 16  # a narrow row still has its label, weight and scores
_ROUNDING_REMEDY = "Rounding allows no more: raise tol, lower C, or subtract a huge offset from its column."


class LinearModel(Estimator):
    coef_: Array
    intercept_: Any

    @np.errstate(all="ignore")
    def _scores(self, X: Any) -> Array:
        """A column of scores per row of `coef_`."""
        X = self._fitted_matrix(X, check_finite=False)
        coef = self.coef_ if type(self.coef_) is np.ndarray else self._dense_coef()
        weights = coef.T if coef.ndim == 2 else coef[:, None]
        if len(weights) != X.shape[1]:  # as when set by hand; the sparse kernels check no bounds
            raise DataError(f"coef_ has {len(weights)} weights per output, but X has {X.shape[1]} columns. Fit again.")
        few = type(X) is np.ndarray and X.size <= _FEW_ENTRIES
        scores = np.dot(X, weights) if few else Matrix.of(X).product(weights)
        if not all_finite(scores):
            require_finite(X)
        scores += self.intercept_
        return scores

    def _dense_coef(self) -> Array:
        if not hasattr(self, "coef_"):
            raise not_fitted(self)
        coef: Any = self.coef_
        return coef.toarray() if is_sparse(coef) else np.asarray(coef)


def all_finite(values: Array) -> bool:
    flat = values.ravel()
    return bool(flat.dot(flat) < np.inf or np.isfinite(flat).all())


class LinearClassifier(LinearModel, ScoringClassifier):
    def sparsify(self) -> Self:
        """Keep `coef_` as a sparse matrix, which makes a pickle smaller if most weights are 0."""
        from scipy.sparse import csr_array

        self.coef_ = csr_array(self._dense_coef())
        return self

    def densify(self) -> Self:
        self.coef_ = self._dense_coef()
        return self


class LinearRegressor(LinearModel, BaseRegressor):
    def predict(self, X: Any) -> Array:
        return self._scores(X)[:, 0]


class CertifiedModel(LinearModel):
    C: float | str
    tol: float
    max_iter: int

    def _check_settings(self) -> None:
        if self.C != "auto":
            self._require_number("C", 0, above=True)
        self._require_number("tol", 0)
        self._require_number("max_iter", 0, whole=True)
        self._require_choice("fit_intercept", (True, False))

    def _adopt_certificate(self, fit: Fit) -> None:
        self.objective_, self.gap_, self.converged_ = fit.objective, fit.gap, fit.converged
        if not fit.converged:
            out_of_steps = fit.n_iter >= self.max_iter
            remedy = "Raise max_iter." if out_of_steps else _ROUNDING_REMEDY
            message = f"The fit is certified only to a gap of {fit.gap:.2g}, not to tol={self.tol:g}. {remedy}"
            warnings.warn(message, ConvergenceWarning, stacklevel=5)

    def _term_names(self) -> list[str]:
        return list(getattr(self, "feature_names_in_", ())) or [f"x{column}" for column in range(self.n_features_in_)]


def written_out(X: Array | CSR, y: Any, sample_weight: Any) -> tuple[Array | CSR, Any, Any] | None:
    """X, y and weights with each count of rows as that many rows, so that validation holds out one at a time.

    Where that would take too much room, each copy stands for several. None unless the weights are counts above 1.
    """
    counts = as_weights(sample_weight, X.shape[0])
    if (counts != np.rint(counts)).any():
        return None
    row_size = max(X.size / X.shape[0], _LEAST_ROW_SIZE)
    copies = np.ceil(counts / np.ceil(counts.sum() * row_size / _WRITTEN_ENTRIES)).astype(np.intp)
    if copies.max() <= 1:
        return None
    rows = np.repeat(np.arange(len(copies)), copies)
    return X[rows], np.ravel(y)[rows], counts[rows] / copies[rows]
