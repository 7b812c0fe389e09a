"""The terms of a text that all tags share, and how far each tag may lean on each of them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from oddsmith.features.encoder import as_repeats
from oddsmith.features.text.corpus import Corpus
from oddsmith.features.text.encoder import Mix, TextEncoder
from oddsmith.features.text.weighting import inverse_frequencies, text_frequencies
from oddsmith.support.threads import parallel_map
from oddsmith.support.types import CSR, Array

_ALWAYS_KEPT, _TELLING = 16_000, 12.0  # the most telling terms; beyond those, the G statistic that a term must reach
_PRIOR_TEXTS = 3.0  # pseudo-counts at the base rate, which smooth a term's counts
_LEAST_CONTRAST, _CONTRAST_POWER = 0.1, 1.5


class TagTerms(NamedTuple):
    encoder: TextEncoder
    rows: CSR  # all of the corpus, encoded
    variances: Array  # (terms, tags): each penalty is divided by this


def learn_terms(corpus: Corpus, truth: Array, weights: Array, mix: Mix) -> TagTerms:
    """Choose a text's terms, and each tag's prior variance on them. Rows of weight 0 have no say.

    A word that marks one tag is noise to the others. So a tag's penalty on a term is the weaker, the further the term
    moves that tag's odds by itself, as in NBSVM (Wang and Manning, 2012). A large vocabulary loses the terms that
    move none.
    """
    weights = as_repeats(weights)
    total, frequencies = float(weights.sum()), text_frequencies(corpus.counts, weights)
    encoder = corpus.encoder_of(frequencies, frequencies, total, ())
    if encoder.strengths is None or not encoder.strengths.any():  # plain counts, or no term to choose
        return TagTerms(encoder, corpus.encode(encoder), np.ones((encoder.n_terms, truth.shape[1]), np.float32))
    rates = ((weights @ truth + 0.5) / (total + 1)).astype(np.float32)
    frequencies, usable = frequencies.astype(np.float32), encoder.strengths > 0

    def count(tag: int) -> tuple[Array, Array]:
        own = text_frequencies(corpus.counts, weights * truth[:, tag]).astype(np.float32)
        return own, _evidence(own, frequencies, rates[tag])

    by_tag, evidence = zip(*parallel_map(count, range(len(rates))), strict=True)
    kept = np.arange(len(usable))
    if len(usable) > _ALWAYS_KEPT and corpus.least_texts:  # a vocabulary that the user listed stays whole
        kept = _telling(np.max(evidence, axis=0), usable)
        corpus = _with_terms(corpus, kept)
    frequencies, hits = frequencies[kept], np.column_stack([own[kept] for own in by_tag])
    misses = np.maximum(frequencies[:, None] - hits, 0)
    contrasts = np.abs(np.log((hits / rates + _PRIOR_TEXTS) / (misses / (1 - rates) + _PRIOR_TEXTS)))
    strengths = np.sqrt(inverse_frequencies(frequencies, total) * contrasts.max(axis=1)) * usable[kept]
    encoder = TextEncoder(corpus.words, corpus.characters, strengths.astype(np.float32), mix)
    variances = (contrasts + _LEAST_CONTRAST) ** _CONTRAST_POWER
    variances /= np.average(variances, axis=0, weights=frequencies + 1e-6)
    return TagTerms(encoder, corpus.encode(encoder), variances)


def _evidence(hits: Array, frequencies: Array, rate: float) -> Array:
    """The G statistic of each term that comes with a tag more often than chance would have it, and 0 for the others."""
    found, expected = np.zeros_like(hits), frequencies * rate
    above = np.flatnonzero(hits > expected)
    found[above] = 2 * (hits[above] * np.log(hits[above] / expected[above]) - hits[above] + expected[above])
    return found


def _telling(evidence: Array, usable: Array) -> Array:
    """The terms with enough evidence, and always the first, so that the vocabulary of words is never empty."""
    evidence = np.where(usable, evidence, -1.0)
    least = np.clip(np.partition(evidence, -_ALWAYS_KEPT)[-_ALWAYS_KEPT], 0.0, _TELLING)
    return np.union1d([0], np.flatnonzero(evidence >= least))


def _with_terms(corpus: Corpus, kept: Array) -> Corpus:
    words, characters, n_words = corpus.words, corpus.characters, corpus.words.n_terms
    spelt = kept[kept >= n_words] - n_words
    return replace(
        corpus,
        words=words.with_terms(words.term_nodes[kept[kept < n_words]]),
        characters=characters.with_terms(characters.term_nodes[spelt]) if characters and len(spelt) else None,
        counts=corpus.counts[:, kept],
    )


def pruned(encoder: TextEncoder) -> TextEncoder:
    """The encoder without the n-grams that only lead to terms that were left out."""
    if encoder.words.columns is None:
        return encoder
    return replace(encoder, words=encoder.words.pruned(), characters=encoder.characters and encoder.characters.pruned())
