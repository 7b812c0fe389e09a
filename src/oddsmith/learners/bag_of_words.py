"""`BagOfWords`: counts, presence or tf-idf of word and character n-grams."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from math import ceil
from numbers import Integral
from typing import Any, Self

import numpy as np

from oddsmith.features.text.tally import tally
from oddsmith.features.text.tokens import Texts, Tokenizer, as_texts
from oddsmith.features.text.vocabulary import Vocabulary
from oddsmith.features.text.weighting import NORMS, dampen, inverse_frequencies, scale_rows, text_frequencies
from oddsmith.learners.protocol import Estimator
from oddsmith.support.errors import DataError, OptionError, not_fitted
from oddsmith.support.types import CSR, Array


class BagOfWords(Estimator):
    """Turn texts into a sparse matrix with a column for each term, in alphabetical order.

    The settings mean what they do in scikit-learn's CountVectorizer and TfidfVectorizer. The defaults give counts;
    `use_idf=True, norm="l2"` gives tf-idf. The tokens differ: one-letter words, punctuation marks and each character
    of a script written without spaces are tokens too. There is no `token_pattern`, `tokenizer`, `preprocessor` or
    `strip_accents`: clean the texts first.

    Args:
        analyzer: "word", "char", or "char_wb" for characters inside words that are padded with a space.
        ngram_range: The least and most tokens in a term.
        lowercase: Ignore case.
        stop_words: Words that are dropped before n-grams are formed. No list, such as "english", is built in.
        min_df: Keep terms that at least this many texts hold. A float is a share of the texts.
        max_df: Keep terms that at most this many texts hold. A float is a share of the texts.
        max_features: Keep only this many terms, those of the highest total count. Ties go to the alphabetically first.
        vocabulary: The terms to count, in order, or a mapping from term to column. No term is then learnt or dropped.
        binary: Count a term at most once in a text.
        sublinear_tf: Replace a count by 1 + ln(count).
        use_idf: Multiply by `idf_`, 1 + ln((1 + texts) / (1 + texts that hold the term)).
        norm: "l2" or "l1" to give each row unit length.
        dtype: The type of the matrix's values.
    """

    idf_: Array

    def __init__(
        self,
        *,
        analyzer: str = "word",
        ngram_range: tuple[int, int] = (1, 1),
        lowercase: bool = True,
        stop_words: Iterable[str] | None = None,
        min_df: float = 1,
        max_df: float = 1.0,
        max_features: int | None = None,
        vocabulary: Iterable[str] | Mapping[str, int] | None = None,
        binary: bool = False,
        sublinear_tf: bool = False,
        use_idf: bool = False,
        norm: str | None = None,
        dtype: Any = np.float64,
    ) -> None:
        self.analyzer = analyzer
        self.ngram_range = ngram_range
        self.lowercase = lowercase
        self.stop_words = stop_words
        self.min_df = min_df
        self.max_df = max_df
        self.max_features = max_features
        self.vocabulary = vocabulary
        self.binary = binary
        self.sublinear_tf = sublinear_tf
        self.use_idf = use_idf
        self.norm = norm
        self.dtype = dtype

    def fit(self, X: Any, y: Any = None) -> Self:
        self.fit_transform(X)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> CSR:
        self._check_settings()
        texts = as_texts(X)
        stop_words = () if self.stop_words is None else tuple(map(str, self.stop_words))
        tokenizer = Tokenizer(self.analyzer, bool(self.lowercase), stop_words=stop_words, visible_only=True)
        if self.vocabulary is None:
            terms, counts = self._learn_terms(tokenizer, texts)
            preset_names = None
        else:
            preset_names = _listed_terms(self.vocabulary)
            terms = _preset_terms(tokenizer, preset_names)
            counts = tally([terms.occurrences(terms.streams(texts))], self.dtype)
        for stale in ("vocabulary_", "idf_"):
            vars(self).pop(stale, None)
        self._terms, self._preset_names = terms, preset_names
        if self.use_idf:
            self.idf_ = inverse_frequencies(text_frequencies(counts, np.ones(len(texts))), len(texts))
        return self._weighted(counts)

    def transform(self, X: Any) -> CSR:
        if not self.__sklearn_is_fitted__() and self.vocabulary is not None and not self.use_idf:
            self.fit([])  # there is nothing to learn
        terms = self._fitted_terms()
        return self._weighted(tally([terms.occurrences(terms.streams(as_texts(X)))], self.dtype))

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Each column's term."""
        terms = self._fitted_terms()
        return np.array(self._preset_names or terms.names(np.arange(terms.n_terms)), dtype=object)

    @cached_property
    def vocabulary_(self) -> dict[str, int]:
        """Each term's column. Built on first use, since counting needs no strings."""
        return {name: column for column, name in enumerate(self.get_feature_names_out())}

    def _fitted_terms(self) -> Vocabulary:
        if not self.__sklearn_is_fitted__():
            raise not_fitted(self)
        return self._terms

    def _learn_terms(self, tokenizer: Tokenizer, texts: Texts) -> tuple[Vocabulary, CSR]:
        least, most = (df if isinstance(df, Integral) else df * len(texts) for df in (self.min_df, self.max_df))
        if texts and most < least:
            raise OptionError(f"max_df allows {most:g} texts but min_df needs {least:g}. Raise max_df or lower min_df.")
        shortest, longest = map(int, self.ngram_range)
        tree, streams = Vocabulary.learn(tokenizer.cut(texts), longest, ceil(least), alphabetical=True)
        terms = tree if longest == 1 else tree.with_terms(tree.alphabetical_nodes(shortest))
        counts = tally([terms.occurrences(streams)], self.dtype)
        if least > 1 or most < len(texts) or self.max_features:
            terms = tree.with_terms(terms.term_nodes[self._kept_columns(counts, least, most)])
            counts = tally([terms.occurrences(streams)], self.dtype)
            terms = terms.pruned()
        if not terms.n_terms:
            raise DataError(
                f"The {len(texts)} texts give an empty vocabulary. Check that they hold words other than stop words, "
                "or widen min_df, max_df and ngram_range."
            )
        return terms, counts

    def _kept_columns(self, counts: CSR, least: float, most: float) -> Array:
        frequencies = text_frequencies(counts, np.ones(counts.shape[0]))
        kept = np.flatnonzero((least <= frequencies) & (frequencies <= most))
        if not self.max_features:
            return kept
        totals = frequencies if self.binary else counts.T @ np.ones(counts.shape[0])
        return np.sort(kept[np.argsort(-totals[kept], kind="stable")[: self.max_features]])

    def _weighted(self, counts: CSR) -> CSR:
        if self.binary:
            counts.data[:] = 1
        elif self.sublinear_tf:
            dampen(counts)
        if self.use_idf and not hasattr(self, "idf_"):  # it was set after the fit
            raise not_fitted(self)
        if self.use_idf or self.norm:
            scale_rows(counts, self.idf_ if self.use_idf else np.ones(counts.shape[1]), self.norm, counts.data)
        return counts

    def _check_settings(self) -> None:
        self._require_choice("analyzer", ("word", "char", "char_wb"))
        self._require_choice("norm", NORMS)
        for name in ("min_df", "max_df"):
            self._require_number(name, 0, np.inf if isinstance(getattr(self, name), Integral) else 1)
        if self.max_features is not None:
            self._require_number("max_features", 1, whole=True)
        lengths = np.asarray(self.ngram_range)
        if lengths.shape != (2,) or lengths.dtype.kind not in "iu" or not 1 <= lengths[0] <= lengths[1]:
            raise OptionError(f"ngram_range must be two rising whole numbers such as (1, 2), not {self.ngram_range!r}.")
        if isinstance(self.stop_words, str):
            raise OptionError(
                f"stop_words must be a list of words, not {self.stop_words!r}: no list is built in. "
                "For scikit-learn's, pass sklearn.feature_extraction.text.ENGLISH_STOP_WORDS."
            )
        if self.stop_words is not None and self.analyzer != "word":
            raise OptionError("stop_words applies to words only. Leave it out, or use analyzer='word'.")
        weighted = self.use_idf or self.norm or self.sublinear_tf
        allowed = ("float32", "float64") if weighted else ("float32", "float64", "int32", "int64")
        if np.dtype(self.dtype).name not in allowed:
            raise OptionError(f"With these settings dtype must be one of {', '.join(allowed)}, not {self.dtype!r}.")

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_terms")

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, TransformerTags

        tags = super().__sklearn_tags__()
        tags.input_tags, tags.transformer_tags = InputTags(two_d_array=False, string=True), TransformerTags([])
        return tags


