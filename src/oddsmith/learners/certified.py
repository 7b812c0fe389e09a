"""What the linear models with a certificate have in common."""

import warnings

from oddsmith.learners.linear import LinearModel
from oddsmith.optimize.solve import Fit
from oddsmith.support.errors import ConvergenceWarning

_ROUNDING_REMEDY = "Rounding allows no more: raise tol, lower C, or subtract a huge offset from its column."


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
