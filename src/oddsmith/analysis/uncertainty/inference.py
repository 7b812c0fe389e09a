"""The table of estimates, standard errors, tests and intervals."""

import math
from collections.abc import Sequence
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from oddsmith.analysis.uncertainty.estimates import NORMAL_REACH, Estimates
from oddsmith.analysis.uncertainty.posterior import Posterior
from oddsmith.support.types import Array

if TYPE_CHECKING:
    from oddsmith.analysis.uncertainty.likelihood_profiles import Profiles


def in_own_units(posterior: Posterior, shift: Array, scale: Array) -> Posterior:
    """For the columns themselves, where the model's terms were (column − shift) / scale."""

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
    profiles: "Profiles | None" = None,
) -> Estimates:
    """With no penalty and over two classes, each class is set against the first, as only differences are determined."""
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
        method = "laplace" if posterior.penalised else "wald" if posterior.errors == "classical" else posterior.errors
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
    )


def _normal_tails(ratios: Array | float) -> Array:
    return np.vectorize(math.erfc)(np.abs(ratios) / math.sqrt(2))


def _student_tests(ratios: Array, degrees: float) -> tuple[Array, float]:
    """The p-values, and a 95% interval's half-width in standard errors."""
    from scipy.special import stdtr, stdtrit  # slow to import, and most fits need no t

    return 2 * stdtr(degrees, -np.abs(ratios)), float(stdtrit(degrees, 0.975))
