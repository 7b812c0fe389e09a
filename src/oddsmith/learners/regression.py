"""Least squares, ridge, lasso and the elastic net, certified to be at the optimum."""

import warnings
from typing import Any, Self

import numpy as np

from oddsmith.analysis.uncertainty.estimates import Estimates, collinear_note
from oddsmith.analysis.uncertainty.posterior import posterior_of
from oddsmith.core.families import Squared
from oddsmith.core.inputs import as_weights, draw_seed, regression_rows
from oddsmith.core.matrix.matrix import Matrix
from oddsmith.core.penalty import Penalty
from oddsmith.learners.linear import CertifiedModel, FitRows, LinearRegressor, written_out
from oddsmith.learners.protocol import unchanged_on_error
from oddsmith.optimize.glm import GLM
from oddsmith.optimize.solve import Fit, solve
from oddsmith.support.errors import CollinearityWarning, OptionError
from oddsmith.support.types import CSR, Array
from oddsmith.tuning.strength import Tuned, tune_C


class LinearRegression(CertifiedModel, LinearRegressor):
    """Minimises Σ weight · (prediction − y)² / 2 + ((1 − l1_ratio) ‖w‖² / 2 + l1_ratio ‖w‖₁) / C.

    scikit-learn's `Ridge(alpha)` is `C=1 / alpha`. Its `Lasso(alpha)` and `ElasticNet(alpha)` average over the rows,
    so they are `C=1 / (alpha * n_rows)`. Columns need no scaling, and the intercept is never penalised. Where many
    weights fit equally well, the shortest are returned. `copy_X` and `n_jobs` are accepted and do nothing.

    Args:
        C: The inverse of the penalty's strength; by default there is no penalty. "auto" tunes it: ridge by exact
            leave-one-out error, and lasso, or a very large sparse ridge, on validation folds.
        l1_ratio: The share of the penalty that is L1: 0 is ridge and 1 is lasso.
        tol: The fit ends when `gap_` is at most this.
        fit_intercept: Whether there is an intercept.
        max_iter: The most steps of an iterative solver.
        random_state: Seeds the folds, if there are any.

    Attributes:
        gap_: An upper bound on (objective − optimum) / objective, with any collinear columns taken to be exactly so.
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

    @property
    def penalty(self) -> str | None:
        """The penalty's name in scikit-learn, by which `SelectFromModel` knows a lasso."""
        return None if np.inf == self.C else {0.0: "l2", 1.0: "l1"}.get(self.l1_ratio, "elasticnet")

    @unchanged_on_error
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self._check_settings()
        X = self._training_matrix(X, check_finite=False)
        glm, n_terms = self._glm(X, y, sample_weight), X.shape[1]
        with self._naming_faults(X):
            if self.C == "auto":
                copies = written_out(X, y, sample_weight)
                tuned = tune_C(self._glm(*copies) if copies else glm, self.l1_ratio, draw_seed(self.random_state))
            else:
                tuned = Tuned(float(self.C))
            self.C_, self.leave_one_out_ = tuned.C, tuned.leave_one_out
            penalty = Penalty.uniform(n_terms, self.C_, self.l1_ratio)
            fit = solve(glm, penalty, tol=self.tol, max_iter=self.max_iter, start=tuned.start)
        self._posterior = fit.normal and posterior_of(glm, penalty.l2, fit).diagonal()
        self._adopt(fit)
        return self

    def summary(
        self, X: Any = None, y: Any = None, sample_weight: Any = None, *, errors: str | None = None, groups: Any = None
    ) -> Estimates:
        """Standard errors, tests and intervals; under ridge, intervals from the posterior.

        Args:
            X: The training rows again, with `y` and `sample_weight`. The default errors need none, unless X has more
                columns than rows, or is large and sparse.
            errors: "classical", "robust" (HC1) or "cluster". The default is "cluster" if there are `groups`, "robust"
                if an unpenalised fit's weights are not whole numbers, and otherwise "classical".
            groups: Each row's cluster.
        """

        def glm_on(X: Array | CSR) -> FitRows:
            return FitRows(self._glm(X, y, sample_weight), as_weights(sample_weight, X.shape[0]) > 0)

        return self._summary(X, glm_on, errors, groups)

    def _fitted_penalty(self) -> Penalty:
        return Penalty.uniform(self.n_features_in_, self.C_, self.l1_ratio)

    def _glm(self, X: Array | CSR, y: Any, sample_weight: Any) -> GLM:
        X, targets, weights = regression_rows(X, y, sample_weight)
        return GLM.of(Matrix.of(X), targets, weights, Squared(), intercept=bool(self.fit_intercept))

    def _check_settings(self) -> None:
        super()._check_settings()
        if self.C != "auto":
            self._require_number("C", 0, above=True)
        if self.l1_ratio and np.inf == self.C:
            raise OptionError(
                f"l1_ratio={self.l1_ratio} needs a penalty, but C=inf is none. Set C to a number or 'auto'."
            )
        self._require_number("l1_ratio", 0, 1)

    def _adopt(self, fit: Fit) -> None:
        self.coef_, self.intercept_ = fit.weights[:, 0], float(fit.intercept[0])
        self.n_iter_ = max(fit.n_iter, 1)
        self._adopt_certificate(fit)
        if not fit.unique:
            names = np.array(self._term_names())
            involved = names if fit.collinear is None else names[fit.collinear]
            message = f"{collinear_note(involved.tolist())} These are the shortest that fit best."
            warnings.warn(message, CollinearityWarning, stacklevel=4)
