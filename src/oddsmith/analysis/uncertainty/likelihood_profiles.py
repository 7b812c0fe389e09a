"""Intervals and tests for Firth's estimates, from the profile of the penalised likelihood (Heinze and Schemper, 2002).

Near separation the likelihood is lopsided, so an estimate ± 2 standard errors would mislead.
"""

from itertools import islice

import numpy as np

from oddsmith.analysis.uncertainty.posterior import Posterior, by_class, deviance_statistics
from oddsmith.optimize.firth import MOST_STEPS, Firth, Point, Step
from oddsmith.support.types import Array

_AFFORDABLE = 3e8  # rows × parameters³
_SETTLED = 1e-9  # twice what another step would gain, most of which is allowed for
_MOST_TRIALS = 50


class Profiles:
    """Distances are in standard errors from the estimate, along a `unit` row of the posterior's root."""

    def __init__(self, objective: Firth, best: Point) -> None:
        self.objective, self.best = objective, best
        self.root = np.linalg.inv(best.triangle).T

    @property
    def affordable(self) -> bool:
        return self.objective.n_rows * len(self.root) ** 3 <= _AFFORDABLE

    def posterior(self, intercept: bool) -> Posterior:
        objective, parameters = self.objective, self.best.parameters
        n_free, (combinations, null) = objective.n_free, objective.combinations
        return Posterior(
            by_class(parameters, n_free, combinations.__matmul__),
            by_class(self.root, n_free, combinations.__matmul__),
            by_class(np.kron(np.eye(n_free), null), n_free, np.asarray),
            deviance_statistics(self.best.loss, objective.class_weights, len(parameters), intercept),
        )

    def rise(self, unit: Array, distance: float) -> float:
        """The square root of the likelihood-ratio statistic."""
        return self._lowest(self.best.parameters + distance * self.root @ unit, unit)[0]

    def reach(self, unit: Array, rise: float) -> float:
        """The distance at which the profile has risen by `rise`, by Newton's method inside a bracket."""
        direction, inside, outside = self.root @ unit, 0.0, np.inf
        parameters, reached, distance = self.best.parameters, 0.0, rise
        for _ in range(_MOST_TRIALS):
            risen, step = self._lowest(parameters + (distance - reached) * direction, unit, aim=rise)
            inside, outside = (distance, outside) if risen < rise else (inside, distance)
            guess = np.nan
            if step:
                parameters, reached = step.point.parameters + step.change, distance
                slope = (step.point.gradient + step.point.metric @ step.change) @ direction
                guess = distance + (rise - risen) * risen / max(float(slope), 1e-12)
            if abs(risen - rise) < 1e-4:
                return guess
            distance = min(guess if inside < guess < outside else (inside + outside) / 2, 2 * distance)
        return np.nan

    def _lowest(self, start: Array, unit: Array, aim: float | None = None) -> tuple[float, Step | None]:
        """The least rise that is as far along `unit` as `start`. It may be rough while it is far from an `aim`."""
        risen, step = np.inf, None
        for step in islice(self.objective.steps(start, self.best.triangle @ unit), MOST_STEPS):
            risen = float(np.sqrt(max(2 * (step.value - self.best.value) - step.gap, 0.0)))
            leeway = 0.0 if aim is None else min(abs(risen - aim), 0.1)
            if step.gap <= max(_SETTLED, leeway**2 / 10):
                break
        return risen, step
