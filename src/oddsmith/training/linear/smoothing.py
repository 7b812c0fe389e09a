"""Rank the curves by how little a stronger penalty would take from them, without fitting any."""

import numpy as np

from oddsmith.core.curvature import curvatures, diagonal
from oddsmith.features.table.numbers import Curve
from oddsmith.support.types import Array
from oddsmith.training.design import Encoded
from oddsmith.training.linear.validation import Trial
from oddsmith.training.problem import Problem

_TINY = np.finfo(float).tiny


def noisiest_first(problem: Problem, encoded: Encoded, trial: Trial) -> list[str]:
    features, weights = encoded.features, np.mean([fit.weights for fit in trial.fits], axis=0)
    columns = frozenset(curve.name for curve in features.encoders if isinstance(curve, Curve) and curve.n_ramps)
    if len(columns) < 2:
        return []
    bends = np.zeros((len(problem.targets), 1))  # the validation rows stand for all
    bends[trial.rows, 0] = diagonal(curvatures(problem.loss, trial.scores, problem.targets[trial.rows])).mean(axis=1)
    sums = encoded.matrix.column_sums(bends * problem.weights[:, None] * len(bends) / len(trial.rows))[:, 0]
    masses = np.split(sums, np.cumsum([encoder.n_stored for encoder in features.encoders[:-1]]))
    weak, strong = (each.on_terms(features) for each in (trial.strengths, trial.strengths._replace(smoothed=columns)))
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