def _listed_terms(vocabulary: Iterable[str] | Mapping[str, int]) -> list[str]:
    if isinstance(vocabulary, Mapping):
        if sorted(vocabulary.values()) != list(range(len(vocabulary))):
            raise OptionError(f"The vocabulary's columns must be 0 to {len(vocabulary) - 1}, each used once.")
        return sorted(vocabulary, key=vocabulary.__getitem__)
    if isinstance(vocabulary, str):
        raise OptionError(f"vocabulary must be a list of terms, not {vocabulary!r}. Read a file's lines into one.")
    terms = list(map(str, vocabulary))
    return sorted(terms) if isinstance(vocabulary, set | frozenset) else terms


def _preset_terms(tokenizer: Tokenizer, names: list[str]) -> Vocabulary:
    if not names:
        raise OptionError("The vocabulary is empty. List its terms, or leave it out to learn them.")
    seen: dict[tuple[str, ...], str] = {}
    for name, term in zip(names, tokenizer.split_terms(names), strict=True):
        if not term:
            raise OptionError(f"The vocabulary's term {name!r} holds no token. Remove it.")
        if term in seen:
            raise OptionError(f"The vocabulary's terms {seen[term]!r} and {name!r} are the same term. Remove one.")
        seen[term] = name
    return Vocabulary.of_terms(tokenizer, list(seen))
