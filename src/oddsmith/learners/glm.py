"""Poisson, gamma and Tweedie regression, certified to be at the optimum."""

import warnings
from typing import Any, Self

import numpy as np

from oddsmith.analysis.uncertainty.estimates import Estimates
from oddsmith.analysis.uncertainty.posterior import MOST_WEIGHTS, posterior_of
from oddsmith.core.families import Family, Gamma, Poisson, tweedie
from oddsmith.core.inputs import as_measurements, as_weights, draw_seed
from oddsmith.core.matrix.matrix import Matrix
from oddsmith.core.penalty import Penalty
from oddsmith.learners.linear import CertifiedModel, FitRows, written_out
from oddsmith.learners.protocol import BaseRegressor, unchanged_on_error, with_settings_of
from oddsmith.optimize.glm import GLM
from oddsmith.optimize.solve import Fit, solve
from oddsmith.support.errors import CollinearityWarning, DataError, OptionError
from oddsmith.support.types import CSR, Array
from oddsmith.tuning.strength import tune_C

_LARGEST_LOG = 300.0  # whose exponential can still be squared


class FamilyRegressor(CertifiedModel, BaseRegressor):
    """Minimises mean deviance / 2 + alpha · ((1 − l1_ratio) ‖w‖² / 2 + l1_ratio ‖w‖₁), as scikit-learn's does. Columns
    need no scaling, and the intercept is never penalised. `solver` and `verbose` are accepted and do nothing.

    Args:
        alpha: The penalty's strength. 0 is maximum likelihood; "auto" tunes it on validation deviance.
        l1_ratio: The share of the penalty that is L1.
        fit_intercept: Whether there is an intercept.
        tol: The fit ends when `gap_` is at most this.
        max_iter: The most steps of the solver.
        warm_start: Start from the last fit.
        random_state: Seeds the folds of `alpha="auto"`.

    Attributes:
        gap_: An upper bound on (objective − optimum) / objective.
        converged_: Whether `gap_` is at most `tol`. If not, `fit` warns.
        alpha_: The value of alpha that was used.
    """

    _penalty_setting = "alpha"

    def __init__(
        self,
        *,
        alpha: float | str = 1.0,
        l1_ratio: float = 0.0,
        fit_intercept: bool = True,
        tol: float = 1e-6,
        max_iter: int = 1000,
        warm_start: bool = False,
        random_state: Any = None,
        solver: Any = None,
        verbose: int = 0,
    ) -> None:
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.random_state = random_state
        self.solver = solver
        self.verbose = verbose

    def _family(self) -> Family:
        raise NotImplementedError

    @unchanged_on_error
    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        """`offset` is a fixed part of each row's score. For an exposure, pass its logarithm."""
        self._check_settings()
        resumes = self.warm_start and hasattr(self, "coef_")
        last = Fit(self._dense_coef()[:, None], np.array([self.intercept_])) if resumes else None
        X = self._training_matrix(X, check_finite=False)
        glm = self._glm(X, y, sample_weight, offset).glm
        start = last if last and len(last.weights) == X.shape[1] else None
        self._total_weight, self._l1_ratio = float(glm.rows.weights.sum()), self.l1_ratio
        with self._naming_faults(X):
            self.alpha_, start = self._tuned(glm) if self.alpha == "auto" else (float(self.alpha), start)
            fit = solve(glm, self._fitted_penalty(), tol=self.tol, max_iter=self.max_iter, start=start)
        self._posterior = None
        if self.alpha_ == 0 and fit.converged and fit.weights.size <= MOST_WEIGHTS:
            self._posterior = posterior_of(glm, np.zeros(X.shape[1]), fit).diagonal()
            fit = fit._replace(weights=self._posterior.coefficients[:-1], intercept=self._posterior.coefficients[-1])
        self._adopt(fit)
        return self

    def predict(self, X: Any, offset: Any = None) -> Array:
        """The mean label. With no `offset`, that is for one unit of exposure."""
        return self._family().inverse_link(self._offset_scores(X, offset))

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """D²: the share of the best constant's deviance that the model explains."""
        family, scores = self._family(), self._offset_scores(X, offset)
        kept, targets, weights, offsets = self._labels(len(scores), y, sample_weight, offset)
        constant = family.best_constant(targets, weights, offsets)
        null_scores = constant + (np.zeros(len(targets)) if offsets is None else offsets)
        residual, null = (float(weights @ family.deviance(each, targets)) for each in (scores[kept], null_scores))
        return 1 - residual / null if null else float(residual == 0)

    def summary(
        self,
        X: Any = None,
        y: Any = None,
        sample_weight: Any = None,
        offset: Any = None,
        *,
        errors: str | None = None,
        groups: Any = None,
    ) -> Estimates:
        """Standard errors that allow for overdispersion, z-tests and intervals; under a penalty, intervals alone.

        Args:
            X: The training rows again, with `y`, `sample_weight` and `offset`. The default errors of `alpha=0` need
                none.
            errors: "classical", "robust" (HC1) or "cluster". The default is "cluster" if there are `groups`, "robust"
                if an unpenalised fit's weights are not whole numbers, and otherwise "classical".
            groups: Each row's cluster.
        """
        link = self._family().link_name
        return self._summary(X, lambda X: self._glm(X, y, sample_weight, offset), errors, groups, link)

    def set_predict_request(self, **requests: bool | str | None) -> Self:
        return self._request("predict", requests)

    def _offset_scores(self, X: Any, offset: Any) -> Array:
        scores = self._scores(X)[:, 0]
        return scores if offset is None else scores + _as_offsets(offset, len(scores))

    def _labels(self, n_rows: int, y: Any, sample_weight: Any, offset: Any) -> tuple[Array, Array, Array, Array | None]:
        """Which rows have weight, and their targets, weights and offsets."""
        family, targets, weights = self._family(), as_measurements(y, n_rows), as_weights(sample_weight, n_rows)
        kept = weights > 0
        if (outside := kept & ~family.allows(targets)).any():
            raise DataError(
                f"The {family.name} family needs labels that are {family.domain}, but row {outside.argmax()} has "
                f"{targets[outside.argmax()]:g}. Mend or drop such rows, or choose another family."
            )
        rows = slice(None) if kept.all() else kept
        offsets = None if offset is None else _as_offsets(offset, n_rows, kept)[rows]
        if offsets is not None and family.link_name == "log" and (largest := np.abs(offsets).max()) > _LARGEST_LOG:
            raise DataError(
                f"An offset of size {largest:g} is too large for a log link. Pass the exposure's logarithm."
            )
        return kept, targets[rows], weights[rows], offsets

    def _glm(self, X: Array | CSR, y: Any, sample_weight: Any, offset: Any) -> FitRows:
        kept, targets, weights, offsets = self._labels(X.shape[0], y, sample_weight, offset)
        matrix = Matrix.of(X if kept.all() else X[kept])
        return FitRows(GLM.of(matrix, targets, weights, self._family(), 1, bool(self.fit_intercept), offsets), kept)

    def _tuned(self, glm: GLM) -> tuple[float, Fit | None]:
        rows = glm.rows
        if copies := written_out(rows.matrix.explicit(), np.arange(len(rows.targets)), rows.weights):
            _, originals, weights = copies
            glm = glm.on(rows.take(originals).with_weights(weights))
        C, start, _ = tune_C(glm, self.l1_ratio, draw_seed(self.random_state))
        return 1 / (C * self._total_weight), start

    def _fitted_penalty(self) -> Penalty:
        C = 1 / (self.alpha_ * self._total_weight) if self.alpha_ else np.inf
        return Penalty.uniform(self.n_features_in_, C, self._l1_ratio)

    def _check_settings(self) -> None:
        super()._check_settings()
        if self.alpha != "auto":
            self._require_number("alpha", 0, 1e100)
        self._require_number("l1_ratio", 0, 1)

    def _adopt(self, fit: Fit) -> None:
        self.coef_, self.intercept_ = fit.weights[:, 0].copy(), float(fit.intercept[0])
        self.n_iter_ = max(fit.n_iter, 1)
        self._adopt_certificate(fit)
        if not fit.unique:
            message = "The columns are collinear, so the coefficients are not unique. The predictions are."
            warnings.warn(message, CollinearityWarning, stacklevel=4)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = getattr(self, "power", 1) != 0
        return tags


