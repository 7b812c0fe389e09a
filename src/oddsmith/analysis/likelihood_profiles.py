"""Intervals and tests for Firth's estimates, from the profile of the penalised likelihood (Heinze and Schemper, 2002).

Near separation the likelihood is lopsided, so an estimate ± 2 standard errors would mislead.
"""

import numpy as np

from oddsmith.analysis.posterior import Posterior, by_class, deviance_statistics
from oddsmith.core.types import Array
from oddsmith.optimize.firth import Firth, Point

_AFFORDABLE = 3e8  # rows × parameters³
_SETTLED = 1e-11
_MOST_TRIALS = 50


class Profiles:
    """Distances are in standard errors from the estimate, along a `unit` row of the posterior's root."""

    def __init__(self, objective: Firth, best: Point) -> None:
        self.objective, self.best = objective, best
        self.triangle = np.linalg.cholesky(best.information)
        self.root = np.linalg.inv(self.triangle).T

    @property
    def affordable(self) -> bool:
        return len(self.objective.rows) * len(self.root) ** 3 <= _AFFORDABLE

    def posterior(self, intercept: bool) -> Posterior:
        objective, parameters = self.objective, self.best.parameters
        n_free, (combinations, null) = objective.n_free, objective.combinations
        class_weights = np.bincount(objective.codes, objective.weights, n_free + 1)
        return Posterior(
            by_class(parameters, n_free, combinations.__matmul__),
            by_class(self.root, n_free, combinations.__matmul__),
            by_class(np.kron(np.eye(n_free), null), n_free, np.asarray),
            deviance_statistics(objective.loss(parameters), class_weights, len(parameters), intercept),
        )

    def rise(self, unit: Array, distance: float) -> float:
        """The square root of the likelihood-ratio statistic."""
        direction, held = self._line(unit)
        return self._rise(
            self.objective.lowest(self.best.parameters + distance * direction, held, _SETTLED).state.value
        )

    def reach(self, unit: Array, rise: float) -> float:
        """The distance at which the profile has risen by `rise`, by Newton's method inside a bracket."""
        direction, held = self._line(unit)
        inside, outside = 0.0, np.inf
        parameters, reached, distance = self.best.parameters, 0.0, rise
        for _ in range(_MOST_TRIALS):
            point = self.objective.lowest(parameters + (distance - reached) * direction, held, _SETTLED).state.point
            risen = self._rise(point.value)
            inside, outside = (distance, outside) if risen < rise else (inside, distance)
            guess = np.nan
            if np.isfinite(risen):
                parameters, reached = point.parameters, distance
                guess = distance + (rise - risen) * risen / max(float(point.gradient @ direction), 1e-12)
            if abs(risen - rise) < 1e-5:
                return guess
            distance = (
                min(guess, 2 * distance) if inside < guess < outside else min((inside + outside) / 2, 2 * distance)
            )
        return np.nan

    def _line(self, unit: Array) -> tuple[Array, Array]:
        return self.root @ unit, self.triangle @ unit

    def _rise(self, value: float) -> float:
        return float(np.sqrt(2 * max(value - self.best.value, 0.0)))
