"""Each column's effect on a linear model's scores, against the average training row."""

from oddsmith.analysis.explanation import EffectCurve
from oddsmith.model.explain.findings import Findings
from oddsmith.model.explain.shares import whole_effects
from oddsmith.model.recipe.predictor import LinearPredictor

_KINDS = {"day": "date", "month": "month", "weekday": "weekday"}


def effect_curves(predictor: LinearPredictor, findings: Findings) -> tuple[EffectCurve, ...]:
    """Strongest first."""
    ranks = {column: rank for rank, column in enumerate(findings.importances)}
    curves, start = [], 0
    for effect in whole_effects(predictor.features):
        source, points, counts, terms, design = effect
        kind = _KINDS.get(source.aspect, "category" if isinstance(points, tuple) else "number")
        errors = None if findings.effect_errors is None else findings.effect_errors[start : start + len(points)]
        curve = EffectCurve(
            source.name, kind, points, counts, effect.centred(design @ predictor.weights[terms]), errors
        )
        curves.append((ranks.get(source.column, len(ranks)), curve))
        start += len(points)
    return tuple(curve for _, curve in sorted(curves, key=lambda pair: pair[0]))
