"""One text column, counted once, from which the encoder of any training fold follows cheaply."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from oddsmith.features.encoder import as_repeats
from oddsmith.features.text.encoder import Mix, TextEncoder, term_counts
from oddsmith.features.text.tally import Occurrences
from oddsmith.features.text.tokens import END_NAME, START_NAME, Tokenized, Tokenizer, as_texts
from oddsmith.features.text.vocabulary import Vocabulary
from oddsmith.features.text.weighting import inverse_frequencies, text_frequencies
from oddsmith.support.errors import OptionError
from oddsmith.support.types import CSR, Array

MIXES: tuple[Mix, Mix] = ((1.0, 1.0, 1.0, 0.4), (1.0, 0.5, 0.25, 0.25))  # the likelier first
LONGEST_PHRASE = 3
CHARACTER_LENGTHS = (3, 5)
SHORT_TEXT_TOKENS = 150  # texts that average fewer also get character n-grams
LEAST_TEXTS = 2  # that a learnt term must occur in
FEW_TEXTS, FEW_TOKENS = 1000, 300_000  # below both, a term that only one text holds is worth keeping
MOST_WEIGHTS = 1 << 25  # terms × outputs; past this the rarest terms are left out
IDF_POWER = 1.5


@dataclass(frozen=True, eq=False)
class Corpus:
    """Counts of every term that any fold could keep. A fold gives a scale of 0 to those that it drops."""

    words: Vocabulary
    characters: Vocabulary | None
    counts: CSR  # dampened, unless `plain`
    least_texts: int
    plain: bool
    only: list[str] | None  # the words that n-grams may be made of

    @classmethod
    def count(
        cls,
        texts: Any,
        weights: Array,
        ngrams: int | None = None,
        vocabulary: Sequence[str] | None = None,
        plain: bool = False,
        n_outputs: int = 1,
        character_lengths: tuple[int, int] = CHARACTER_LENGTHS,
    ) -> Self:
        """`ngrams`, `vocabulary` and `plain` each replace the default terms by word n-grams alone.

        A `vocabulary` lists the terms or, beside `ngrams` of 2 or more, the words that n-grams are made of.
        """
        texts, weights = as_texts(texts), as_repeats(weights)
        tokenizer = Tokenizer(boundaries=ngrams is None and vocabulary is None and not plain, visible_only=True)
        listed = None if vocabulary is None else _distinct_terms(tokenizer, vocabulary)
        if listed and (ngrams or 1) == 1:
            words = Vocabulary.of_terms(tokenizer, listed)
            return cls(words, None, term_counts([words.occurrences(words.streams(texts))], plain), 0, plain, None)

        tokenized, whole = tokenizer.cut(texts), whole_texts(weights)
        few = whole.sum() < FEW_TEXTS and np.sum(whole * tokenized.lengths()) < FEW_TOKENS
        short = np.average(tokenized.lengths(), weights=weights) < SHORT_TEXT_TOKENS
        spelt = replace(tokenizer, analyzer="char").cut(texts) if short and tokenizer.boundaries else None
        only = [token for term in listed for token in term] if listed else None
        longest = ngrams or (1 if plain else LONGEST_PHRASE)
        most_weights = MOST_WEIGHTS if short else MOST_WEIGHTS // 2  # long texts hold plenty of commoner terms
        least_texts = 1 if plain or few else LEAST_TEXTS
        least = 1 if weights.max() >= least_texts else least_texts  # one heavy row stands for several texts
        while True:
            words, characters, occurrences = _learn_terms(tokenized, spelt, longest, least, only, character_lengths)
            if sum(own.n_terms for own in occurrences) * n_outputs <= most_weights:
                return cls(words, characters, term_counts(occurrences, plain), least_texts, plain, only)
            least *= 2

    @property
    def has_mix(self) -> bool:
        """Whether the mix makes any difference."""
        return bool(self.words.levels) and not self.plain

    def learn(self, targets: Array, weights: Array, regression: bool = False) -> TextEncoder:
        """The encoder that these rows give. Rows of weight 0 have no effect on it."""
        weights = as_repeats(weights)
        frequencies, whole = text_frequencies(self.counts, weights), whole_texts(weights)
        n_texts = frequencies if np.array_equal(whole, weights) else text_frequencies(self.counts, whole)
        if regression:
            targets = targets > np.average(targets[weights > 0], weights=weights[weights > 0])
        classes = np.unique(targets[weights > 0])
        by_class = (text_frequencies(self.counts, weights * (targets == label)) for label in classes)
        return self.encoder_of(frequencies, n_texts, float(weights.sum()), by_class if len(classes) > 1 else ())

    def encoder_of(self, frequencies: Array, n_texts: Array, weight: float, by_class: Iterable[Array]) -> TextEncoder:
        """From sums over the texts that hold each term: of their weights, of `whole_texts`, and within each class."""
        strengths = None
        if not self.plain:
            kept = n_texts >= self.least_texts
            ends = [self.words.numbers[name] for name in (START_NAME, END_NAME) if name in self.words.numbers]
            kept[ends] = False  # alone, a text's two ends say nothing
            idf = inverse_frequencies(frequencies.astype(np.float32), weight)
            strengths = idf**IDF_POWER * np.sqrt(_contrasts(by_class, kept)) * kept
        return TextEncoder(self.words, self.characters, strengths, MIXES[0])

    def encode(self, encoder: TextEncoder) -> CSR:
        """All rows, as `encoder.transform` would give them."""
        return encoder.weigh(self.counts, np.empty_like(self.counts.data))


def _contrasts(by_class: Iterable[Array], kept: Array) -> Array:
    """For each term, the range over the classes of its log probability under naive Bayes; 1 without classes."""
    highest, lowest = np.zeros(len(kept), np.float32), np.full(len(kept), np.inf, np.float32)
    counted = kept.astype(np.float32)
    for in_class in by_class:
        shares = np.add(in_class, 1, dtype=np.float32)
        shares /= np.float32(max((shares * counted).sum(), 1))
        np.maximum(highest, shares, out=highest)
        np.minimum(lowest, shares, out=lowest)
    return np.log(highest / lowest) if highest[:1].all() else np.ones(len(kept), np.float32)


def _distinct_terms(tokenizer: Tokenizer, vocabulary: Sequence[str]) -> list[tuple[str, ...]]:
    if not (terms := [term for term in dict.fromkeys(tokenizer.split_terms(vocabulary)) if term]):
        raise OptionError("The vocabulary is empty. List one word or phrase on each line.")
    return terms


def whole_texts(weights: Array) -> Array:
    """The weights, raised to at least 1, so that a light row still counts as a text when rare terms are dropped."""
    return np.where(weights > 0, np.maximum(weights, 1), 0)


def _learn_terms(
    tokenized: Tokenized,
    spelt: Tokenized | None,
    longest: int,
    least: int,
    only: list[str] | None,
    lengths: tuple[int, int],
) -> tuple[Vocabulary, Vocabulary | None, list[Occurrences]]:
    """The word n-grams and any character n-grams that occur `least` times or more, and the texts as those."""
    words, word_streams = Vocabulary.learn(tokenized, longest, least, alphabetical=False, only=only)
    if spelt is None:
        return words, None, [words.occurrences(word_streams)]
    tree, streams = Vocabulary.learn(spelt, lengths[1], least, alphabetical=False)
    characters = tree.from_length(lengths[0])
    return words, characters, [words.occurrences(word_streams), characters.occurrences(streams)]