def _as_offsets(offset: Any, n_rows: int, needed: Array | bool = True) -> Array:
    try:
        offsets = np.array(offset, np.float64)
    except (TypeError, ValueError) as error:
        raise DataError(f"offset must hold numbers ({error}).") from None
    if offsets.shape not in ((), (n_rows,)):
        raise DataError(f"offset has shape {offsets.shape}, but X has {n_rows} rows. Give one offset per row.")
    offsets = np.full(n_rows, offsets)
    if (unusable := needed & ~np.isfinite(offsets)).any():
        raise DataError(
            f"offset must be finite, but row {unusable.argmax()} has {offsets[unusable.argmax()]}. "
            "An exposure must be above 0 to have a logarithm: drop the rows that have none."
        )
    return offsets


class PoissonRegressor(FamilyRegressor):
    __doc__ = f"""Counts and rates, with a log link. Labels are 0 or more.

    {FamilyRegressor.__doc__}"""

    def _family(self) -> Family:
        return Poisson()


class GammaRegressor(FamilyRegressor):
    __doc__ = f"""Amounts above 0, with a log link.

    {FamilyRegressor.__doc__}"""

    def _family(self) -> Family:
        return Gamma()


class TweedieRegressor(FamilyRegressor):
    __doc__ = f"""Labels whose variance is a `power` of their mean.

    A power of 0 is least squares, 1 is Poisson and 2 is gamma. Those between 1 and 2 suit amounts that are often 0.
    `link` is "auto", or the one that it stands for: "identity" at power 0, and otherwise "log".

    {FamilyRegressor.__doc__}"""

    @with_settings_of(FamilyRegressor)
    def __init__(self, *, power: float = 0.0, link: str = "auto", **settings: Any) -> None:
        super().__init__(**settings)
        self.power = power
        self.link = link

    def _family(self) -> Family:
        return tweedie(self.power)

    def _check_settings(self) -> None:
        super()._check_settings()
        self._require_number("power", -np.inf)
        if self.link not in ("auto", own := self._family().link_name):
            raise OptionError(f"link={self.link!r} is not supported at power={self.power:g}. Use 'auto' or {own!r}.")
