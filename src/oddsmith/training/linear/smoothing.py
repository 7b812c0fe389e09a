"""Rank the curves by how little a stronger penalty would take from them, without fitting any."""

import numpy as np

from oddsmith.core.curvature import curvatures, diagonal
from oddsmith.features.table.numbers import Curve
from oddsmith.support.types import Array
from oddsmith.training.design import Encoded
from oddsmith.training.linear.penalties import Strengths
from oddsmith.training.validation import Trial, Validation

_TINY = np.finfo(float).tiny


def noisiest_first(validation: Validation, encoded: Encoded, trial: Trial[Strengths]) -> list[str]:
    """`encoded` is the first fold's."""
    problem, features, weights = validation.problem, encoded.features, trial.fits[0].weights
    columns = frozenset(curve.name for curve in features.encoders if isinstance(curve, Curve) and curve.n_ramps)
    if len(columns) < 2:
        return []
    bends = np.zeros((len(problem.targets), 1))  # the validation rows stand for all
    bends[validation.rows, 0] = diagonal(
        curvatures(problem.family, trial.scores, problem.targets[validation.rows])
    ).mean(axis=1)
    sums = encoded.matrix.column_sums(bends * problem.weights[:, None] * len(bends) / len(validation.rows))[:, 0]
    masses = np.split(sums, np.cumsum([encoder.n_stored for encoder in features.encoders[:-1]]))
    weak, strong = (each.on_terms(features) for each in (trial.setting, trial.setting._replace(smoothed=columns)))
    ratios = {
        curve.name: _signal_to_noise(curve, mass, weights[span], weak[span], strong[span])
        for (curve, span), mass in zip(features.parts(), masses, strict=True)
        if isinstance(curve, Curve) and curve.name in columns
    }
    return sorted(ratios, key=ratios.__getitem__)


def _signal_to_noise(curve: Curve, masses: Array, weights: Array, weak: Array, strong: Array) -> float:
    """An F ratio: the fit that the stronger penalty would lose, for each degree of freedom that it would save.

    The other columns are held still, and each row's curvature is shared out to the points that it is stored as.
    """
    terms = curve.terms_at_points - masses @ curve.terms_at_points / (masses.sum() + _TINY)
    hessian = terms.T @ (masses[:, None] * terms)
    before, after = (np.linalg.inv(hessian + np.diag(penalty)) for penalty in (weak, strong))
    change = after @ ((strong - weak)[:, None] * weights)
    return float(np.vdot(change, hessian @ change) / (np.vdot(before - after, hessian) + _TINY))
