"""The table of estimates, standard errors, tests and intervals."""

import math
from collections.abc import Sequence
from itertools import compress, islice

import numpy as np

from oddsmith.analysis.uncertainty.estimates import NORMAL_REACH, Estimates
from oddsmith.analysis.uncertainty.posterior import Posterior, by_class, deviance_statistics
from oddsmith.optimize.firth import MOST_STEPS, Firth, FirthPoint, FirthStep
from oddsmith.support.types import Array

_AFFORDABLE = 3e8  # rows × parameters³
_SETTLED = 1e-9  # twice what another step would gain, most of which is allowed for
_MOST_TRIALS = 50
_METHODS = {"classical": "wald", "robust": "robust", "cluster": "cluster"}  # by the kind of errors
_PENALISED_METHODS = {"classical": "laplace", "cluster": "laplace-cluster"}


class Profiles:
    """Intervals and tests for Firth's estimates, from the penalised likelihood's profile (Heinze and Schemper, 2002).

    Near separation the likelihood is lopsided, so an estimate ± 2 standard errors would mislead. Distances are in
    standard errors from the estimate, along a `unit` row of the posterior's root.
    """

    def __init__(self, objective: Firth, best: FirthPoint) -> None:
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

    def _lowest(self, start: Array, unit: Array, aim: float | None = None) -> tuple[float, FirthStep | None]:
        """The least rise that is as far along `unit` as `start`. It may be rough while it is far from an `aim`."""
        risen, step = np.inf, None
        for step in islice(self.objective.steps(start, self.best.triangle @ unit), MOST_STEPS):
            risen = float(np.sqrt(max(2 * (step.value - self.best.value) - step.gap, 0.0)))
            leeway = 0.0 if aim is None else min(abs(risen - aim), 0.1)
            if step.gap <= max(_SETTLED, leeway**2 / 10):
                break
        return risen, step


def in_own_units(posterior: Posterior, shift: Array, scale: Array) -> Posterior:
    """The posterior of the columns' own weights, where the model's terms were (column − shift) / scale."""

    def convert(array: Array, shift: Array) -> Array:
        weights = (array[:-1].T / scale).T
        return np.concatenate([weights, array[-1:] + np.tensordot(shift, weights, 1)])

    return posterior.mapped(lambda array: convert(array, -shift), lambda array: convert(array, np.abs(shift)))


def tabulate(
    posterior: Posterior,
    names: Sequence[str],
    classes: Sequence[str],
    *,
    intercept: bool,
    profiles: Profiles | None = None,
    link: str = "",
) -> Estimates:
    """Each term's estimate, standard error, test and interval.

    With no penalty and over two classes, each class is set against the first, as only differences are determined.
    """
    outputs = list(classes[-posterior.coefficients.shape[1] :]) or [""]
    against = classes[0] if len(classes) == 2 or (classes and not posterior.penalised) else None
    if len(outputs) > 1 and against is not None:
        outputs = outputs[1:]
        posterior = posterior.mapped(
            lambda array: array[:, 1:] - array[:, :1], lambda array: array[:, 1:] + array[:, :1]
        )
    order = [len(names)] * intercept + list(range(len(names)))
    weights, errors = posterior.coefficients[order].T.ravel(), posterior.std_errors[order].T.ravel()
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = weights / errors
    if posterior.penalised or posterior.degrees == np.inf:
        method = (_PENALISED_METHODS if posterior.penalised else _METHODS)[posterior.errors]
        p_values, reach = _normal_tails(ratios), NORMAL_REACH
    else:
        method = "student"
        p_values, reach = _student_tests(ratios, posterior.degrees)
    below, above = np.full((2, len(weights)), reach)
    if profiles is not None and profiles.affordable:
        method, rows = "profile", np.concatenate(posterior.root[order].swapaxes(0, 1))
        for at in np.flatnonzero(errors > 0):
            unit = rows[at] / errors[at]
            below[at], above[at] = profiles.reach(-unit, reach), profiles.reach(unit, reach)
            p_values[at] = _normal_tails(profiles.rise(unit, -ratios[at]))
    return Estimates(
        terms=("intercept",) * intercept + tuple(names),
        outputs=tuple(outputs),
        against=against,
        method=method,
        weights=weights,
        std_errors=errors,
        statistics=None if posterior.penalised else ratios,
        p_values=None if posterior.penalised else p_values,
        lows=weights - below * errors,
        highs=weights + above * errors,
        collinear=tuple(compress(names, posterior.undetermined[:-1].sum(axis=1))),
        fit=posterior.statistics,
        link=link,
    )


def _normal_tails(ratios: Array | float) -> Array:
    return np.vectorize(math.erfc)(np.abs(ratios) / math.sqrt(2))


def _student_tests(ratios: Array, degrees: float) -> tuple[Array, float]:
    """The p-values, and a 95% interval's half-width in standard errors."""
    from scipy.special import stdtr, stdtrit  # slow to import, and most fits need no t

    return 2 * stdtr(degrees, -np.abs(ratios)), float(stdtrit(degrees, 0.975))
