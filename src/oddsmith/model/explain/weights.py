"""A linear model's weights in the columns' own units, and its most telling phrases."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from oddsmith.analysis.explanation import Phrase
from oddsmith.analysis.uncertainty.estimates import Term
from oddsmith.data.schema.schema import Schema
from oddsmith.features.encoder import Encoder
from oddsmith.support.types import Array

if TYPE_CHECKING:
    from oddsmith.model.predictors.linear import LinearPredictor

_MOST_PHRASES, _SMALL_VOCABULARY = 50, 1000
_STRONGEST, _FEWEST_STRONGEST = 40, 5  # over all the outputs, and for each


class Weights:
    """Lists every term, except that a large vocabulary is cut down to its most telling phrases."""

    def __init__(self, predictor: "LinearPredictor", schema: Schema) -> None:
        self._predictor, self._label = predictor, schema.label
        self.phrases: list[Phrase] = []
        self._names: list[str] = []
        self._is_word = np.zeros(len(predictor.weights), bool)
        positions = []
        for encoder, span in predictor.features.parts():
            listed = np.arange(encoder.n_terms)
            if encoder.phrases(listed[:0]) is not None:
                telling = self._find_phrases(encoder, predictor.weights[span])
                listed = telling if len(listed) > _SMALL_VOCABULARY else listed
                self._is_word[span] = True
            self._names += encoder.names_of(listed)
            positions.append(span.start + listed)
        self._positions = np.concatenate(positions)

    def _find_phrases(self, words: Encoder, weights: Array) -> Array:
        """Add each class's phrases, and return the terms that they are."""
        outputs = self._label.classes or [f"low {self._label.name}", f"high {self._label.name}"]
        phrases, found = np.flatnonzero(words.nameable()), []
        towards = weights[phrases].T if weights.shape[1] > 1 else np.outer([-1, 1], weights[phrases, 0])
        for output, own in zip(outputs, towards, strict=True):
            chosen = _largest(own, _MOST_PHRASES)
            named = zip(words.phrases(phrases[chosen]) or (), own[chosen].tolist(), strict=True)
            self.phrases += [Phrase(words.name, output, *phrase) for phrase in named]
            found.append(phrases[chosen])
        return np.unique(np.concatenate(found))

    def terms(self) -> Iterator[Term]:
        predictor = self._predictor
        shift, scale = (values[self._positions] for values in predictor.features.own_units())
        weights = predictor.weights[self._positions] / scale[:, None]
        outputs = self._label.classes[-predictor.n_outputs :] or [""]
        for output, own, intercept in zip(outputs, weights.T, predictor.intercept - shift @ weights, strict=True):
            if predictor.intercept.any() or shift.any():
                yield Term("intercept", output, float(intercept))
            yield from (Term(name, output, weight) for name, weight in zip(self._names, own.tolist(), strict=True))

    def strongest(self) -> set[str]:
        """The terms to print where there are many. Words are left to the phrases, and curves to the effects."""
        predictor = self._predictor
        if not all(encoder.has_readable_weights for encoder in predictor.features.encoders):
            return set()
        sizes = np.abs(predictor.weights[self._positions]).max(axis=1) * ~self._is_word[self._positions]
        chosen = _largest(sizes, max(_STRONGEST // predictor.n_outputs, _FEWEST_STRONGEST))
        return {"intercept", *(self._names[at] for at in chosen)} if len(chosen) else set()


def _largest(values: Array, count: int) -> Array:
    """The positions of the largest positive values, in order."""
    chosen = np.flatnonzero(values > 0)
    if len(chosen) > count:
        chosen = chosen[np.argpartition(-values[chosen], count)[:count]]
    return chosen[np.argsort(-values[chosen], kind="stable")]
