"""The text encoder that all the rows give. As in memory, n-grams are counted one length at a time."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from oddsmith.core.shards import add_up
from oddsmith.data.schema.schema import TypedRows
from oddsmith.features.text.corpus import CHARACTER_LENGTHS, MIXES, Corpus, whole_texts
from oddsmith.features.text.encoder import TextEncoder
from oddsmith.features.text.ngrams import count_ngrams
from oddsmith.features.text.tokens import as_texts
from oddsmith.features.text.vocabulary import Vocabulary
from oddsmith.features.text.weighting import text_frequencies
from oddsmith.model.predictors.predictor import labels_of
from oddsmith.support.partitions import Parts
from oddsmith.support.types import Array
from oddsmith.training.out_of_core.census import Census
from oddsmith.training.out_of_core.tally import Tally, commonest


class Counted(NamedTuple):
    corpus: Corpus  # its `counts` are still those of the sample
    cut_below: float  # the count under which some terms were left out to save memory, or 0


def count_terms(censuses: Parts[Census], column: str, like: Corpus, least: int, most: int) -> Counted:
    """Up to `most` terms of the kinds that the sample's corpus has, that occur `least` times or more."""
    if like.least_texts == 0:  # the user listed them
        return Counted(like, 0)
    models = [like.words, *filter(None, [like.characters])]
    n_left, grown, highest = sum(len(model.levels) + 1 for model in models), [], 0.0
    for model in models:
        tree = Vocabulary(model.tokenizer, "", ())
        for length in range(1, len(model.levels) + 2):
            tallies = censuses.map(_tally, column, tree, length, like.only if model is like.words else None)
            found, needed = commonest(tallies, _itself, least, most // n_left)
            assert found is not None  # every batch adds to the tally, if only an empty frame
            tree = _grown(tree, length, found.sort(["count", "key"], descending=[True, False])["key"])
            most, n_left, highest = most - found.height, n_left - 1, max(highest, needed)
        grown.append(tree)
    words, *rest = grown
    characters = [tree.from_length(CHARACTER_LENGTHS[0]) for tree in rest]
    corpus = replace(like, words=words, characters=characters[0] if characters else None)
    return Counted(corpus, highest if highest > least else 0)


def _itself(tally: Tally) -> Tally:
    return tally


def _grown(tree: Vocabulary, length: int, keys: pl.Series) -> Vocabulary:
    if length > 1:
        return replace(tree, levels=(*tree.levels, keys.to_numpy(writable=True)))
    return replace(tree, tokens="\n".join([*keys.to_list(), ""]))


def _tally(census: Census, column: str, tree: Vocabulary, length: int, only: Sequence[str] | None) -> Tally:
    """The n-grams that are one token longer than any in `tree`."""

    def count(rows: TypedRows) -> tuple[pl.Series, Array]:
        texts = as_texts(rows.frame.get_column(column))
        if length > 1:
            keys, counts = count_ngrams(tree.streams(texts), length, 1)
            return pl.Series(keys), counts
        tokenized = tree.tokenizer.cut(texts)
        tokens = pl.Series(tokenized.tokens, dtype=pl.String)
        wanted = np.ones(len(tokens), bool) if only is None else tokens.is_in(only).to_numpy()
        return tokens.filter(wanted), tokenized.counts()[wanted]

    tally = Tally(census.spill.budget.batch / 3)
    for counted in census.spill.visit(census.schema, count):
        tally.add(*counted)
    return tally


def learn_encoder(
    censuses: Parts[Census], column: str, corpus: Corpus, cuts: Array, weight: float, unit: float
) -> TextEncoder:
    """Rows are of one class while their targets lie between the same two `cuts`. A weight of `unit` is one text."""
    counter = TextEncoder(corpus.words, corpus.characters, None, MIXES[0])
    *by_class, n_texts = add_up(censuses.each(_frequencies, column, counter, cuts, unit))
    return corpus.encoder_of(sum(by_class[1:], by_class[0]), n_texts, weight / unit, by_class if len(cuts) else ())


def _frequencies(census: Census, column: str, counter: TextEncoder, cuts: Array, unit: float) -> Array:
    """For each term, the weight of the texts that hold it in each class, and then their number."""

    def count(rows: TypedRows) -> list[tuple[int, Array, Array]]:
        counts, (targets, weights) = counter.transform(rows.frame.get_column(column)), labels_of(rows)
        classes, weights = np.searchsorted(cuts, targets), weights / unit
        shares = [(k, weights * (classes == k)) for k in np.unique(classes)] + [(-1, whole_texts(weights))]
        found = ((k, text_frequencies(counts, share)) for k, share in shares)
        return [(k, terms := np.flatnonzero(frequencies), frequencies[terms]) for k, frequencies in found]

    totals = np.zeros((len(cuts) + 2, counter.n_terms))
    for found in census.spill.visit(census.schema, count):
        for k, terms, frequencies in found:
            totals[k, terms] += frequencies
    return totals
