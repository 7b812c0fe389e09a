"""The default model's fitted encoder for one text column."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from oddsmith.features.text.tally import Occurrences, canonical_matrix, tally
from oddsmith.features.text.tokens import ABSENT, Tokenizer, as_texts, words_as_written
from oddsmith.features.text.vocabulary import Vocabulary
from oddsmith.features.text.weighting import dampen, scale_rows
from oddsmith.support.types import CSR, Array

Mix = tuple[float, ...]  # the factors for words, word pairs, longer phrases and character n-grams


@dataclass(frozen=True, eq=False)
class TextEncoder:
    """Columns are the word n-grams, then the character n-grams."""

    words: Vocabulary
    characters: Vocabulary | None
    strengths: Array | None  # each term's scale before the mix; None gives plain counts
    mix: Mix

    def __post_init__(self) -> None:
        if len(self.mix) != 4 or (self.strengths is not None and self.strengths.shape != (self.n_terms,)):
            raise ValueError("the text encoder's scales do not match its terms")

    @property
    def n_terms(self) -> int:
        return sum(terms.n_terms for terms in self._vocabularies)

    @property
    def is_phrase(self) -> Array:
        """Whether each column is a word or phrase that the model uses."""
        return (np.arange(self.n_terms) < self.words.n_terms) & (self._scales > 0)

    def mixed(self, mix: Mix) -> Self:
        return replace(self, mix=mix)

    def transform(self, texts: Any) -> CSR:
        texts = as_texts(texts)
        occurrences = [terms.occurrences(terms.streams(texts)) for terms in self._vocabularies]
        counts = term_counts(occurrences, plain=self.strengths is None)
        return self.weigh(counts, counts.data)

    def weigh(self, counts: CSR, out: Array) -> CSR:
        """The model's rows, with their values in `out`, from the result of `term_counts`."""
        scale_rows(counts, self._scales, None if self.strengths is None else "l2", out)
        return canonical_matrix(out, counts.indices, counts.indptr, self.n_terms)

    def names(self, columns: Array) -> list[str]:
        """A phrase reads `not good`, and a character n-gram `[ing ]`."""
        columns = np.asarray(columns, np.int64)
        names, is_word = np.empty(len(columns), object), columns < self.words.n_terms
        names[is_word] = self.words.names(columns[is_word])
        if self.characters:
            names[~is_word] = [f"[{name}]" for name in self.characters.names(columns[~is_word] - self.words.n_terms)]
        return names.tolist()

    def contributions(self, text: str, weights: Array) -> list[tuple[str, float]]:
        """Cut a text into its tokens and the gaps between them, each with its part of the text's score.

        A term's part is shared equally among its occurrences, and then among the tokens that each of them covers.
        """
        tokenizer = self.words.tokenizer
        row, (words,) = self.transform([text]), words_as_written([tokenizer.visible(text)])
        parts = row.data * np.asarray(weights, np.float64)[row.indices]
        totals, first_column = np.zeros(max(len(words), 1)), 0
        for terms in self._vocabularies:
            columns, owners = _coverage(terms, text, words)
            entries = np.searchsorted(row.indices, first_column + columns)
            shares = parts[entries] / np.bincount(entries)[entries]
            totals += np.bincount(owners.clip(0, len(totals) - 1), shares, len(totals))
            first_column += terms.n_terms
        return _with_gaps(text, tokenizer, words, totals.tolist())

    @property
    def _vocabularies(self) -> list[Vocabulary]:
        return [self.words, self.characters] if self.characters else [self.words]

    @cached_property
    def _scales(self) -> Array:
        if self.strengths is None:
            return np.ones(self.n_terms, np.float32)
        *by_length, for_characters = self.mix
        factors = np.full(self.n_terms, for_characters, np.float32)
        factors[: self.words.n_terms] = np.array(by_length, np.float32).take(self.words.term_lengths() - 1, mode="clip")
        return factors * self.strengths


def term_counts(occurrences: list[Occurrences], plain: bool) -> CSR:
    """1 + ln of each term's count in each text or, if `plain`, the count itself."""
    counts = tally(occurrences, np.float32)
    if not plain:
        dampen(counts)
    return counts


def _coverage(terms: Vocabulary, text: str, words: list[str]) -> tuple[Array, Array]:
    """For each place that an occurrence of a term covers: the term's column, and the word that the place is in."""
    ((nodes, _),) = terms.streams([text])
    levels, places = np.nonzero(nodes != ABSENT)
    columns = nodes[levels, places] if terms.columns is None else terms.columns[nodes[levels, places]]
    lengths = np.where(columns == ABSENT, 0, levels + 1)
    covered = np.repeat(places - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())
    tokenizer = terms.tokenizer
    if tokenizer.analyzer == "word":
        return np.repeat(columns, lengths), covered - tokenizer.boundaries
    spaced = " ".join(["", *tokenizer.fold(tokenizer.visible(text)).split(), ""])
    n_letters = np.cumsum([character != " " for character in spaced])  # up to each place
    word_ends = np.cumsum([len(tokenizer.fold(word).replace(" ", "")) for word in words])
    return np.repeat(columns, lengths), np.searchsorted(word_ends, n_letters)[covered]


def _with_gaps(text: str, tokenizer: Tokenizer, words: list[str], values: list[float]) -> list[tuple[str, float]]:
    visible, places = tokenizer.visible(text), tokenizer.visible_places(text)
    pieces, end, seen = [], 0, 0
    for word, value in zip(words, values, strict=False):
        seen = visible.index(word, seen) + len(word)
        start, stop = places[seen - len(word)], places[seen - 1] + 1
        pieces += [(text[end:start], 0.0), (text[start:stop], value)]
        end = stop
    return [(piece, value) for piece, value in (*pieces, (text[end:], 0.0 if words else values[0])) if piece or value]
