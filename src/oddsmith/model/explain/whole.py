"""Explain a model as a whole."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from oddsmith.analysis.estimates import METHODS, Term
from oddsmith.analysis.explanation import Explanation, Importance, Phrase
from oddsmith.core.types import Array
from oddsmith.data.notes import Notes
from oddsmith.features.features import Features
from oddsmith.features.table.numbers import Curve
from oddsmith.model.explain.curves import effect_curves
from oddsmith.model.explain.permutation import permutation_importances
from oddsmith.model.model import Model, tell
from oddsmith.model.problem import inputs_of
from oddsmith.model.recipe.predictor import LinearPredictor

if TYPE_CHECKING:
    from oddsmith.features.words import Words

_BY_PART = "the standard deviation of their part of the score"
_BY_PERMUTATION = "how far the score moves when they are shuffled"
_MOST_PHRASES, _SMALL_VOCABULARY, _STRONGEST = 50, 1000, 40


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
    rows = next(model.batches(data, notes, **reading)).rows
    tell(notes)
    importances = permutation_importances(model.predictor, model.schema, inputs_of(rows), np.ones(rows.n_rows))
    return Explanation(outputs_of(model), _ranking(importances), _BY_PERMUTATION)


def _ranking(importances: dict[str, float]) -> tuple[Importance, ...]:
    return tuple(map(Importance._make, importances.items()))


def _explain_linear(model: Model, predictor: LinearPredictor) -> Explanation:
    findings, features, classes = model.summary.findings, predictor.features, model.schema.label.classes
    texts = set(model.schema.names("text"))
    vocabularies: list[tuple[Any, slice]] = [part for part in features.parts() if part[0].name in texts]
    phrases = tuple(
        phrase for words, span in vocabularies for phrase in _phrases(model, words, predictor.weights[span])
    )
    positions, names = _listed_terms(features, texts, predictor.weights)
    if (estimates := findings.estimates) is None:
        terms = tuple(_terms(predictor, positions, names, outputs_of(model) if classes else ("",)))
    else:
        terms = tuple(estimates)
    strongest: tuple[Term, ...] = ()
    if not any(isinstance(encoder, Curve) for encoder in features.encoders):
        sizes = np.abs(predictor.weights[positions]).max(axis=1)
        for _, span in vocabularies:
            sizes[(positions >= span.start) & (positions < span.stop)] = 0.0  # the phrases show these
        order = np.argsort(-sizes, kind="stable")[
            : min(max(_STRONGEST // predictor.n_outputs, 5), np.count_nonzero(sizes))
        ]
        shown = {"intercept", *(names[at] for at in order)}
        strongest = tuple(term for term in terms if term.term in shown) if len(order) else ()
    return Explanation(
        outputs=outputs_of(model),
        columns=_ranking(findings.importances),
        ranked_by=_BY_PART,
        terms=terms,
        against=estimates.against if estimates else classes[0] if len(classes) == 2 else None,
        strongest=strongest,
        effects=effect_curves(predictor, findings),
        phrases=phrases,
        intervals=METHODS[estimates.method] if estimates else None,
        statistics=estimates.fit if estimates else {},
        notes=estimates.notes if estimates else (),
    )


def _listed_terms(features: Features, texts: set[str], weights: Array) -> tuple[Array, list[str]]:
    """The positions and names of all the terms, but of only the strongest phrases of a large vocabulary."""
    positions, names = [], []
    for encoder, span in features.parts():
        if encoder.name in texts and encoder.n_terms > _SMALL_VOCABULARY:
            words: Any = encoder
            chosen = np.unique(np.concatenate([_telling(words, sign * w) for w in weights[span].T for sign in (1, -1)]))
            positions.append(span.start + chosen)
            names += words.names_of(chosen)
        else:
            positions.append(np.arange(span.start, span.stop))
            names += encoder.names()
    return np.concatenate(positions), names


def _terms(predictor: LinearPredictor, positions: Array, names: list[str], outputs: tuple[str, ...]) -> Iterator[Term]:
    shift, scale = (values[positions] for values in predictor.features.own_units())
    weights = predictor.weights[positions] / scale[:, None]
    for output, column, intercept in zip(outputs, weights.T, predictor.intercept - shift @ weights, strict=True):
        if predictor.intercept.any() or shift.any():
            yield Term("intercept", output, float(intercept))
        yield from (Term(name, output, weight) for name, weight in zip(names, column.tolist(), strict=True))


def _telling(words: "Words", weights: Array) -> Array:
    """The phrases with the largest positive weights."""
    candidates = np.flatnonzero(words.text.is_phrase & (weights > 0))
    if len(candidates) > _MOST_PHRASES:
        candidates = candidates[np.argpartition(-weights[candidates], _MOST_PHRASES)[:_MOST_PHRASES]]
    return candidates[np.argsort(-weights[candidates], kind="stable")]


def _phrases(model: Model, words: "Words", weights: Array) -> Iterator[Phrase]:
    label = model.schema.label
    outputs = label.classes or [f"low {label.name}", f"high {label.name}"]
    for output, column in zip(outputs, weights.T if len(outputs) > 2 else (-weights[:, 0], weights[:, 0]), strict=True):
        chosen = _telling(words, column)
        for phrase, weight in zip(words.text.names(chosen), column[chosen].tolist(), strict=True):
            yield Phrase(words.column, output, phrase, weight)
