"""Each column's effect on a linear model's scores, against the average training row."""

from typing import TYPE_CHECKING

import numpy as np

from oddsmith.analysis.explanation import EffectCurve
from oddsmith.core.threads import serial_blas
from oddsmith.core.types import Array
from oddsmith.features.effects import Effect
from oddsmith.features.features import Features
from oddsmith.model.explain.findings import Findings
from oddsmith.model.explain.shares import whole_effects
from oddsmith.model.recipe.predictor import LinearPredictor

if TYPE_CHECKING:
    from oddsmith.analysis.posterior import Posterior

_KINDS = {"day": "date", "month": "month", "weekday": "weekday"}


def _centred(effect: Effect, values: Array) -> Array:
    return values - effect.counts @ values / effect.counts.sum()


@serial_blas()
def effect_errors(features: Features, posterior: "Posterior") -> Array:
    """The standard errors at every point of every effect, one effect after another."""
    errors = [posterior.of(_centred(e, e.design.toarray()), e.terms).std_errors for e in whole_effects(features)]
    return np.concatenate([np.empty((0, posterior.coefficients.shape[1])), *errors])


def effect_curves(predictor: LinearPredictor, findings: Findings) -> tuple[EffectCurve, ...]:
    """Strongest first."""
    ranks = {column: rank for rank, column in enumerate(findings.importances)}
    curves, start = [], 0
    for effect in whole_effects(predictor.features):
        source, points, counts, terms, design = effect
        kind = _KINDS.get(source.aspect, "category" if isinstance(points, tuple) else "number")
        errors = None if findings.effect_errors is None else findings.effect_errors[start : start + len(points)]
        curve = EffectCurve(
            source.name, kind, points, counts, _centred(effect, design @ predictor.weights[terms]), errors
        )
        curves.append((ranks.get(source.column, len(ranks)), curve))
        start += len(points)
    return tuple(curve for _, curve in sorted(curves, key=lambda pair: pair[0]))
