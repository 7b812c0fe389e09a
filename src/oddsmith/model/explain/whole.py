"""Explain a model as a whole."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

import numpy as np

from oddsmith.analysis.explanation import EffectCurve, Explanation, Importance
from oddsmith.analysis.uncertainty.estimates import METHODS
from oddsmith.data.notes import Notes
from oddsmith.data.schema.schema import Schema
from oddsmith.model.explain.permutation import permutation_importances
from oddsmith.model.explain.shares import whole_effects
from oddsmith.model.explain.weights import Weights
from oddsmith.model.model import Model, tell
from oddsmith.model.predictors.linear import LinearPredictor
from oddsmith.model.predictors.predictor import inputs_of
from oddsmith.model.summary import Findings

_BY_PART = "the standard deviation of their part of the score"
_ROUGH_BANDS = "95% bands from the Laplace approximation, with rare words, levels and pairs taken as independent."
_BY_PERMUTATION = "how far the score moves when they are shuffled"
_KINDS = {"day": "date", "month": "month", "weekday": "weekday", "hour": "hour"}


def outputs_of(model: Model) -> tuple[str, ...]:
    label = model.schema.label
    return tuple(label.classes[-model.predictor.n_outputs :]) or (label.name,)


def explain_model(model: Model) -> Explanation:
    predictor: Any = model.predictor
    importances = model.summary.findings.importances
    if isinstance(predictor, LinearPredictor):
        return _explain_linear(model, predictor)
    if not importances and hasattr(predictor, "neighbors"):
        importances = permutation_importances(predictor, model.schema, predictor.examples.rows(), predictor.weights)
    notes = () if importances else ("There is only one column to rank. For its phrases, train a linear model.",)
    return Explanation(outputs_of(model), _ranking(importances), _BY_PERMUTATION, notes=notes)


def rank_on(model: Model, data: Any, **reading: Any) -> Explanation:
    """By permutation, on a sample of the first batch of `data`."""
    notes = Notes()
    with closing(model.batches(data, notes, **reading)) as batches:
        rows = next(batches).rows
    tell(notes)
    importances = permutation_importances(model.predictor, model.schema, inputs_of(rows), np.ones(rows.n_rows))
    return Explanation(outputs_of(model), _ranking(importances), _BY_PERMUTATION)


def _ranking(importances: dict[str, float]) -> tuple[Importance, ...]:
    return tuple(map(Importance._make, importances.items()))


def _explain_linear(model: Model, predictor: LinearPredictor) -> Explanation:
    findings, classes = model.summary.findings, model.schema.label.classes
    weights, estimates = Weights(predictor, model.schema), findings.estimates
    intervals: str | None
    terms, strongest = tuple(estimates or weights.terms()), weights.strongest()
    if estimates:
        against, intervals = estimates.against, METHODS[estimates.method]
    else:
        against = classes[0] if len(classes) == 2 else None
        intervals = None if findings.effect_errors is None else _ROUGH_BANDS
    return Explanation(
        outputs=outputs_of(model),
        columns=_ranking(findings.importances),
        ranked_by=_BY_PART,
        terms=terms,
        against=against,
        strongest=tuple(term for term in terms if term.term in strongest),
        effects=_effect_curves(predictor, findings),
        phrases=tuple(weights.phrases),
        baselines={name: level for encoder in predictor.features.encoders for name, level in encoder.baselines()},
        intervals=intervals,
        statistics=estimates.fit if estimates else {},
        notes=(*(estimates.notes if estimates else ()), *(_caveats(model.schema) if intervals else ())),
    )


def _effect_curves(predictor: LinearPredictor, findings: Findings) -> tuple[EffectCurve, ...]:
    """Each column's effect on the scores, against the average training row. The strongest come first."""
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


def _caveats(schema: Schema) -> Iterator[str]:
    if schema.weight:
        yield f"Intervals take {schema.weight.name!r} as a count of identical rows, and do not suit sampling weights."
    if schema.group:
        yield f"Intervals take rows as independent, and are too narrow if those of one {schema.group.name!r} are alike."
