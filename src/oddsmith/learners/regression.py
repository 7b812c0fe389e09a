"""Least squares, ridge, lasso and the elastic net, certified to be at the optimum."""

import warnings
from typing import Any, Self

import numpy as np

from oddsmith.analysis.estimates import Estimates, collinear_note
from oddsmith.analysis.inference import tabulate
from oddsmith.analysis.posterior import Posterior, regression_posterior
from oddsmith.core.errors import CollinearityWarning, ConvergenceWarning, DataError, OptionError, not_fitted
from oddsmith.core.inputs import as_measurements, as_weights, require_finite
from oddsmith.core.losses import Squared
from oddsmith.core.matrix import Matrix
from oddsmith.core.penalty import Penalty
from oddsmith.core.shards import LocalShards
from oddsmith.core.threads import serial_blas
from oddsmith.learners.linear import LinearRegressor
from oddsmith.optimize.dual_equations import DualEquations
from oddsmith.optimize.least_squares import LeastSquares, direct_method, least_squares
from oddsmith.optimize.normal_equations import NormalEquations
from oddsmith.tuning.ridge import LeaveOneOut, leave_one_out
from oddsmith.tuning.strength import tune_C


class LinearRegression(LinearRegressor):
    """Minimises Σ weight · (prediction − y)² / 2 + ((1 − l1_ratio) ‖w‖² / 2 + l1_ratio ‖w‖₁) / C.

    scikit-learn's `Ridge(alpha)` is `C=1 / alpha`. Its `Lasso(alpha)` and `ElasticNet(alpha)` average over the rows,
    so they are `C=1 / (alpha * n_rows)`. Columns need no scaling, and the intercept is never penalised. Where many
    weights fit equally well, the shortest are returned. `copy_X` and `n_jobs` are accepted and do nothing.

    Args:
        C: The inverse of the penalty's strength; by default there is no penalty. "auto" tunes it: ridge by exact
            leave-one-out error, and lasso, or a very large sparse ridge, on validation folds.
        l1_ratio: The share of the penalty that is L1: 0 is ridge and 1 is lasso.
        tol: The fit ends when `gap_` is at most this.
        random_state: Seeds the folds, if there are any.

    Attributes:
        gap_: An upper bound on (objective − optimum) / objective.
        converged_: Whether `gap_` is at most `tol`. If not, `fit` warns.
        C_: The value of C that was used.
        leave_one_out_: The `strengths` (1 / C) that were tried and their mean squared `errors`, or None.
    """

    def __init__(
        self,
        *,
        C: float | str = np.inf,
        l1_ratio: float = 0.0,
        tol: float = 1e-6,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        random_state: Any = None,
        copy_X: bool = True,
        n_jobs: int | None = None,
    ) -> None:
        self.C = C
        self.l1_ratio = l1_ratio
        self.tol = tol
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.random_state = random_state
        self.copy_X = copy_X
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self._check_settings()
        X = self._training_matrix(X, check_finite=False)
        matrix = Matrix.of(X)
        shards = LocalShards.split(matrix, as_measurements(y, matrix.n_rows), as_weights(sample_weight, matrix.n_rows))
        self.leave_one_out_: LeaveOneOut | None = None
        try:
            self.C_ = self._tuned(shards, matrix) if self.C == "auto" else float(self.C)
            penalty = Penalty.uniform(matrix.n_terms, self.C_, self.l1_ratio)
            found = least_squares(
                shards, penalty, intercept=bool(self.fit_intercept), tol=self.tol, max_iter=self.max_iter
            )
        except DataError:
            require_finite(X)  # the first pass noticed; this says where
            raise
        self._adopt(found)
        return self

    def summary(self) -> Estimates:
        """Standard errors, t-tests and intervals; under ridge, intervals from the posterior. `fit` gets them free."""
        if not hasattr(self, "coef_"):
            raise not_fitted(self)
        if self._posterior is None:
            raise OptionError(
                "There are no standard errors for a fit with an L1 penalty, more columns than rows, or thousands of "
                "sparse columns. Choose the columns on other rows, and fit those alone with no penalty."
            )
        return tabulate(self._posterior, self._term_names(), (), intercept=bool(self.fit_intercept))

    def _check_settings(self) -> None:
        if self.C != "auto":
            self._require_number("C", 0, above=True)
        self._require_number("l1_ratio", 0, 1)
        self._require_number("tol", 0)
        self._require_number("max_iter", 0, whole=True)
        self._require_choice("fit_intercept", (True, False))
        if self.l1_ratio and np.inf == self.C:
            raise OptionError(
                f"l1_ratio={self.l1_ratio} needs a penalty, but C=inf is none. Set C to a number or 'auto'."
            )

    def _tuned(self, shards: LocalShards, matrix: Matrix) -> float:
        intercept = bool(self.fit_intercept)
        method = None if self.l1_ratio else direct_method(shards, matrix.n_terms, needed=False)
        if method is None:
            rows = shards.gather()
            return tune_C(
                matrix, rows.targets, rows.weights, Squared(), 1, self.l1_ratio, intercept, self.random_state
            )[0]
        if method is DualEquations:
            self.leave_one_out_ = leave_one_out(DualEquations(shards, intercept))
        else:
            with serial_blas():
                self.leave_one_out_ = leave_one_out(NormalEquations(shards, np.zeros(matrix.n_terms), intercept))
        return 1 / self.leave_one_out_.best

    def _term_names(self) -> list[str]:
        return list(getattr(self, "feature_names_in_", ())) or [f"x{column}" for column in range(self.n_features_in_)]

    def _adopt(self, found: LeastSquares) -> None:
        fit = found.fit
        self.coef_, self.intercept_ = fit.weights[:, 0], float(fit.intercept[0])
        self.objective_, self.gap_, self.converged_, self.n_iter_ = fit.objective, fit.gap, fit.converged, fit.n_iter
        self._posterior: Posterior | None = found.normal and regression_posterior(*found.normal).diagonal()
        if not fit.converged:
            remedy = "Raise max_iter." if fit.n_iter >= self.max_iter else "Rounding allows no more: raise tol."
            message = f"The fit is certified only to a gap of {fit.gap:.2g}, not to tol={self.tol:g}. {remedy}"
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        if not fit.unique:
            names = np.array(self._term_names())
            involved = names if self._posterior is None else names[self._posterior.undetermined[:-1, 0]]
            message = f"{collinear_note(involved.tolist())} These are the shortest that fit best."
            warnings.warn(message, CollinearityWarning, stacklevel=3)
