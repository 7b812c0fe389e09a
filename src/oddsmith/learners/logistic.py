"""Logistic and softmax regression, certified to be at the optimum."""

import sys
import warnings
from typing import Any, Self

import numpy as np

from oddsmith.analysis.uncertainty.estimates import Estimates
from oddsmith.analysis.uncertainty.posterior import MOST_WEIGHTS, posterior_of
from oddsmith.core.families import Family, family_for
from oddsmith.core.inputs import as_weights, classification_rows, draw_seed
from oddsmith.core.matrix.matrix import Matrix
from oddsmith.core.penalty import Penalty
from oddsmith.core.probabilities import outputs_for
from oddsmith.learners.linear import CertifiedModel, FitRows, LinearClassifier, written_out
from oddsmith.learners.protocol import ProbabilisticClassifier, unchanged_on_error
from oddsmith.optimize.glm import GLM
from oddsmith.optimize.solve import Fit, solve
from oddsmith.support.errors import CollinearityWarning, OptionError
from oddsmith.support.types import CSR, Array
from oddsmith.tuning.strength import tune_C

_TUNING_ROWS = 100_000  # of a Dask array


class LogisticRegression(CertifiedModel, LinearClassifier, ProbabilisticClassifier):
    """Minimises Σ weight · log loss + ((1 − l1_ratio) ‖w‖² / 2 + l1_ratio ‖w‖₁) / C, as scikit-learn's does.

    Columns need no scaling and there is no solver to choose: `solver`, `dual`, `n_jobs`, `intercept_scaling` and
    `verbose` are accepted and do nothing. The intercept is never penalised.

    Args:
        C: The inverse of the penalty's strength. `np.inf` is maximum likelihood; "auto" tunes it on validation log
            loss.
        l1_ratio: The share of the penalty that is L1.
        tol: The fit ends when `gap_` is at most this.
        fit_intercept: Whether there is an intercept.
        max_iter: The most steps of the solver.
        class_weight: "balanced", or a weight for each label. It shifts the log odds, so that probabilities no longer
            match the classes' frequencies.
        warm_start: Start from the last fit.
        random_state: Seeds the folds of `C="auto"`.
        penalty: scikit-learn's older spelling: "l2", "l1", "elasticnet" or None.

    Attributes:
        gap_: An upper bound on (objective − optimum) / objective.
        converged_: Whether `gap_` is at most `tol`. If not, `fit` warns.
        C_: The value of C that was used.
    """

    def __init__(
        self,
        penalty: str | None = "elasticnet",
        *,
        C: float | str = 1.0,
        l1_ratio: float | None = 0.0,
        tol: float = 1e-6,
        fit_intercept: bool = True,
        class_weight: Any = None,
        max_iter: int = 1000,
        warm_start: bool = False,
        random_state: Any = None,
        solver: Any = None,
        dual: bool = False,
        n_jobs: int | None = None,
        intercept_scaling: float = 1.0,
        verbose: int = 0,
    ) -> None:
        self.penalty = penalty
        self.C = C
        self.l1_ratio = l1_ratio
        self.tol = tol
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.random_state = random_state
        self.solver = solver
        self.dual = dual
        self.n_jobs = n_jobs
        self.intercept_scaling = intercept_scaling
        self.verbose = verbose

    @unchanged_on_error
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self._check_settings()
        last = Fit(self._dense_coef().T, self.intercept_) if self.warm_start and hasattr(self, "coef_") else None
        if rows := self._cluster_rows(X, y, sample_weight):
            classes, class_factors = rows.classes, rows.class_factors
            glm = GLM(rows.shards, *self._scoring(classes))
        else:
            X = self._training_matrix(X, check_finite=False)
            classes, (glm, _, class_factors) = self._glm(X, y, sample_weight)
        l1_ratio = {"l1": 1.0, "l2": 0.0}.get(self.penalty or "l2", self.l1_ratio or 0.0)
        start = last if last and last.weights.shape == (X.shape[1], glm.n_outputs) else None
        with self._naming_faults(None if rows else X):
            if self.C == "auto" and self.penalty is not None:
                other_rows = rows.sample(_TUNING_ROWS) if rows else written_out(X, y, sample_weight)
                tuning = self._glm(*other_rows)[1].glm if other_rows else glm
                C, start, _ = tune_C(tuning, l1_ratio, draw_seed(self.random_state))
            else:
                C = np.inf if self.penalty is None else float(self.C)
            penalty = Penalty.uniform(X.shape[1], C, l1_ratio)
            fit = solve(glm, penalty, tol=self.tol, max_iter=self.max_iter, start=start)
        self.classes_, self.C_ = classes, C
        self._l1_ratio, self._posterior = l1_ratio, None
        if np.inf == C and fit.converged and fit.weights.size <= MOST_WEIGHTS:
            self._posterior = posterior_of(glm, penalty.l2, fit, class_factors=class_factors)
            fit = fit._replace(weights=self._posterior.coefficients[:-1], intercept=self._posterior.coefficients[-1])
        self._adopt(fit)
        return self

    def summary(
        self, X: Any = None, y: Any = None, sample_weight: Any = None, *, errors: str | None = None, groups: Any = None
    ) -> Estimates:
        """Standard errors, z-tests, intervals and deviance; under an L2 penalty, Laplace intervals and no tests.

        Args:
            X: The training rows again, with `y` and `sample_weight`. The default errors of `C=np.inf` need none.
            errors: "classical", "robust" (HC1) or "cluster". The default is "cluster" if there are `groups`, "robust"
                if an unpenalised fit's weights are not whole numbers, and otherwise "classical".
            groups: Each row's cluster.
        """
        return self._summary(X, lambda X: self._glm(X, y, sample_weight)[1], errors, groups)

    def _fitted_penalty(self) -> Penalty:
        return Penalty.uniform(self.n_features_in_, self.C_, self._l1_ratio)

    def _glm(self, X: Array | CSR, y: Any, sample_weight: Any) -> tuple[Array, FitRows]:
        row_numbers = np.arange(X.shape[0])  # stand in for X, to learn which rows are kept
        classes, (kept, targets, weights) = classification_rows(row_numbers, y, sample_weight, self.class_weight)
        glm = GLM.of(Matrix.of(X if len(kept) == X.shape[0] else X[kept]), targets, weights, *self._scoring(classes))
        if self.class_weight is None:
            return classes, FitRows(glm, kept)
        factors = np.empty(len(classes))
        factors[targets.astype(np.intp)] = weights / as_weights(sample_weight, X.shape[0])[kept]
        return classes, FitRows(glm, kept, factors)

    def _scoring(self, classes: Array) -> tuple[Family, int, bool]:
        return family_for(len(classes)), outputs_for(len(classes)), bool(self.fit_intercept)

    def _cluster_rows(self, X: Any, y: Any, sample_weight: Any) -> Any:
        """None unless X is a Dask array and a client is open. Without one, the array is computed in memory."""
        if not (type(X).__module__.startswith("dask.array") and "distributed" in sys.modules):
            return None
        from oddsmith.learners.dask_arrays import ClusterRows
        from oddsmith.support.cluster import current_client

        if (client := current_client()) is None:
            return None
        rows = ClusterRows(client, X, y, sample_weight, self.class_weight)
        self._training_matrix(np.zeros((1, X.shape[1])))  # records the width, without computing X
        return rows

    def _check_settings(self) -> None:
        super()._check_settings()
        if self.C != "auto":
            self._require_number("C", 0, above=True)
        if self.l1_ratio is not None:  # older scripts pass None
            self._require_number("l1_ratio", 0, 1)
        self._require_choice("penalty", ("l1", "l2", "elasticnet", None, "deprecated"))
        if self.l1_ratio and self.penalty in ("l1", "l2", None) and (self.penalty, self.l1_ratio) != ("l1", 1):
            raise OptionError(f"penalty={self.penalty!r} contradicts l1_ratio={self.l1_ratio}. Set l1_ratio alone.")

    def _adopt(self, fit: Fit) -> None:
        self.coef_ = np.ascontiguousarray(fit.weights.T)
        self.intercept_ = fit.intercept.copy()
        if len(fit.intercept) > 1:  # softmax ignores what all the intercepts share
            self.intercept_ -= fit.intercept.mean()
        self.n_iter_ = np.array([fit.n_iter])
        self._adopt_certificate(fit)
        if not fit.unique:
            message = "The columns are collinear, so the coefficients are not unique. The probabilities are."
            warnings.warn(message, CollinearityWarning, stacklevel=4)
