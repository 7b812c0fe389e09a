"""What linear models share: predicting from `coef_` and `intercept_`, and reporting a certificate."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

import numpy as np

from oddsmith.analysis.uncertainty.estimates import Estimates
from oddsmith.analysis.uncertainty.inference import tabulate
from oddsmith.analysis.uncertainty.posterior import MOST_WEIGHTS, Posterior, posterior_of
from oddsmith.core.inputs import as_weights, is_sparse, require_finite
from oddsmith.core.matrix.matrix import Matrix
from oddsmith.core.penalty import Penalty
from oddsmith.learners.protocol import BaseRegressor, Estimator, ScoringClassifier
from oddsmith.optimize.existence import NoOptimum
from oddsmith.optimize.glm import GLM
from oddsmith.optimize.objective import Objective
from oddsmith.optimize.solve import Fit
from oddsmith.support.errors import ConvergenceWarning, DataError, OptionError, SeparationError, not_fitted
from oddsmith.support.types import CSR, Array

_FEW_ENTRIES = 2**14  # up to which a plain product is quicker than one by tiles
_WRITTEN_ENTRIES, _LEAST_ROW_SIZE = 2**21, 16  # a narrow row still has its label, weight and scores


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


class FitRows(NamedTuple):
    """A fit's problem, and how its rows relate to those that the user gave."""

    glm: GLM
    kept: Array  # a mask or the numbers of the given rows that have weight
    class_factors: Array | None = None  # by which `class_weight` has multiplied the weights of each class


class CertifiedModel(LinearModel):
    """A model that `solve` fits: it reports a gap, and has standard errors."""

    tol: float
    max_iter: int
    fit_intercept: bool
    _posterior: Posterior | None = None  # if `fit` found it
    _total_weight = 1.0  # by which `objective_` is divided, if it is a mean
    _penalty_setting = "C"  # as messages name it

    def _check_settings(self) -> None:
        self._require_number("tol", 0)
        self._require_number("max_iter", 0, whole=True)
        self._require_choice("fit_intercept", (True, False))

    def _adopt_certificate(self, fit: Fit) -> None:
        self.objective_, self.gap_, self.converged_ = fit.objective / self._total_weight, fit.gap, fit.converged
        if not fit.converged:
            if fit.n_iter >= self.max_iter:
                remedy = "Raise max_iter."
            else:
                remedy = (
                    f"Rounding allows no more: raise tol, strengthen the penalty ({self._penalty_setting}), "
                    "or subtract a huge offset from its column."
                )
            message = f"The fit is certified only to a gap of {fit.gap:.2g}, not to tol={self.tol:g}. {remedy}"
            warnings.warn(message, ConvergenceWarning, stacklevel=5)

    def _term_names(self) -> list[str]:
        return list(getattr(self, "feature_names_in_", ())) or [f"x{column}" for column in range(self.n_features_in_)]

    @contextmanager
    def _naming_faults(self, X: Array | CSR | None) -> Iterator[None]:
        """Say in which of the user's rows or columns a solver's error lies. X is None if it is not in this process."""
        try:
            yield
        except DataError:
            if X is not None:
                require_finite(X)  # the solver's first pass noticed; this says where
            raise
        except NoOptimum as error:
            names = getattr(self, "feature_names_in_", np.arange(self.n_features_in_))[list(error.columns)]
            cause = error.cause(f"column{'s' * (len(names) > 1)} {', '.join(map(repr, names.tolist()))}")
            raise SeparationError(
                f"No optimum exists: {cause}, so unpenalised weights would grow for ever. "
                f"Use a penalty ({self._penalty_setting}), or drop those columns or rows.",
                error.columns,
            ) from None

    def _fitted_penalty(self) -> Penalty:
        """The last fit's penalty, as it is added to the sum of the rows' losses."""
        raise NotImplementedError

    def _summary(
        self, X: Any, glm_on: Callable[[Array | CSR], FitRows], errors: str | None, groups: Any, link: str = ""
    ) -> Estimates:
        """The table of weights. `glm_on` poses the fit's problem on X, where the errors need the rows again."""
        if not hasattr(self, "coef_"):
            raise not_fitted(self)
        posterior = self._posterior
        if posterior is None or groups is not None or errors not in (None, posterior.errors):
            posterior = self._posterior_on(X, glm_on, errors or (None if groups is None else "cluster"), groups)
        classes = [str(label) for label in getattr(self, "classes_", ())]
        return tabulate(posterior, self._term_names(), classes, intercept=bool(self.fit_intercept), link=link)

    def _posterior_on(
        self, X: Any, glm_on: Callable[[Array | CSR], FitRows], errors: str | None, groups: Any
    ) -> Posterior:
        fit, penalty = Fit(np.atleast_2d(self._dense_coef()).T, np.atleast_1d(self.intercept_)), self._fitted_penalty()
        if penalty.l1.any() or fit.weights.size > MOST_WEIGHTS or not self.converged_:
            raise OptionError(
                f"Standard errors need a converged fit, with no L1 penalty and at most {MOST_WEIGHTS:,} weights. "
                "Choose fewer columns on other rows, and fit those alone."
            )
        if X is None:
            raise OptionError(
                "A fit keeps no rows, and these standard errors need them again: call summary(X, y), "
                "with whatever else fit was given."
            )
        X = self._fitted_matrix(X)
        glm, kept, class_factors = glm_on(X)
        if not self._was_fitted_on(glm, fit, penalty):
            raise DataError("These are not the rows of the fit. Pass summary all that fit was given.")
        codes = None if groups is None else _group_codes(groups, X.shape[0])[kept]
        return posterior_of(glm, penalty.l2, fit, self.tol, errors, codes, class_factors)

    def _was_fitted_on(self, glm: GLM, fit: Fit, penalty: Penalty) -> bool:
        if glm.n_outputs != fit.weights.shape[1]:
            return False
        objective = Objective(glm, penalty.l2)
        value = objective.at(objective.point_of(fit.weights, fit.intercept)).value
        rounding = 1e-12 * objective.at(objective.best_constant()).value
        return bool(
            np.isclose(value, self.objective_ * self._total_weight, rtol=max(2 * self.tol, 1e-6), atol=rounding)
        )


def _group_codes(groups: Any, n_rows: int) -> Array:
    groups = np.asarray(groups)
    if groups.shape != (n_rows,):
        raise DataError(f"groups has shape {groups.shape}, but X has {n_rows} rows. Give one group per row.")
    try:
        distinct, codes = np.unique(groups, return_inverse=True)
        if (distinct == distinct).all() and distinct[0] is not None:
            return codes
    except TypeError:
        pass
    raise DataError("groups has missing values, or mixes kinds of value. Give every row a group.")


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
